"""Joins orders to their payments, and adds the customer and the product. Reports orders that are never paid."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from tailrace import JoinWindows, StreamsBuilder


@dataclass
class Order:
    id: str
    customer: str
    product: str


@dataclass
class Payment:
    amount: Decimal


@dataclass
class Sale:
    order: Order
    payment: Payment | None


builder = StreamsBuilder()
orders = builder.stream("orders", value=Order)
payments = builder.stream("payments", value=Payment)
customers = builder.table("customers", name="customers", preload=True)
products = builder.global_table("products", name="products")

an_hour_to_pay = JoinWindows(before=timedelta(minutes=1), after=timedelta(hours=1))
sales = orders.left_join(payments, Sale, window=an_hour_to_pay, name="payment", value=Sale)
unpaid, paid = sales.branch(lambda _id, sale: sale.payment is None)

unpaid.map_values(lambda sale: sale.order).to("unpaid-orders")
(
    paid.select_key(lambda _id, sale: sale.order.customer)
    .left_join(customers, lambda sale, customer: (sale, customer), name="customer")
    .left_join(products, lambda pair, product: (*pair, product), on=lambda _customer, pair: pair[0].order.product)
    .map(
        lambda _customer, row: (row[0].order.id, {"paid": row[0].payment.amount, "customer": row[1], "product": row[2]})
    )
    .to("paid-orders")
)
