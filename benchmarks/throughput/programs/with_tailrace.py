"""The jobs, as a user of Tailrace would write them. The benchmark starts each with `tailrace run`."""

import asyncio
import os
import time
from datetime import timedelta

from msgspec import Struct

from tailrace import JoinWindows, KStream, SessionWindows, StreamsBuilder, TimeWindows, serdes

INPUT, SECOND_INPUT, OUTPUT = (os.environ[f"BENCH_{name}"] for name in ("INPUT", "SECOND_INPUT", "OUTPUT"))


class Order(Struct):
    id: int
    customer: str
    product: str
    quantity: int
    price: int
    country: str


class Customer(Struct):
    name: str
    tier: str


class Payment(Struct):
    order: int
    amount: int


class Invoice(Struct):
    order: int
    total: int


class Totals(Struct):
    orders: int = 0
    spent: int = 0


class Shipment(Struct):
    order: int
    name: str
    tier: str


class Receipt(Struct):
    order: int
    customer: str
    paid: int


def filter_map() -> StreamsBuilder:
    builder = StreamsBuilder()
    (
        builder.stream(INPUT, value=Order)
        .filter(lambda _customer, order: order.price >= 5000)
        .map_values(lambda order: Invoice(order.id, order.quantity * order.price))
        .to(OUTPUT)
    )
    return builder


def aggregate() -> StreamsBuilder:
    def add(_customer: str, order: Order, totals: Totals) -> Totals:
        totals.orders += 1
        totals.spent += order.quantity * order.price
        return totals

    builder = StreamsBuilder()
    builder.stream(INPUT, value=Order).group_by_key().aggregate(Totals, add, name="totals").to_stream().to(OUTPUT)
    return builder


def windowed_count() -> StreamsBuilder:
    builder = StreamsBuilder()
    (
        builder.stream(INPUT, value=Order)
        .group_by_key()
        .windowed_by(TimeWindows(timedelta(minutes=1), grace=timedelta(seconds=1)))
        .count(name="per-minute")
        .to_stream()
        .select_key(lambda window, _count: f"{window.key}@{window.start}")
        .to(OUTPUT, value=serdes.Long)
    )
    return builder


def regrouped_count() -> StreamsBuilder:
    builder = StreamsBuilder()
    _count_products(builder.stream(INPUT, value=Order))
    return builder


def slow_writer() -> StreamsBuilder:
    def hold_up(_key: str, order: Order) -> None:
        if order.id % 400 == 0:  # every hundredth order of the first of four partitions
            time.sleep(0.003)

    builder = StreamsBuilder()
    _count_products(builder.stream(INPUT, value=Order).peek(hold_up))
    return builder


def _count_products(orders: KStream[str, Order]) -> None:
    (
        orders.group_by(lambda _customer, order: order.product)
        .windowed_by(TimeWindows(timedelta(minutes=1), grace=timedelta(seconds=1)))
        .count(name="per-minute")
        .to_stream()
        .select_key(lambda window, _count: f"{window.key}@{window.start}")
        .to(OUTPUT, value=serdes.Long)
    )


def word_count() -> StreamsBuilder:
    builder = StreamsBuilder()
    (
        builder.stream(INPUT, value=str)
        .flat_map_values(lambda line: line.lower().split())
        .group_by(lambda _key, word: word)
        .count(name="word-counts")
        .to_stream()
        .to(OUTPUT, value=serdes.Long)
    )
    return builder


def table_join() -> StreamsBuilder:
    builder = StreamsBuilder()
    customers = builder.table(SECOND_INPUT, value=Customer, name="customers")
    (
        builder.stream(INPUT, value=Order)
        .join(customers, lambda order, customer: Shipment(order.id, customer.name, customer.tier))
        .to(OUTPUT)
    )
    return builder


def stream_join() -> StreamsBuilder:
    builder = StreamsBuilder()
    (
        builder.stream(INPUT, value=Order)
        .join(
            builder.stream(SECOND_INPUT, value=Payment),
            lambda order, payment: Receipt(order.id, order.customer, payment.amount),
            window=JoinWindows(timedelta(seconds=10), grace=timedelta(seconds=1)),
            name="paid",
        )
        .to(OUTPUT)
    )
    return builder


def session_count() -> StreamsBuilder:
    builder = StreamsBuilder()
    (
        builder.stream(INPUT, value=Order)
        .group_by_key()
        .windowed_by(SessionWindows(timedelta(seconds=10), grace=timedelta(seconds=1)))
        .count(name="visits")
        .to_stream()
        .drop_nulls()
        .select_key(lambda session, _count: f"{session.key}@{session.start}")
        .to(OUTPUT, value=serdes.Long)
    )
    return builder


def cpu_bound() -> StreamsBuilder:
    def slow_invoice(order: Order) -> Invoice:
        return Invoice(order.id, sum(order.price for _ in range(10_000 * order.quantity)) // 10_000)

    builder = StreamsBuilder()
    builder.stream(INPUT, value=Order).map_values(slow_invoice).to(OUTPUT)
    return builder


def slow_calls() -> StreamsBuilder:
    async def fetch_invoice(order: Order) -> Invoice:
        await asyncio.sleep(0.05)
        return Invoice(order.id, order.quantity * order.price)

    builder = StreamsBuilder()
    builder.stream(INPUT, value=Order).map_async(fetch_invoice, concurrency=200).to(OUTPUT)
    return builder
