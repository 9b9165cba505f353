"""A topology that every release can run. Each order's value is its number, and so tells its time.

An order at or beyond READ_TO parks the task that reads it from the input, and one at or beyond REGROUPED_TO the task
that reads it from a repartition topic. That stops a release in mid-backlog at a known place, on a machine of any speed.
"""

import os
from datetime import timedelta

from tailrace import JoinWindows, StreamsBuilder, TimeWindows, serdes

ID = os.environ["SHOP_ID"]
PRODUCTS = 23
SECOND = timedelta(seconds=1)


def stop_at(variable):
    limit = int(os.environ.get(variable, "1000000000"))

    def check(_key, number):
        if int(number) >= limit:
            raise RuntimeError(f"{variable} is reached")

    return check


def product(_key, number):
    return f"product{int(number) % PRODUCTS}"


def counting():
    builder = StreamsBuilder()
    orders = builder.stream(f"{ID}.orders", value=str).peek(stop_at("READ_TO"))
    orders.group_by(product).count(name="totals").to_stream().to(f"{ID}.totals", value=serdes.Long)
    return builder, orders


plain, _ = counting()
builder, orders = counting()
(
    orders.select_key(product)
    .repartition(name="by-product")
    .peek(stop_at("REGROUPED_TO"))
    .group_by_key()
    .windowed_by(TimeWindows(10 * SECOND))
    .count(name="per-window", emit="close")
    .to_stream()
    .map(lambda window, count: (f"{window.key}@{window.start}", str(count)), key=str, value=str)
    .to(f"{ID}.per-window")
)
(
    orders.select_key(lambda _key, number: number)
    .repartition(name="by-number")
    .peek(stop_at("REGROUPED_TO"))
    .left_join(
        builder.stream(f"{ID}.payments", value=str).peek(stop_at("REGROUPED_TO")),
        lambda _order, payment: "unpaid" if payment is None else "paid",
        window=JoinWindows(30 * SECOND),
        name="paid",
    )
    .to(f"{ID}.paid", value=str)
)


def with_table(*, joins):
    """Only the join gives the table a store."""
    builder = StreamsBuilder()
    payments = builder.table(f"{ID}.payments", value=str)
    payments.to_stream().to(f"{ID}.totals", value=str)
    if joins:
        check = stop_at("READ_TO")
        checked = payments.filter(lambda key, number: check(key, number) is None, name="kept")
        builder.stream(f"{ID}.orders", value=str).join(checked, lambda _order, paid: paid).to(f"{ID}.paid", value=str)
    return builder


copying, joining = with_table(joins=False), with_table(joins=True)
