"""A topology that every release can run, on topics that other producers have spelt and placed in their own ways."""

import os
from dataclasses import dataclass
from decimal import Decimal

from tailrace import StreamsBuilder

ID = os.environ["SHOP_ID"]


@dataclass(frozen=True)
class Sku:
    shop: str
    item: int


builder = StreamsBuilder()
orders = builder.stream(f"{ID}.orders")
customers = builder.table(f"{ID}.customers", name="customers")
products = builder.table(f"{ID}.products", key=Sku, name="products")

by_customer = orders.group_by(lambda _, number: f"customer-{number}").count(name="by-customer")
by_customer.join(customers, lambda count, row: [count, row]).to_stream().to(f"{ID}.with-customer")

by_product = orders.select_key(lambda _, number: Sku("north", number), key=Sku)
by_product.join(products, lambda number, row: [number, row], name="priced").to(f"{ID}.with-product")

rows = orders.select_key(lambda _, number: str(number)).to_table(name="orders")
rows.join(products, lambda _, row: row, on=lambda _, number: Sku("north", number), name="linked").to_stream().to(
    f"{ID}.linked"
)

by_price = orders.group_by(lambda _, number: Decimal("2.5" + "0" * (number % 4)), key=Decimal).count(name="by-price")
by_price.to_stream().to(f"{ID}.by-price")
