"""The topology of each load, under the load's name."""

import os
from datetime import timedelta

from tailrace import Processor, Record, StreamsBuilder, TimeWindows, stores

INPUT, SECOND_INPUT, OUTPUT = (os.environ[f"BENCH_{name}"] for name in ("INPUT", "SECOND_INPUT", "OUTPUT"))


def large_total() -> StreamsBuilder:
    def append(_key: str, text: str, total: list[str]) -> list[str]:
        if text == "bad":
            raise ValueError(text)
        total.append(text)
        return total

    builder = StreamsBuilder(on_error="dead_letter")
    totals = builder.stream(INPUT, value=str).group_by_key().aggregate(list, append, name="totals", value=list[str])
    totals.to_stream().to(OUTPUT)
    return builder


def foreign_key() -> StreamsBuilder:
    builder = StreamsBuilder()
    left, right = builder.table(INPUT, value=str, name="left"), builder.table(SECOND_INPUT, value=str, name="right")
    joined = left.join(right, lambda _reference, row: row, on=lambda _key, reference: reference, name="joined")
    joined.to_stream().to(OUTPUT, value=str)
    return builder


def windows() -> StreamsBuilder:
    builder = StreamsBuilder()
    hours = builder.stream(INPUT, value=str).group_by_key().windowed_by(TimeWindows(timedelta(hours=1)))
    counts = hours.count(name="counts", emit="close").to_stream()
    counts.map(lambda window, count: (window.key, str(count))).to(OUTPUT, key=str, value=str)
    return builder


def packed() -> StreamsBuilder:
    builder = StreamsBuilder()
    builder.stream(INPUT).map_values(lambda value: [value["id"], len(value["lines"])]).to(OUTPUT)
    return builder


def clients() -> StreamsBuilder:
    builder = StreamsBuilder()
    builder.table(INPUT, value=str, name="rows")
    return builder


def small_stores() -> StreamsBuilder:
    return _counting_in(10)


def flushes() -> StreamsBuilder:
    return _counting_in(8)


def _counting_in(store_count: int) -> StreamsBuilder:
    """Counts each key in every one of that many stores, and writes all its counts."""
    names = [f"counts-{number}" for number in range(store_count)]

    class Count(Processor):
        def process(self, record: Record) -> None:
            counts = []
            for store in map(self.context.store, names):
                counts.append((store.get(record.key) or 0) + 1)
                store.put(record.key, counts[-1])
            self.context.forward(record.replace(value=counts))

    builder = StreamsBuilder()
    specs = [stores.key_value(name, value=int) for name in names]
    builder.stream(INPUT, value=str).process(Count, stores=specs, name="count").to(OUTPUT, key=str, value=list[int])
    return builder
