"""The stages of a pipeline. Each changes the key first, and so begins with a repartition. Values are whole numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, NamedTuple

from tailrace import JoinWindows, Processor, Record, SessionWindows, TimeWindows, stores

WINDOW_MS = 2000
JITTER_MS = 700
FLUSH = -1
"""The value of the last few records, which every stage passes on, so that they end whatever it holds."""
FUTURE = -2
"""The value of a record that is dated 2099. It is left out after its first repartition."""


def ms(count):
    return timedelta(milliseconds=count)


@dataclass(frozen=True)
class Flow:
    it: Any
    is_in_order: bool = True
    """Its timestamps are in order, and distinct between writers, so steps that depend on order may follow."""
    is_prompt: bool = True
    """Nothing has held it back, so it meets another input at a certain place."""
    is_tidy: bool = True
    """Tumbling windows can take it with no record late."""
    grace_ms: int = 0
    has_updates: bool = False
    """Only each key's last value is certain."""
    repartitions: int = 0


class Stage(NamedTuple):
    build: Callable
    fits: Callable
    holds: bool
    """It holds results back. Only a later repartition has a quiet partition let them go, so it is never the last."""
    repartitions: int


STAGES = {}


def stage(fits, *, holds=False, repartitions=1):
    """The function takes the program, the re-keyed flow, and a name for its stores."""

    def register(build):
        STAGES[build.__name__] = Stage(build, fits, holds, repartitions)
        return build

    return register


def mixed(*values):
    """It changes with each of the values, and with their order."""
    total = 0
    for value in values:
        total = (total * 31 + (7 if value is None else value)) % 1009
    return FLUSH if FLUSH in values else total


def added(total, value):
    return FLUSH if FLUSH in (total, value) else (total + value) % 1009


def rekeyed(stream, name, keys=5):
    def new_key(key, value):
        return "flush" if value == FLUSH else f"k{(value + sum(key.encode())) % keys}"

    return stream.select_key(new_key, key=str).repartition(name=name).filter(lambda _key, value: value != FUTURE)


def in_order(flow):
    return flow.is_in_order


def prompt(flow):
    return flow.is_in_order and flow.is_prompt


def tidy(flow):
    return flow.is_tidy


def _by_window(table):
    return table.to_stream().select_key(lambda window, _value: f"{window.key}@{window.start}", key=str)


class Rolls(Processor):
    """Fails on some values once it has changed its store, which takes an abort to skip."""

    def __init__(self, name, fails):
        self._name, self._fails = name, fails

    def process(self, record):
        store = self.context.store(self._name)
        store.put(record.key, total := mixed(store.get(record.key), record.value))
        if self._fails and record.value % 11 == 3:
            raise ValueError("a bad record")
        self.context.forward(record.replace(value=total))


class Waits(Processor):
    def process(self, record):
        self.context.set_timer(record.key, record.timestamp + 903)

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, FLUSH if key == "flush" else timestamp % 1009, timestamp))


@stage(lambda _flow: True)
def passing(program, flow, name):
    return flow


@stage(in_order)
def processor(program, flow, name, fails=False):
    store = stores.key_value(name, key=str, value=int)
    return replace(flow, it=flow.it.process_values(lambda: Rolls(name, fails), stores=[store], value=int))


@stage(in_order)
def failing_processor(program, flow, name):
    return processor(program, flow, name, fails=True)


@stage(in_order)
def reduce(program, flow, name):
    return replace(flow, it=flow.it.group_by_key().reduce(mixed, name=name, cache=False).to_stream())


@stage(prompt)
def deduplicate(program, flow, name):
    return replace(flow, it=flow.it.deduplicate(within=ms(305), name=name))


@stage(tidy)
def window(program, flow, name):
    windows = flow.it.group_by_key().windowed_by(TimeWindows(ms(WINDOW_MS), grace=ms(flow.grace_ms)))
    totals = _by_window(windows.reduce(mixed if flow.is_in_order else added, name=name, cache=False))
    return replace(flow, it=totals, has_updates=not flow.is_in_order)


@stage(tidy, holds=True)
def closing_window(program, flow, name):
    windows = TimeWindows(ms(WINDOW_MS), grace=ms(flow.grace_ms))
    totals = flow.it.group_by_key().windowed_by(windows).reduce(added, name=name, emit="close")
    return replace(flow, it=_by_window(totals), is_in_order=False, is_prompt=False, grace_ms=0)


@stage(in_order, holds=True)
def closing_session(program, flow, name):
    sessions = flow.it.group_by_key().windowed_by(SessionWindows(ms(405), grace=ms(0)))
    return replace(flow, it=_by_window(sessions.reduce(added, name=name, emit="close")), is_prompt=False)


@stage(in_order, holds=True)
def timers(program, flow, name):
    return replace(flow, it=flow.it.process(Waits, name=name, key=str, value=int), is_prompt=False)


@stage(prompt, holds=True)
def expiring_rows(program, flow, name):
    totals = flow.it.group_by_key().reduce(mixed, name=name, ttl=ms(801)).to_stream()
    return replace(flow, it=totals.map_values(lambda total: 0 if total is None else total, value=int), is_prompt=False)


@stage(in_order, holds=True, repartitions=2)
def suppress(program, flow, name):
    """When it lets a key go depends on the partitions. The key's last value does not."""
    latest = flow.it.group_by_key().reduce(mixed, name=name).suppress(ms(1500), name=f"{name}-held").to_stream()
    table = latest.select_key(lambda key, _value: key[::-1], key=str).to_table(name=f"{name}-table", cache=False)
    return replace(flow, it=table.to_stream(), has_updates=True)


@stage(prompt)
def table_join(program, flow, name):
    return replace(flow, it=flow.it.left_join(program.table(name), mixed, value=int))


@stage(prompt)
def versioned_join(program, flow, name):
    return replace(flow, it=flow.it.left_join(program.table(name, versioned=ms(1000)), mixed, value=int))


@stage(prompt, repartitions=2)
def rekeyed_table_join(program, flow, name):
    table = rekeyed(program.table(name).to_stream(), f"{name}-side").to_table(name=f"{name}-table")
    return replace(flow, it=flow.it.left_join(table, mixed, value=int))


@stage(in_order, repartitions=2)
def preloaded_join(program, flow, name):
    rows = program.table(name, preload=True).to_stream().select_key(lambda key, _value: key, key=str)
    return replace(flow, it=flow.it.left_join(rows.to_table(name=f"{name}-table"), mixed, value=int))


@stage(prompt, repartitions=2)
def stream_join(program, flow, name):
    other, window = rekeyed(program.stream(name), f"{name}-side"), JoinWindows(ms(600), grace=ms(0))
    return replace(flow, it=flow.it.join(other, mixed, window, name=name, value=int))


@stage(prompt, holds=True, repartitions=2)
def unmatched(program, flow, name):
    other, window = rekeyed(program.stream(name), f"{name}-side"), JoinWindows(ms(200), grace=ms(0))

    def alone(left, right):
        return left if right is None or left == FLUSH else None

    joined = flow.it.left_join(other, alone, window, name=name, value=int)
    return replace(flow, it=joined.drop_nulls(), is_prompt=False)


@stage(prompt, repartitions=3)
def diamond(program, flow, name):
    """One task writes both sides, so it can be paused for one while the reader waits for the other."""
    left, right = rekeyed(flow.it, f"{name}-left"), rekeyed(flow.it.filter(lambda _, v: v % 3 != 1), f"{name}-right", 4)
    joined = left.join(right, added, JoinWindows(ms(300), grace=ms(0)), name=name, value=int)
    return replace(flow, it=joined, is_in_order=False)


@stage(in_order, repartitions=3)
def foreign_key_join(program, flow, name):
    rows = flow.it.to_table(name=f"{name}-rows")
    joined = rows.left_join(program.table(name), mixed, on=lambda _key, value: f"k{value % 5}", name=name, value=int)
    return replace(flow, it=joined.to_stream(), has_updates=True)


# What may stand before a stage


async def _slowly(value):
    return mixed(value, 1) if value >= 0 else value


BETWEEN = {
    "nothing": lambda stream: stream,
    "filter": lambda stream: stream.filter(lambda _key, value: value < 0 or value % 4 > 0),
    "map_async": lambda stream: stream.map_async(_slowly, value=int),
}
