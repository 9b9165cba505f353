"""How a case is declared, and the few functions that many cases share."""

import dataclasses
import functools
from collections.abc import Callable
from datetime import timedelta
from itertools import product

from tests.conformance.scripts import Script, traffic, written

CASES: dict[str, "Case"] = {}
ANY_TRAFFIC = traffic()
STORAGES = ["rocksdb", "memory"]
# Java's default retention is too short for sessions, sliding windows and emit="close". defects.py tries ours.
LONG = timedelta(days=1)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    define: Callable  # (library, builder) -> a hand-built topology, or None for the builder's
    random: Callable[[str, int], Script] | None = ANY_TRAFFIC
    edges: tuple[str, ...] = ()  # scripts on the boundaries, in the notation of `written`
    outputs: tuple[str, ...] = ("out",)
    model: Callable | None = None  # what to agree with, where Java is wrong
    # Ways around Java's defects. Each is explained where it is used, and has a test in test_java_defects.py.
    around_java: Callable[..., Script] | None = None  # (script, **the case's arguments) -> the part to play
    java_cache: bool = False
    java_clear_join_hints: bool = False
    java_repeats_results: bool = False
    java_lends_headers: bool = False  # what time releases there has the headers of the record that moved time on
    folds: bool = False  # its outputs are the updates of a table, of which a cache may leave some out
    forgets: bool = False  # it depends on something that a restart begins afresh, such as a schedule

    def topology(self, library):
        builder = library.StreamsBuilder()
        by_hand = self.define(library, builder)
        return builder.build() if by_hand is None else by_hand

    def scripts(self, seeds: range, length: int) -> dict[str, Script]:
        scripts = {f"edge {number}": written(text) for number, text in enumerate(self.edges)}
        if self.random is not None:
            scripts |= {f"seed {seed}": self.random(f"{self.name} {seed}", length) for seed in seeds}
        if self.around_java is not None:
            scripts = {label: self.around_java(script, **self.define.keywords) for label, script in scripts.items()}
        return scripts


def case(*, each: dict[str, list] | None = None, **options):
    """Registers a function as a case, or as one case for each combination of the arguments in `each`."""

    def register(define):
        for combination in product(*(each or {}).values()):
            name = "-".join([define.__name__, *map(str, combination)])
            assert name not in CASES, name
            bound = functools.partial(define, **dict(zip(each or {}, combination, strict=True)))
            CASES[name] = Case(name, bound, **options)
        return define

    return register


table_case = functools.partial(case, folds=True)


def ms(count: int) -> timedelta:
    return timedelta(milliseconds=count)


def text(builder, topic="in", **options):
    return builder.stream(topic, value=str, **options)


def both(left, right):
    return f"{left}&{right}"


def append(_key, value, total):
    """An aggregator whose result shows what it was given, and in which order."""
    return f"{total}+{value}"


def start():
    return "0"
