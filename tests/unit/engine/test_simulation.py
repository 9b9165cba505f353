"""Real workers run drawn topologies under drawn faults, and must leave what a run with no faults leaves."""

import re
from collections import Counter

import pytest

from tailrace.engine.task.stream_task import StreamTask
from tailrace.state.logged import LoggedStore
from tests.unit.engine.simulation.case import Case, Event, Input, Step
from tests.unit.engine.simulation.draws import FIRST_SEEDS, draw
from tests.unit.engine.simulation.faults import FAULTS
from tests.unit.engine.simulation.operators import OPERATORS
from tests.unit.engine.simulation.reduction import run_case
from tests.unit.engine.simulation.schedule import run
from tests.unit.engine.simulation.world import Violation

COMPARED = {"results", "rows of active stores", "rows of standby stores", "dead letters"}


def run_seeds(seeds):
    happened = Counter()
    for seed in seeds:
        happened += run_case(draw(seed)).happened
    return happened


def test_a_few_schedules_meet_every_operator_and_every_fault():
    happened = run_seeds(FIRST_SEEDS)
    settings = {"processing.guarantee=at_least_once", "rocksdb=True", "rocksdb=False"}
    assert {*OPERATORS, *FAULTS, *COMPARED, *settings} - happened.keys() == set()


def test_a_seed_gives_the_same_run_every_time():
    def everything(world):
        topics = world.cluster.topics.items()
        own = {name: topic.history for name, topic in topics if not name.endswith(("-reports", "-plan"))}
        return {name: [(each.offset(), each.key(), each.value()) for each in own[name]] for name in own}

    one, other = run(draw(1)), run(draw(1))
    assert one.happened["results"] > 0
    assert (everything(one), one.happened) == (everything(other), other.happened)


COUNTING = Case(
    pipelines=((Step("sift", {"how": "peek"}), Step("aggregate", {"cache": False})),),
    inputs=tuple(Input(key, 1, tick) for tick, key in enumerate("abababab")),
    events=(Event("nothing", {}), Event("abort", {}, send=4, steps=3)),
    seed=1,
)


def test_a_fault_in_the_engine_is_reported_with_a_reduced_case_that_fails_too(monkeypatch):
    run(COUNTING)
    monkeypatch.setattr(LoggedStore, "detach", lambda _store: None)  # so an abort leaves the write buffer as it is
    with pytest.raises(Violation, match="a store differs") as failure:
        run_case(COUNTING)

    report = "\n".join(failure.value.__notes__)
    assert "Seed 1 fails" in report
    reduced = eval(re.search(r"run\((Case\(.*\))\)", report, re.DOTALL)[1])
    assert [step.operator for step in reduced.pipelines[0]] == ["aggregate"]
    assert [event.fault for event in reduced.events] == ["abort"]
    assert len(reduced.inputs) < len(COUNTING.inputs)
    with pytest.raises(Violation, match="a store differs"):
        run(reduced)


def test_an_engine_that_does_nothing_does_not_pass(monkeypatch):
    monkeypatch.setattr(StreamTask, "process", lambda *_: 0)
    with pytest.raises(Violation, match="no progress"):
        run(COUNTING)
