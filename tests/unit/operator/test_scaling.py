import math
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.spec.lifecycle import Autoscaling
from tailrace.spec.status import WorkerStatus
from tailrace_operator.plan.autoscaler import Situation, autoscale
from tailrace_operator.plan.load import Load
from tests.harness.planner_world import World

NOW = datetime(2026, 1, 1, tzinfo=UTC)
POD_CAPACITY = 1000


def decide(replicas, arriving, *, lag=0, tasks=12, workers=1, restore=0, memory=None, now=NOW, **policy):
    processed = replicas * POD_CAPACITY if lag > 0 else min(arriving, replicas * POD_CAPACITY)
    load = Load(lag, processed, arriving, processed / (replicas * POD_CAPACITY))
    situation = Situation(now, replicas, workers, tasks, load, restore, None)
    return autoscale(Autoscaling.model_validate({"maxReplicas": 20, **policy}), situation, memory)


@pytest.mark.parametrize(
    ("replicas", "arriving", "options", "expected"),
    [
        (2, 1400, {}, (2, "Steady")),
        (2, 1650, {}, (2, "Steady")),  # above the target, but inside the dead band
        (2, 1800, {}, (3, "ScaledOut")),
        (2, 1000, {"lag": 900_000}, (3, "ScaledOut")),
        (2, 1650, {"restore": 300}, (4, "ScaledOut")),
        (2, 90_000, {}, (4, "ScaledOut")),
        (4, 3450, {}, (6, "ScaledOut")),  # with 12 tasks, five pods leave the busiest as busy as four do
        (4, 9000, {"maxReplicas": 5}, (4, "AtMaximum")),
        (3, 9000, {"tasks": 3}, (3, "NoTaskToGive")),
        (2, 9000, {"tasks": 6, "workers": 2}, (3, "ScaledOut")),
        (4, 100, {}, (4, "Surplus")),
        (4, 100, {"scaleInDelaySeconds": 0, "minReplicas": 2}, (2, "ScaledIn")),
        (4, 0, {"scaleInDelaySeconds": 0}, (1, "ScaledIn")),
        (4, 100, {"lag": 1_500_000, "scaleInDelaySeconds": 0}, (3, "ScaledIn")),
        (4, 100, {"minReplicas": 5}, (5, "OutOfBounds")),
    ],
)
def test_the_count_follows_the_load(replicas, arriving, options, expected):
    count, scaling = decide(replicas, arriving, **options)
    assert (count, scaling.reason) == expected


def test_a_step_in_waits_out_the_delay_and_goes_to_the_most_that_was_needed_in_it():
    memory = None
    for minute, arriving in enumerate([100, 2000, 100, 100, 100]):
        count, memory = decide(6, arriving, memory=memory, now=NOW + timedelta(minutes=minute), scaleInDelaySeconds=240)
        assert count == (3 if minute == 4 else 6)


def test_a_burst_starts_the_delay_again():
    memory = None
    for minute, arriving in enumerate([100, 100, 4000, 100, 100]):
        count, memory = decide(6, arriving, memory=memory, now=NOW + timedelta(minutes=minute), scaleInDelaySeconds=120)
        assert count == 6


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 20), st.integers(0, 30_000), st.integers(1, 40), st.integers(1, 4))
def test_under_a_steady_load_the_count_moves_one_way_and_no_added_pod_is_idle(start, arriving, tasks, workers):
    counts, memory = [start], None
    for _ in range(10):
        count, memory = decide(counts[-1], arriving, tasks=tasks, workers=workers, memory=memory, scaleInDelaySeconds=0)
        counts.append(count)
    assert counts in (sorted(counts), sorted(counts, reverse=True))
    assert counts[-1] == counts[-2] <= max(start, math.ceil(tasks / workers))


def test_it_scales_out_under_a_backlog_and_in_after_it_and_says_why():
    world = World(autoscaling={"maxReplicas": 3, "windowSeconds": 10, "scaleInDelaySeconds": 30})
    world.lag, world.busy = 6_000_000, 1.0
    world.touch_up = lambda _, report: setattr(report, "input_rate", 1000.0)
    world.until(lambda: world.status["replicas"] == 3)
    world.lag, world.busy = 0, 0.1
    world.until(lambda: world.status["replicas"] == 1)
    decisions = [note for note in world.events if note.reason in ("ScaledOut", "ScaledIn")]
    assert [note.message.partition(":")[0] for note in decisions] == [
        f"from {before} to {after} pods" for before, after in ((1, 2), (2, 3), (3, 1))
    ]
    assert "lag is 6,000,000" in decisions[0].message
    assert "replicas" not in world.spec


def test_it_holds_during_restoration_and_rollouts_and_when_a_figure_is_unknown():
    world = World(replicas=2, autoscaling={"maxReplicas": 6, "windowSeconds": 5}).settle()
    world.lag, world.busy, world.restore_seconds = 6_000_000, 1.0, 10
    world.edit(image="good:2")
    while world.run(1).phase == "Rolling":
        assert (world.status["desiredReplicas"], world.status["autoscaling"]["reason"]) == (2, "Holding")

    world.touch_up = lambda _, report: setattr(report, "busy_fraction", None)
    world.run(60)
    assert (world.status["desiredReplicas"], world.status["autoscaling"]["reason"]) == (2, "Measuring")


def test_a_count_that_is_left_out_is_filled_in_with_the_one_that_runs():
    assert World().settle().spec["replicas"] == 1
    world = World(replicas=3, suspend=True).run(2)
    world.edit(replicas=None)
    assert world.run(2).spec["replicas"] == 3


def test_scale_in_drains_one_pod_at_a_time_and_keeps_the_claims():
    world = World(replicas=4).settle()
    world.edit(replicas=1)
    while len(world.run(1).all("Pod")) > 1:
        assert sum("deletionTimestamp" in pod["metadata"] for pod in world.all("Pod")) <= 1
    assert [note.message for note in world.events if note.reason == "Scaled"] == [
        f"from {count} to {count - 1} pods" for count in (4, 3, 2)
    ]
    assert len(world.all("PersistentVolumeClaim")) == 4


def test_scale_in_keeps_a_working_pod_while_one_that_stays_is_down():
    world = World(replicas=2).settle()
    world.down = {"app-0"}
    world.run(1).edit(replicas=1)
    assert len(world.run(300, step=5).all("Pod")) == 2
    assert "app-0 is not ready" in world.message("Progressing")


def test_pods_that_never_started_are_scaled_in_without_waiting():
    world = World(replicas=3, image="missing:1").run(5)
    world.edit(replicas=1)
    assert len(world.run(10).all("Pod")) == 1


def test_it_goes_by_the_workers_that_pods_really_run():
    def six_workers(_pod, report):
        report.input_rate = 1000.0
        report.workers += [WorkerStatus(id=f"w{number}", plan=1, settled=True) for number in range(5)]

    world = World(autoscaling={"maxReplicas": 3, "windowSeconds": 10})
    world.lag, world.busy, world.touch_up = 6_000_000, 1.0, six_workers
    assert (world.run(60).status["replicas"], world.status["autoscaling"]["reason"]) == (1, "NoTaskToGive")
