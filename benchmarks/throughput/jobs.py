"""Each job's input, and the output that it must give, worked out here in plain Python."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from benchmarks.throughput import data
from benchmarks.throughput.data import Dataset

Pair = tuple[bytes, bytes]
MINUTE, SESSION_GAP = 60_000, 10_000


class Job(NamedTuple):
    name: str
    title: str
    dataset: Dataset
    size: int  # orders or lines, at full scale
    expected: Callable[[int], Iterable[Pair]]
    is_table: bool = False  # only each key's last value counts, since engines fold updates differently
    repartitions: bool = False
    partitions: int = 4
    program: str | None = None  # if it is not the job's name


def _invoices(count: int, *, least: int = 0, uniform: bool = False) -> Iterator[Pair]:
    for order in data.orders(count, uniform=uniform):
        if order.price >= least:
            yield order.customer, b'{"order":%d,"total":%d}' % (order.id, order.quantity * order.price)


def _totals(count: int, *, uniform: bool = False) -> Iterator[Pair]:
    totals: dict[bytes, tuple[int, int]] = {}
    for order in data.orders(count, uniform=uniform):
        orders, spent = totals.get(order.customer, (0, 0))
        totals[order.customer] = orders + 1, spent + order.quantity * order.price
    return ((customer, b'{"orders":%d,"spent":%d}' % both) for customer, both in totals.items())


def _counted(keys: Iterable[bytes]) -> Iterator[Pair]:
    return ((key, count.to_bytes(8)) for key, count in Counter(keys).items())


def _per_minute(count: int) -> Iterator[Pair]:
    return _counted(b"%b@%d" % (order.customer, order.timestamp // MINUTE * MINUTE) for order in data.orders(count))


def _words(count: int) -> Iterator[Pair]:
    return _counted(chain.from_iterable(data.lines(count)))


def _shipments(count: int) -> Iterator[Pair]:
    for order in data.orders(count):
        yield order.customer, b'{"order":%d,"name":"Customer %b","tier":"gold"}' % (order.id, order.customer)


def _receipts(count: int) -> Iterator[Pair]:
    for order in data.orders(count):
        fields = (order.id, order.customer, order.quantity * order.price)
        yield b"o%d" % order.id, b'{"order":%d,"customer":"%b","paid":%d}' % fields


def _sessions(count: int) -> Iterator[Pair]:
    latest: dict[bytes, tuple[int, int]] = {}

    def session_of(order: data.Order) -> bytes:
        start, end = latest.get(order.customer, (0, 0))
        if order.timestamp - end > SESSION_GAP:
            start = order.timestamp
        latest[order.customer] = start, order.timestamp
        return b"%b@%d" % (order.customer, start)

    return _counted(map(session_of, data.orders(count)))


JOBS = {
    job.name: job
    for job in [
        Job("filter_map", "filter and map", data.ORDERS, 3_000_000, lambda count: _invoices(count, least=5000)),
        Job("aggregate", "keyed aggregate", data.ORDERS, 3_000_000, _totals, is_table=True),
        Job("windowed_count", "windowed count", data.ORDERS, 3_000_000, _per_minute, is_table=True),
        Job("word_count", "word count", data.LINES, 600_000, _words, is_table=True, repartitions=True),
        Job("table_join", "stream-table join", data.CUSTOMERS_AND_ORDERS, 3_000_000, _shipments),
        Job("stream_join", "stream-stream join", data.ORDERS_AND_PAYMENTS, 500_000, _receipts),
        Job("session_count", "session count", data.ORDERS, 1_000_000, _sessions, is_table=True),
    ]
}
MANY_KEYS = JOBS["aggregate"]._replace(
    name="many_keys",
    program="aggregate",
    dataset=data.UNIFORM_ORDERS,
    size=10_000_000,
    expected=lambda count: _totals(count, uniform=True),
)
CPU_BOUND = Job(
    "cpu_bound", "a CPU-bound function", data.UNIFORM_ORDERS, 20_000, lambda count: _invoices(count, uniform=True)
)
SLOW_CALLS = CPU_BOUND._replace(name="slow_calls", title="map_async", size=40_000, partitions=1)
