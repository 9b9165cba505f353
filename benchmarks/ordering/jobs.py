"""Orders counted by product and minute, which takes a repartition, and the engines that run that."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import count

from benchmarks.throughput import data
from benchmarks.throughput.data import Order, Row
from benchmarks.throughput.engines import JAVA, TUNED, Engine, run_tailrace
from benchmarks.throughput.jobs import MINUTE, Job, Pair
from tailrace.partitioner import partition_of

PARTITIONS = 4
BUDGET_MB = 512


def _dealt_out(size: int) -> Iterator[Order]:
    """Order n is in partition n % 4, so that a program can slow one writer down."""
    keys = [
        next(key for key in (b"c%d" % n for n in count()) if partition_of(key, PARTITIONS) == partition)
        for partition in range(PARTITIONS)
    ]
    return (Order(n, keys[n % PARTITIONS], 1, 1, data.EPOCH + n // data.RECORDS_PER_MS) for n in range(size))


def _rows(size: int) -> Iterator[Row]:
    return (Row(data.FIRST, order.customer, order.json(), order.timestamp) for order in _dealt_out(size))


def _probe(number: int) -> list[Row]:
    order, key = Order(number, b"c%d" % number, 1, 1, 0), data.probe_key(number)
    return [Row(data.FIRST, order.customer, order.json().replace(b'"%b"' % order.product, b'"%b"' % key), 0)]


@cache
def per_product(size: int) -> list[Pair]:
    """An order's product and time depend only on its number, so this holds for both inputs."""
    counts = Counter((order.product, order.timestamp // MINUTE * MINUTE) for order in _dealt_out(size))
    return [(b"%b@%d" % window, total.to_bytes(8)) for window, total in counts.items()]


REGROUPED = Job(
    "regrouped_count",
    "regrouped windowed count",
    data.ORDERS._replace(probe=_probe),
    1_000_000,
    per_product,
    is_table=True,
    repartitions=True,
    partitions=PARTITIONS,
)
SLOW_WRITER = REGROUPED._replace(name="slow_writer", dataset=data.Dataset("dealt", _rows, _probe), size=10_000_000)

_UNORDERED = ["tailrace.repartition.ordered=false"]
ORDERED = Engine("ordered", "Tailrace", run_tailrace)
UNORDERED = Engine("unordered", "Tailrace, ordering off", partial(run_tailrace, properties=_UNORDERED))
TUNED_JAVA = JAVA._replace(name="java_tuned", title="Java, tuned", command=TUNED)
ORDERED_ON_TWO = Engine("ordered_2", "Tailrace", partial(run_tailrace, workers=2), warm_up_seconds=4)
UNORDERED_ON_TWO = ORDERED_ON_TWO._replace(name="unordered_2", command=partial(UNORDERED.command, workers=2))
WITHIN_BUDGET = ORDERED_ON_TWO._replace(
    command=partial(run_tailrace, workers=2, properties=[f"tailrace.memory.bytes={BUDGET_MB * 2**20}"])
)
