"""From a seed to a case."""

import random
from dataclasses import replace

from tests.unit.engine.simulation.case import Case, Event, Input, Step
from tests.unit.engine.simulation.faults import FAULTS
from tests.unit.engine.simulation.flow import Flow
from tests.unit.engine.simulation.operators import OPERATORS
from tests.unit.engine.simulation.program import FATAL_FLAWS, FLAWS, MENDABLE_FLAWS, SOURCE_OPTIONS, Program
from tests.unit.engine.simulation.values import SERDES

PROPERTIES = {
    "processing.guarantee": (None, None, "at_least_once"),
    "commit.interval.ms": (None, 10, 300),
    "max.poll.records": (None, 1, 3, 8),
    "buffered.records.per.partition": (None, None, 2),
    "max.task.idle.ms": (None, None, 50),
    "statestore.cache.max.bytes": (None, None, None, 0, 1000),
    "statestore.uncommitted.max.bytes": (None, None, 2000),
    "num.standby.replicas": (None, 1),
    "acceptable.recovery.lag": (None, 2),
    "state.cleanup.delay.ms": (None, 500),
    "repartition.purge.interval.ms": (None, 100),
    "windowstore.changelog.additional.retention.ms": (None, 0),
}
POLICIES = ("skip", "skip", "dead_letter", "function", "fail")
FIRST_SEEDS = range(len(OPERATORS))
"""These take the operators and the faults in turn, so that a few schedules meet them all."""
_MILD_FAULTS = ("nothing", "abort", "slow_partition", "clean_logs")
_ROCKSDB_EVERY = 25
_FEWEST_WITNESSES = 8


def draw(seed):
    rng = random.Random(seed)
    properties = {name: value for name, choices in PROPERTIES.items() if (value := rng.choice(choices)) is not None}
    # Some promises hold only until a task starts again, so in some cases none does.
    is_mild = rng.random() < 0.2
    setting = {
        "source": tuple(option for option in SOURCE_OPTIONS if rng.random() < (0.06 if option in SERDES else 0.12)),
        "properties": properties,
        "on_error": rng.choice(POLICIES),
        "partitions": rng.choice((1, 1, 1, 2, 2, 2, 3)),
        "workers": 1 if is_mild else rng.choice((1, 1, 2, 2, 2, 3)),
        "rocksdb": seed % _ROCKSDB_EVERY == 0,
        "seed": seed,
    }
    program, pipelines = _pipelines(rng, setting, _in_turn(OPERATORS, seed))
    if not program.may_start_anywhere:
        setting["source"] = tuple(option for option in setting["source"] if option != "latest")
    has_two_inputs = not {"backlog", "preloaded"}.isdisjoint(program.topics.values())
    has_sides = has_two_inputs or not {"compacted", "global"}.isdisjoint(program.topics.values())
    # A record that is dated far ahead waits for the other input, and holds up the records behind it.
    flaws = [flaw for flaw in FLAWS if flaw != "future" or not (has_two_inputs or "timestamp" in setting["source"])]
    flaws = rng.sample(flaws, rng.choice((0, 1, 1, 2, 3)))
    flaws = [flaw for flaw in flaws if flaw != "ahead" or "future" not in flaws]  # max_future= would refuse both
    while _may_seem_ahead(inputs := _inputs(rng, flaws, has_sides), has_two_inputs):
        pass
    setting["turn_bytes"] = draw_turn_bytes(seed)
    if setting["on_error"] == "fail" and any(each.flaw in FATAL_FLAWS for each in inputs):
        # Expiries that fill the write buffer are then committed ahead of their record, and stay if that is skipped.
        properties.pop("statestore.uncommitted.max.bytes", None)
        setting["turn_bytes"] = None
    faults = {name: FAULTS[name] for name in (_MILD_FAULTS if is_mild else FAULTS)}
    events = tuple(
        Event(*_choose(rng, faults), send=rng.randrange(1, 8), steps=rng.choice((1, 2, 4, 7)))
        for _ in range(rng.randrange(1, 6))
    )
    if (fault := _in_turn(FAULTS, seed)) is not None:
        events = (Event(*_choose(rng, {fault: FAULTS[fault]}), send=6, steps=6), *events)
    case = Case(pipelines, inputs, events, **setting)
    return _with_letters(case, rng, has_two_inputs) if any(each.fault == "replay" for each in events) else case


def _with_letters(case, rng, has_two_inputs):
    """So that a replay has something to do. After a reset, letters are held back."""
    flaw = rng.choice(MENDABLE_FLAWS)
    inputs = tuple(
        each._replace(flaw=flaw) if not each.side and each.flaw is None and rng.random() < 0.3 else each
        for each in case.inputs
    )
    events = tuple(each for each in case.events if not each.fault.startswith("reset"))
    inputs = case.inputs if _may_seem_ahead(inputs, has_two_inputs) else inputs
    if case.on_error == "fail":  # that step was drawn as one that does nothing, and would now end its pipeline
        pipelines = (tuple(step for step in steps if step.operator != "reject_results") for steps in case.pipelines)
        case = replace(case, pipelines=tuple(pipelines))
    return replace(case, inputs=inputs, events=(Event("nothing", {}, send=8), *events), on_error="dead_letter")


def draw_turn_bytes(seed):
    return random.Random(f"turn_bytes {seed}").choice((None, 1, 1, 700))


def _in_turn(names, seed):
    return list(names)[seed % len(names)] if seed in FIRST_SEEDS else None


def _choose(rng, entries):
    """One of the operators or faults, with those of its options that differ from their first choice."""
    (name,) = rng.choices(list(entries), [entry.weight for entry in entries.values()])
    options = entries[name].choices.items()
    return name, {option: value for option, choices in options if (value := rng.choice(choices)) != choices[0]}


def _pipelines(rng, setting, wanted):
    while True:
        program, count = Program(Case((), (), **setting)), rng.choice((1, 1, 1, 1, 1, 2, 2, 3)) if wanted is None else 1
        pipelines = tuple(_pipeline(rng, program, index, wanted) for index in range(count))
        if wanted in (None, *(step.operator for step in pipelines[0])):
            return program, pipelines


def _pipeline(rng, program, index, wanted):
    steps, flow, length = [], Flow(program.source), rng.randrange(1, 5)
    while len(steps) < length and not flow.is_finished:
        if not (fitting := {name: operator for name, operator in OPERATORS.items() if operator.fits(flow)}):
            break
        is_due = wanted in fitting and all(step.operator != wanted for step in steps)
        steps.append(Step(*_choose(rng, {wanted: fitting[wanted]} if is_due else fitting)))
        flow = program.add(flow, steps[-1], f"p{index}s{len(steps)}")
    return tuple(steps)


def _inputs(rng, flaws, has_sides):
    inputs, now = [], 20
    for _ in range(rng.randrange(10, 30)):
        now += rng.choice((0, 0, 1, 1, 1, 2, 3, 12))
        key = None if rng.random() < 0.04 else rng.choice("aabbcd")
        n = None if rng.random() < 0.1 else rng.randrange(10)
        side = has_sides and rng.random() < 0.4
        flaw = rng.choice(flaws) if flaws and not side and rng.random() < 0.15 else None
        inputs.append(Input(key, n, now - rng.choice((0, 0, 0, 0, 1, 2, 5, 15)), side, flaw))
    return tuple(inputs)


def _may_seem_ahead(inputs, has_two_inputs):
    """A record moves no clock if many that follow it are earlier, and those that fail count among them.

    The reference run is not sent those. With two inputs, the feeder dates them before all the others.
    """
    ticks = [0 if has_two_inputs and each.flaw in FATAL_FLAWS else each.tick for each in inputs]
    return any(sum(later < tick for later in ticks[index:]) >= _FEWEST_WITNESSES for index, tick in enumerate(ticks))
