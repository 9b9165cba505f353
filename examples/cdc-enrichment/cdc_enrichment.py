"""Joins Debezium's orders to its customers, for a compacted topic. A customer's edit refreshes all their orders."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from tailrace import StreamsBuilder

Row = TypeVar("Row")


@dataclass
class Change(Generic[Row]):
    """What is needed of Debezium's envelope. `after` is null for a delete."""

    after: Row | None


@dataclass
class Id:
    id: int


@dataclass
class Order:
    customer_id: int
    item: str


@dataclass
class Customer:
    city: str


builder = StreamsBuilder()
orders = builder.table("shop.orders", key=Id, value=Change[Order]).map_values(
    lambda c: c.after, name="orders", value=Order
)
customers = builder.table("shop.customers", key=Id, value=Change[Customer]).map_values(
    lambda c: c.after, name="customers", value=Customer
)

# An order that comes before its customer waits in the join, and a delete leaves as a real tombstone.
(
    orders.join(
        customers,
        lambda order, customer: {"item": order.item, "city": customer.city},
        on=lambda _id, order: Id(order.customer_id),
        name="orders-with-customers",
    )
    .to_stream()
    .to("enriched-orders")
)
