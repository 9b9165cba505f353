"""What it costs that functions may change their arguments, and that a filter sees every update. No broker is involved.

python -m benchmarks.safety
"""

import gc
import time
from collections.abc import Callable
from statistics import median

import msgspec
from msgspec import Struct

from benchmarks.usage import hardware
from tailrace import KStream, StreamsBuilder
from tailrace.testing import TopologyTestDriver

RECORDS, KEYS, PER_COMMIT, REPEATS = 30_000, 1000, 10_000, 7
ORDER = b'{"id":1,"customer":"c1","product":"p1","quantity":2,"price":300,"country":"SE"}'

Program = Callable[[StreamsBuilder], object]


class Row(Struct):
    name: str
    tags: tuple[str, ...]


class FrozenRow(Row, frozen=True):
    pass


def join(kind: type[Row]) -> Program:
    return lambda b: b.stream("in").join(b.table("rows", value=kind), lambda _order, row: row.name).to("out")


def fork(*, changer_first: bool) -> Program:
    """The last branch may have the original, so only a function in an earlier one needs a copy."""

    def program(builder: StreamsBuilder) -> None:
        orders = builder.stream("in")
        branches = [lambda: orders.map_values(len).to("sizes"), lambda: orders.to("out")]
        for add in branches if changer_first else reversed(branches):
            add()

    return program


def alert(**store: bool) -> Program:
    def program(builder: StreamsBuilder) -> None:
        orders: KStream[str, dict[str, int]] = builder.stream("in")
        totals = orders.group_by_key().aggregate(int, lambda _key, order, total: total + order["price"], **store)
        totals.to_stream().filter(lambda _key, total: total < 0).to("out")

    return program


def microseconds(program: Program, tags: int) -> float:
    builder = StreamsBuilder()
    program(builder)
    with TopologyTestDriver(builder, {"statestore.cache.max.bytes": 100_000_000}) as driver:
        for number in range(KEYS if tags else 0):
            driver.input("rows").write(str(number), msgspec.json.encode(Row("Ada", ("a tag",) * tags)))
        driver.process()
        driver.commit()
        orders = driver.input("in")
        for number in range(RECORDS):
            orders.write(str(number % KEYS), ORDER)
        gc.collect()
        gc.disable()  # or it would walk the driver's topics, which a worker does not hold
        started = time.process_time()
        while driver.process(PER_COMMIT):
            driver.commit()
        taken = time.process_time() - started
        gc.enable()
    return taken / RECORDS * 1e6


def main() -> None:
    cases = {
        "a join with a row of 30 bytes: frozen, or decoded again": (join(FrozenRow), join(Row), 1),
        "the same with a row of 1 kB": (join(FrozenRow), join(Row), 125),
        "a fork of a dict with six fields": (fork(changer_first=False), fork(changer_first=True), 0),
        "a filter after a total: `cache=True`, or every update": (alert(cache=True), alert(), 0),
    }
    print(f"{hardware()}\n\n| CPU µs a record | Without | With |\n|---|--:|--:|")
    for name, (cheap, safe, tags) in cases.items():
        runs = [(microseconds(cheap, tags), microseconds(safe, tags)) for _ in range(REPEATS)]
        print(f"| {name} | {' | '.join(f'{median(each):.1f}' for each in zip(*runs, strict=True))} |")


if __name__ == "__main__":
    main()
