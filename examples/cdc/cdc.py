"""Keeps each country's revenue up to date from two tables that Debezium captures, with Connect's default JSON."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Generic, TypeVar

from tailrace import StreamsBuilder, serdes

Row = TypeVar("Row")


@dataclass
class Change(Generic[Row]):
    """What is needed of Debezium's event. `after` is the whole row, or null for a delete."""

    after: Row | None


@dataclass
class Id:
    id: int


@dataclass
class Customer:
    country: str


@dataclass
class Order:
    customer_id: int
    total: Decimal


@dataclass
class Sale:
    country: str
    total: Decimal


@dataclass
class Revenue:
    orders: int = 0
    total: Decimal = Decimal(0)


builder = StreamsBuilder()


def captured(name, row):
    changes = builder.table(f"shop.public.{name}", key=serdes.connect_json(Id), value=serdes.connect_json(Change[row]))
    return changes.map_values(lambda change: change.after, name=name, value=row)


# An order that is edited or deleted, or whose customer moves, is first taken out of the total that it was in.
(
    captured("orders", Order)
    .join(
        captured("customers", Customer),
        lambda order, customer: Sale(customer.country, order.total),
        on=lambda _id, order: Id(order.customer_id),
        name="sales",
        value=Sale,
    )
    .group_by(lambda _id, sale: (sale.country, sale.total), key=str, value=Decimal)
    .aggregate(
        Revenue,
        lambda _country, total, revenue: Revenue(revenue.orders + 1, revenue.total + total),
        lambda _country, total, revenue: Revenue(revenue.orders - 1, revenue.total - total),
        name="revenue",
    )
    .to_stream()
    .to("revenue-by-country")
)
