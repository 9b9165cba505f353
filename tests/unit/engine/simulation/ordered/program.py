"""A drawn case, its topology, and the records that it is given."""

import random
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from tailrace import StreamsBuilder
from tailrace.times import DAY_MS
from tests.unit.engine.simulation.case import Event
from tests.unit.engine.simulation.draws import draw_turn_bytes
from tests.unit.engine.simulation.faults import FAULTS
from tests.unit.engine.simulation.feeder import FIRST_TIMESTAMP
from tests.unit.engine.simulation.ordered.stages import BETWEEN, FLUSH, FUTURE, JITTER_MS, STAGES, Flow, rekeyed
from tests.unit.engine.simulation.program import MAIN

FLUSHED_FROM = FIRST_TIMESTAMP + 600_000
YEAR_2099 = 4_070_908_800_000
HEADERS = [("trace", b"1")]
_MOST_REPARTITIONS = 3


@dataclass(frozen=True)
class Case:
    seed: int
    stages: tuple[tuple[str, str], ...]
    """Each an entry of `BETWEEN` and one of `STAGES`."""
    partitions: int
    workers: int
    events: tuple[Event, ...] = ()
    records: int = 60
    backlog: float = 1.0
    """The part of the records that is there before the start."""
    keys: int = 12
    """With few, some partitions stay empty."""
    has_side_records: bool = True
    is_jittered: bool = False
    has_future_record: bool = False
    holding_bytes: int = 1 << 20
    on_error: str = "skip"
    batch: int = 5
    exactly_once: bool = True
    turn_bytes: int | None = None
    rocksdb = False

    @property
    def properties(self):
        guarantee = "exactly_once" if self.exactly_once else "at_least_once"
        return {"max.poll.records": self.batch, "processing.guarantee": guarantee, "repartition.purge.interval.ms": 0}


def draw(seed):
    rng = random.Random(seed)
    is_jittered = rng.random() < 0.15
    names = [name for name in FAULTS if name not in ("reset_elsewhere", "replay")]
    events = [
        Event(name, {option: rng.choice(choices) for option, choices in FAULTS[name].choices.items()}, *sizes)
        for name in rng.choices(names, [FAULTS[name].weight for name in names], k=rng.randrange(6))
        for sizes in [(rng.choice((0, 4, 15)), rng.choice((1, 3, 8)))]
    ]
    return Case(
        seed,
        _draw_stages(rng, is_jittered),
        partitions=rng.choice((1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8)),
        workers=rng.randint(1, 3),
        events=tuple(events),
        backlog=rng.choice((0, 0.5, 1, 1)),
        keys=rng.choice((2, 12, 12)),
        has_side_records=rng.random() < 0.85,
        is_jittered=is_jittered,
        has_future_record=rng.random() < 0.3,
        holding_bytes=rng.choice((8000, 30_000, 1 << 20)),
        on_error=rng.choice(("skip", "dead_letter")),
        batch=rng.choice((4, 9, 30)),
        turn_bytes=draw_turn_bytes(seed),
        exactly_once=rng.random() < 0.85,
    )


def _draw_stages(rng, is_jittered):
    while True:
        stages, case = [], Case(0, (), 1, 1, is_jittered=is_jittered)
        for _ in range(rng.randint(1, _MOST_REPARTITIONS)):
            program = Program(replace(case, stages=tuple(stages)))
            program.build()
            flow = program.flow
            room = _MOST_REPARTITIONS - flow.repartitions
            fitting = [name for name, each in STAGES.items() if each.fits(flow) and each.repartitions <= room]
            if fitting and not flow.has_updates:
                stages.append((rng.choice(("nothing", *BETWEEN)), rng.choice(fitting)))
        last = stages[-1][1]
        if last != "passing" and (last == "suppress" or not STAGES[last].holds):
            return tuple(stages)


class Program:
    waiting_rooms = ()
    may_start_anywhere = False

    def __init__(self, case, *, reach=lambda _point: None):
        self.case, self._reach = case, reach
        self.topics = {MAIN: "stream"}

    def build(self):
        self._builder, case = StreamsBuilder(on_error=self.case.on_error), self.case
        stream = self._builder.stream(MAIN, key=str, value=int)
        flow = Flow(stream, is_in_order=not case.is_jittered, grace_ms=JITTER_MS if case.is_jittered else 0)
        for number, (between, name) in enumerate(case.stages):
            stream = rekeyed(BETWEEN[between](flow.it), f"to-{number}").peek(lambda *_: self._reach("record"))
            flow = replace(flow, it=stream, repartitions=flow.repartitions + STAGES[name].repartitions)
            flow = STAGES[name].build(self, flow, f"stage-{number}")
        self.flow = flow
        flow.it.to("out", key=str, value=int)
        return self._builder.build()

    def stream(self, name):
        self.topics[f"{name}-in"] = "stream"
        return self._builder.stream(f"{name}-in", key=str, value=int)

    def table(self, name, *, preload=False, **options):
        """Without `preload`, it keeps strict time: a record that is older than its first row finds none."""
        self.topics[f"{name}-in"] = "preloaded" if preload else "table"
        return self._builder.table(f"{name}-in", key=str, value=int, name=f"{name}-source", preload=preload, **options)


class Input(NamedTuple):
    topic: str
    key: str
    value: int
    timestamp: int


def inputs_of(program):
    """In the order in which they happened. A preloaded table's rows come first, and are dated after all the rest."""
    case, rng, time = program.case, random.Random(program.case.seed), FIRST_TIMESTAMP
    preloaded = [topic for topic, kind in program.topics.items() if kind == "preloaded"]
    sides = [topic for topic in program.topics if topic not in (MAIN, *preloaded) and case.has_side_records]
    inputs = [Input(topic, f"k{n}", n, FIRST_TIMESTAMP + DAY_MS + n) for topic in preloaded for n in range(4)]
    for number in range(case.records):
        time += 10 * rng.choice((1, 5, 10, 20, 30, 150))
        topic = rng.choice((MAIN, MAIN, *sides))
        key = f"k{int(rng.random() ** 2 * (case.keys if topic == MAIN else 5))}"
        late_by = rng.randrange(JITTER_MS) if case.is_jittered else 0
        inputs.append(Input(topic, key, rng.randrange(1000), time - late_by))
        if case.has_future_record and number == case.records // 4:
            inputs.append(Input(MAIN, key, FUTURE, YEAR_2099))
    return inputs + [Input(MAIN, "k0", FLUSH, FLUSHED_FROM + 100_000 * number) for number in range(5)]


class Feeder:
    doomed = ()

    def __init__(self, cluster, program):
        self._cluster, self.unsent = cluster, deque(inputs_of(program))
        for topic in (*program.topics, "out"):
            cluster.create_topic(topic, program.case.partitions, {"retention.ms": "-1"})
        self.send(sum(program.topics[each.topic] == "preloaded" for each in self.unsent))

    def send(self, count=None):
        for _ in range(len(self.unsent) if count is None else min(count, len(self.unsent))):
            topic, key, value, timestamp = self.unsent.popleft()
            self._cluster.write(topic, key.encode(), b"%d" % value, timestamp, HEADERS)

    def move(self, *_):
        """A reset here reads everything again, or nothing, which changes no result."""
