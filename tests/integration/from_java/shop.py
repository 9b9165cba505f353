"""Shop.java, in Python, with the same names."""

import os
from datetime import timedelta

from tailrace import JoinWindows, SessionWindows, StreamsBuilder, TimeWindows, serdes

ID = os.environ["SHOP_ID"]
SECOND = timedelta(seconds=1)

builder = StreamsBuilder()
orders = builder.stream(f"{ID}.orders", value=str)
payments = builder.stream(f"{ID}.payments", value=str)
customers = builder.table(f"{ID}.customers", value=str, name="customers")

(
    orders.group_by(lambda _customer, product: product)
    .count(name="KSTREAM-AGGREGATE-STATE-STORE-0000000005")
    .to_stream()
    .to(f"{ID}.per-product", value=serdes.Long)
)
(
    orders.group_by_key()
    .reduce(lambda basket, product: f"{basket} {product}", name="baskets")
    .to_stream()
    .to(f"{ID}.baskets")
)
(
    orders.group_by_key()
    .windowed_by(TimeWindows(60 * SECOND, grace=timedelta(0)))
    .count(name="per-minute")
    .to_stream()
    .select_key(lambda window, _count: f"{window.key}@{window.start}")
    .to(f"{ID}.per-minute", value=serdes.Long)
)
(
    orders.group_by_key()
    .windowed_by(SessionWindows(10 * SECOND, grace=SECOND))
    .count(name="visits")
    .to_stream()
    .select_key(lambda visit, _count: f"{visit.key}@{visit.start}-{visit.end}")
    .to(f"{ID}.visits", value=serdes.Long)
)
orders.join(customers, lambda product, name: f"{product} for {name}").to(f"{ID}.shipments", value=str)
orders.left_join(
    payments,
    lambda product, payment: f"{product} {'unpaid' if payment is None else payment}",
    window=JoinWindows(5 * SECOND, grace=SECOND),
    name="paid",
).to(f"{ID}.paid", value=str)
