"""Real workers run drawn topologies under drawn faults, and must leave what a run with no faults leaves."""

import re

import pytest

from tailrace.engine.task.stream_task import StreamTask
from tailrace.state.logged import LoggedStore
from tests.unit.engine.simulation.case import Case, Event, Input, Step
from tests.unit.engine.simulation.draws import FIRST_SEEDS, POLICIES, PROPERTIES, draw
from tests.unit.engine.simulation.faults import FAULTS
from tests.unit.engine.simulation.operators import OPERATORS
from tests.unit.engine.simulation.program import FLAWS, SOURCE_OPTIONS
from tests.unit.engine.simulation.reduction import run_case
from tests.unit.engine.simulation.schedule import run
from tests.unit.engine.simulation.world import Violation

COMPARED = {"results", "rows of active stores", "rows of standby stores", "dead letters"}


def never_met(wanted, seeds):
    """Runs the seeds, and then as many again at most, since any change to the draws may leave something rare out."""
    missing = set(wanted)
    for seed in range(seeds.start, seeds.stop + len(seeds)):
        if seed in seeds or missing:
            missing -= {name for name, count in run_case(draw(seed)).happened.items() if count > 0}
    return missing


def with_each_option(entries):
    return {
        f"{name} {option}={choice}"
        for name, entry in entries.items()
        for option, choices in entry.choices.items()
        for choice in choices
    }


def test_a_few_schedules_meet_every_operator_and_every_fault():
    settings = {"processing.guarantee=at_least_once", "rocksdb=True", "rocksdb=False"}
    assert never_met({*OPERATORS, *FAULTS, *COMPARED, *settings}, FIRST_SEEDS) == set()


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_hundreds_of_schedules_meet_every_option():
    wanted = {
        *with_each_option(OPERATORS),
        *with_each_option(FAULTS),
        *(f"{name}={value}" for name, choices in PROPERTIES.items() for value in choices if value is not None),
        *(f"flaw={flaw}" for flaw in FLAWS),
        *(f"source={option}" for option in SOURCE_OPTIONS),
        *(f"on_error={policy}" for policy in POLICIES),
        *COMPARED,
        "calls",
        "a parked record is skipped",
        "a release is under way",
        *(f"a letter is {state}" for state in ("replayed", "failed again")),
    }
    assert never_met(wanted, range(100, 450)) == set()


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


@pytest.mark.slow
def test_a_timer_that_is_set_before_the_task_has_a_time_is_the_same_row_on_a_standby():
    pipelines, inputs = ((Step("by_hand", {}),),), (Input("d", 6, 40, side=False, flaw="ahead"),)
    run(Case(pipelines, inputs, (), properties={"num.standby.replicas": 1}, on_error="skip", workers=2, seed=2321))


@pytest.mark.slow
def test_a_reset_is_not_judged_by_timers_that_were_committed_ahead_of_a_record_which_it_passes_over():
    pipelines, events = ((Step("process", {"timers": True}),),), (Event("reset_elsewhere", {"state": "keep"}, 6, 1),)
    inputs = tuple(Input(key, 1, tick) for key, tick in zip("abababab", (1, 2, 10, 11, 20, 21, 30, 31), strict=True))
    for seed in range(12):
        world = run(Case(pipelines, inputs, events, on_error="fail", partitions=1, workers=1, seed=seed, turn_bytes=1))
        assert world.happened["reset_elsewhere"] == 1


def test_a_reducer_that_changes_nothing_keeps_its_value_as_it_came_in_both_runs():
    pipelines, inputs = ((Step("window", {"total": "reduce"}),),), (Input("a", 4, 31), Input("a", 0, 31))
    assert run(Case(pipelines, inputs, (), partitions=1, workers=1, seed=1)).happened["results"] > 0


def test_a_table_whose_first_transaction_was_aborted_still_loses_a_row_whose_tombstone_is_gone():
    pipelines = ((Step("compacted_table", {}),),)
    inputs = (Input("c", 7, 25, side=True), Input("c", None, 73, side=True))
    events = (Event("failed_abort", {}, 2, 2), Event("nothing", {}, 6, 7), Event("long_absence", {}, 4, 4))
    world = run(Case(pipelines, inputs, events, on_error="skip", partitions=1, workers=1, seed=7489))
    assert world.happened["failed_abort"] == world.happened["long_absence"] == 1
