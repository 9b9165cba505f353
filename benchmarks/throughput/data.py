"""The input: seeded, so that every run and every engine gets the same bytes."""

import random
from array import array
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

CUSTOMERS = 100_000
WORDS = 10_000
RECORDS_PER_MS = 4
EPOCH = 1_700_000_000_000
PROBES = 10_000
COUNTRIES = (b"DE", b"FR", b"GB", b"JP", b"US")

FIRST, SECOND = 0, 1


class Row(NamedTuple):
    input: int  # FIRST or SECOND
    key: bytes | None
    value: bytes
    timestamp: int


class Order(NamedTuple):
    id: int
    customer: bytes
    quantity: int
    price: int
    timestamp: int

    @property
    def product(self) -> bytes:
        return b"p%d" % (self.id * 7 % 1000)

    def json(self) -> bytes:
        fields = (self.id, self.customer, self.product, self.quantity, self.price, COUNTRIES[self.id % 5])
        return b'{"id":%d,"customer":"%b","product":"%b","quantity":%d,"price":%d,"country":"%b"}' % fields


class Dataset(NamedTuple):
    name: str
    rows: Callable[[int], Iterator[Row]]
    probe: Callable[[int], list[Row]]  # input whose one result has a key that starts with `probe_key` of that number
    inputs: int = 1


def _zipf(count: int, among: int) -> array:
    weights = list(accumulate(1 / rank for rank in range(1, among + 1)))
    return array("l", random.Random(1).choices(range(among), cum_weights=weights, k=count))


def orders(count: int, *, uniform: bool = False) -> Iterator[Order]:
    """Zipf over 100,000 customers, or uniform over as many customers as there are orders."""
    draw = random.Random(2).random
    customers = (int(draw() * count) for _ in range(count)) if uniform else _zipf(count, CUSTOMERS)
    for number, customer in enumerate(customers):
        price = 1 + int(draw() * 10_000)
        yield Order(number, b"c%d" % customer, 1 + price % 5, price, EPOCH + number // RECORDS_PER_MS)


def lines(count: int) -> Iterator[list[bytes]]:
    """Ten words each, Zipf over 10,000 words."""
    vocabulary = [b"word%d" % number for number in range(WORDS)]
    words = [vocabulary[number] for number in _zipf(10 * count, WORDS)]
    return (words[start : start + 10] for start in range(0, len(words), 10))


def probe_key(number: int) -> bytes:
    return b"probe%d" % number


def _probe_order(number: int) -> Row:
    return Row(FIRST, probe_key(number), Order(number, probe_key(number), 1, 9999, 0).json(), 0)


def _by_customer(count: int, *, uniform: bool = False) -> Iterator[Row]:
    return (Row(FIRST, order.customer, order.json(), order.timestamp) for order in orders(count, uniform=uniform))


def _lines(count: int) -> Iterator[Row]:
    return (Row(FIRST, None, b" ".join(words), EPOCH + n // RECORDS_PER_MS) for n, words in enumerate(lines(count)))


def _customers_then_orders(count: int) -> Iterator[Row]:
    for key in [*(b"c%d" % number for number in range(CUSTOMERS)), *map(probe_key, range(PROBES))]:
        yield Row(SECOND, key, b'{"name":"Customer %b","tier":"gold"}' % key, EPOCH - 1)
    yield from _by_customer(count)


def _payment(key: bytes, order: int, amount: int, timestamp: int) -> Row:
    return Row(SECOND, key, b'{"order":%d,"amount":%d}' % (order, amount), timestamp)


def _orders_and_payments(count: int) -> Iterator[Row]:
    for order in orders(count):
        key = b"o%d" % order.id
        yield Row(FIRST, key, order.json(), order.timestamp)
        yield _payment(key, order.id, order.quantity * order.price, order.timestamp + 2000)


ORDERS = Dataset("orders", _by_customer, lambda number: [_probe_order(number)])
UNIFORM_ORDERS = ORDERS._replace(name="uniform", rows=lambda count: _by_customer(count, uniform=True))
LINES = Dataset("lines", _lines, lambda number: [Row(FIRST, None, probe_key(number), 0)])
CUSTOMERS_AND_ORDERS = ORDERS._replace(name="customers", rows=_customers_then_orders, inputs=2)
ORDERS_AND_PAYMENTS = Dataset(
    "payments", _orders_and_payments, lambda number: [_probe_order(number), _payment(probe_key(number), 0, 0, 0)], 2
)
