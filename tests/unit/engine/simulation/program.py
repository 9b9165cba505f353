"""A case's topology, in two forms: as it is put to the test, and as the reference, which takes no risks."""

import re
from collections import Counter
from copy import copy
from functools import cached_property

from tailrace import StreamsBuilder, UnavailableError, stores
from tests.unit.engine.simulation import processors
from tests.unit.engine.simulation.flow import TICK, TICK_MS, BadRecord, Flow, mixed, number
from tests.unit.engine.simulation.operators import OPERATORS
from tests.unit.engine.simulation.values import SERDES, field

MAIN = "in"
SECOND = "in-too"
"""Read by the same source as the main topic, if that has several."""
NARROW = "narrow"
"""An output whose broker refuses large records."""

FATAL_FLAWS = {
    "garbage": "cannot be decoded",
    "future": "is dated beyond max_future=",
    "undated": "has no timestamp, and comes to a step that needs one",
    "early": "raises before any step has seen it",
    "deep": "raises in the first function that reads it",
    "late": "raises after every step has taken it",
    "call": "raises in map_async",
    "batch": "raises in map_batch",
    "huge": "gives a result that the broker refuses",
}
"""The reference run is never sent these records, since they must leave no trace."""
MENDABLE_FLAWS = ("early", "late", "call", "batch")
"""These are the code's fault, so a record with one passes once its id is among a program's `mended`."""
FLAWS = FATAL_FLAWS | {
    "flaky": "raises UnavailableError once",
    "forged": "has one of our own headers",
    "ahead": "is dated far ahead, with no max_future=, and so is taken but moves no clock",
}


def _later(record):
    return record.timestamp + (0 if record.timestamp < 0 else TICK_MS * (len(record.key or "") + 1))


SOURCE_OPTIONS = {
    "pattern": {},
    "two topics": {},
    "timestamp": {"timestamp": _later},
    "ingestion": {"timestamp": "ingestion"},
    "earliest": {"offset_reset": "earliest"},
    "latest": {"offset_reset": "latest"},
} | {kind: {"value": serde} for kind, serde in SERDES.items()}
"""Of two that set the same argument, the later counts."""


class Unfit(Exception):
    """A step cannot follow the one before it."""


class Program:
    def __init__(self, case, *, is_reference=False, reach=lambda _point: None):
        self.case, self.partitions, self.is_reference = case, case.partitions, is_reference
        self.builder = StreamsBuilder(on_error="fail" if is_reference else _policy(case.on_error))
        self.name = ""
        """That of the step being added. The names of its stores and topics begin with it."""
        self.topics = {}
        """The kind of each topic that the user would create."""
        self.outputs = {}
        """The flow that each output is written from."""
        self.steps = {}
        """The flow after each step."""
        self.waiting_rooms = []
        """The stores that the wall clock empties."""
        self.constants = []
        """Each object that a function gives out again and again, with a copy."""
        self.calls = Counter()
        """How often `map_async` was called for each good record."""
        self.additions = []
        """Functions that add steps by hand to the topology that the DSL has built."""
        self.main_feeds_a_table = False
        self.mended = set()
        self._reach, self._flaws, self._unavailable_for = reach, {each.flaw for each in case.inputs}, set()

    def build(self):
        for index, steps in enumerate(self.case.pipelines):
            flow = None
            for position, step in enumerate(steps):
                flow = self.add(flow, step, f"p{index}s{position}")
            if flow.it is not None:
                self._write_out(flow, index)
        self._add_tripwires()
        topology = self.builder.build()
        for add in self.additions:
            add(topology)
        return topology

    @property
    def may_start_anywhere(self):
        """Whether moving its inputs to another offset changes only which records of the main topic are taken."""
        other_streams = {"backlog", "copy", "undated", "idle", "spelt"}
        return not self.main_feeds_a_table and other_streams.isdisjoint(self.topics.values())

    def add(self, flow, step, name):
        """With no flow, the step is a pipeline's first."""
        flow, operator = flow or Flow(self.source), OPERATORS[step.operator]
        if flow.is_finished or not operator.fits(flow):
            raise Unfit(step)
        self.name = name
        defaults = {option: choices[0] for option, choices in operator.choices.items()}
        self.steps[name] = operator.apply(self, flow, **defaults | step.options)
        return self.steps[name]

    # For the operators

    @cached_property
    def source(self):
        topics = {MAIN: "main"} | ({SECOND: "backlog"} if "two topics" in self.case.source else {})
        self.topics |= topics
        options = {name: value for option in self.case.source for name, value in SOURCE_OPTIONS[option].items()}
        options |= {"max_future": 100 * TICK} if "future" in self._flaws else {}
        if self.is_reference:  # it is sent only the records that are to be taken
            options.pop("offset_reset", None)
        names = re.compile(f"({'|'.join(topics)})$") if "pattern" in self.case.source else list(topics)
        records = self.builder.stream(names, **options)
        return records.peek(lambda _key, value: self._fail_if("early", value)) if "early" in self._flaws else records

    def has(self, operator):
        return any(step.operator == operator for steps in self.case.pipelines for step in steps)

    def topic(self, kind):
        self.topics[f"{self.name}-{kind}"] = kind
        return f"{self.name}-{kind}"

    def output(self, kind, flow):
        self.outputs[self.topic(kind)] = flow
        return self.topic(kind)

    def side_stream(self, side):
        if side == "topic":
            return self.builder.stream(self.topic("backlog"))
        return self.source.filter(lambda _key, value: number(value) % 2 == 0).map_values(lambda v: v and mixed(v))

    def side_table(self, side, **options):
        options["name"] = f"{self.name}-side"
        if side == "branch":
            self.main_feeds_a_table = True
            return self.side_stream(side).to_table(**options)
        if side == "topic":
            return self.builder.table(self.topic("backlog"), **options)
        if "versioned" in options:
            self.topic("backlog")  # only a backlog joins the oldest versions, so both runs must have the same one
        return self.builder.table(self.topic("preloaded"), preload=True, **options)

    def constant(self, value):
        """A function that gives this one object every time."""
        self.constants.append((value, copy(value)))
        return lambda: self.changeable(value)

    def changeable(self, value):
        return copy(value) if self.is_reference else value

    # The ends of the topology

    def _write_out(self, flow, index):
        self.name = f"p{index}"
        records, topic = flow.it.to_stream() if flow.is_table else flow.it, self.output("out", flow)
        if flow.is_windowed:
            records = records.select_key(lambda window, _: f"{window.key}@{window.start}-{window.end}")
        if index == 0:
            records.to(topic)
        elif index == 1:
            records.to(topic, partitioner=lambda key, _value, count: len(str(key)) % count)
        else:
            records.to(lambda _key, _value: topic)

    def _add_tripwires(self):
        """They come last, so every pipeline has taken a record by the time that it fails here."""
        source, self.name = self.source, "tripwire"
        if "call" in self._flaws:
            source.map_async(self._call, concurrency=4).to(self.output("call", Flow(None)))
        if "batch" in self._flaws:
            checked = source.map_batch(lambda batch: [self._fail_if("batch", value) for value in batch], size=4)
            checked.to(self.output("batch", Flow(None)))
        if "huge" in self._flaws:
            self.topics[NARROW] = "narrow"
            source.filter(lambda _key, value: _flaw(value) == "huge").map_values(lambda _: "x" * 200).to(NARROW)
        if "undated" in self._flaws:
            source.process_values(processors.Ignores, stores=[stores.window("tripwire-undated", TICK)])
        source.foreach(self._last_step)

    async def _call(self, value):
        if self._fail_if("call", value) is not None and _flaw(value) is None:
            self.calls[field(value, "id")] += 1
        return value

    def _fail_if(self, flaw, value):
        if _flaw(value) == flaw and field(value, "id") not in self.mended:
            raise BadRecord(flaw)
        return value

    def _last_step(self, _key, value):
        self._reach("record")
        self._fail_if("late", self._fail_if("deep", value))
        if _flaw(value) == "flaky" and not self.is_reference and field(value, "id") not in self._unavailable_for:
            self._unavailable_for.add(field(value, "id"))
            raise UnavailableError("the service is down")


def _policy(on_error):
    if on_error == "function":
        return lambda failure: "dead_letter" if failure.stage == "deserialization" else "skip"
    return on_error


def _flaw(value):
    return field(value, "flaw")
