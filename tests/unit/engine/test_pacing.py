import pytest

from tailrace.engine.pacing import Backlog, Backpressure, BatchSize, CommitSpacing, Every
from tailrace.engine.stalls import REFETCH_AFTER, StallWatch


@pytest.mark.parametrize("cost", [1e-6, 1e-4, 1e-2, 5])
def test_a_batch_never_outgrows_its_time_slice(cost):
    size = BatchSize(2000, 0.02)
    for _ in range(20):
        size.observe(size.limit, size.limit * cost)
        assert size.limit == 1 or size.limit * cost <= 0.04
    assert size.limit == 2000 or size.limit * cost >= 0.01


def test_a_batch_shrinks_at_once_when_records_turn_slow():
    size = BatchSize(2000, 0.02)
    size.limit = 2000
    size.observe(2000, 20)
    assert size.limit == 2


def test_short_batches_say_nothing_about_a_longer_one():
    size = BatchSize(2000, 0.02)
    size.limit = 10
    size.observe(1, 0.0001)
    assert size.limit == 10


def test_only_the_fullest_partitions_pause_and_only_over_budget():
    pressure = Backpressure(1000, None)
    assert pressure.paused([Backlog("a", 90, 10), Backlog("b", 5, 10)]) == set()
    assert pressure.paused([Backlog("a", 100, 10), Backlog("b", 5, 10), Backlog("c", 0, 10)]) == {"a"}


def test_a_pause_lasts_until_half_the_backlog_is_gone():
    pressure = Backpressure(10**9, 10)
    paused = ["a" in pressure.paused([Backlog("a", records, 1)]) for records in (10, 12, 10, 7, 6, 10)]
    assert paused == [False, True, True, True, False, False]


def test_a_drained_partition_always_resumes():
    pressure = Backpressure(1, None)
    assert pressure.paused([Backlog("a", 1, 10)]) == {"a"}
    assert pressure.paused([Backlog("a", 0, 10), Backlog("b", 1, 10)]) == {"b"}


def test_commits_are_spaced_out_only_while_they_stay_slow():
    spacing = CommitSpacing(0.1, longest=5)
    assert [spacing.after(seconds) for seconds in (0.01, 2, 0.01, 2, 3, 60, 60, 0.01)] == [0.1] * 4 + [2, 3, 5, 0.1]


def test_every():
    every = Every(10)
    assert [every.due(now) for now in (0, 9, 10, 35, 44)] == [True, False, True, True, False]


def watch_for(seconds, position=lambda _: 5, starved=True):
    watch = StallWatch(report_after=30)
    refetched = [now for now in range(seconds + 1) if watch.look(now, {"a": position(now)}, starved=starved)]
    return refetched, watch


def test_a_stalled_partition_is_refetched_and_then_reported():
    refetched, watch = watch_for(29)
    assert (refetched, watch.stalled) == ([REFETCH_AFTER, 2 * REFETCH_AFTER], [])
    _, watch = watch_for(30)
    assert watch.stalled == ["a"]
    watch.look(31, {"a": 6}, starved=True)
    assert watch.stalled == []


@pytest.mark.parametrize("options", [{"position": lambda now: now // 5}, {"starved": False}], ids=["slow", "queueing"])
def test_slowness_is_no_stall(options):
    refetched, watch = watch_for(100, **options)
    assert (refetched, watch.stalled) == ([], [])


def test_a_frozen_process_does_not_wake_up_stalled():
    watch = StallWatch(report_after=30)
    assert [watch.look(now, {"a": 5}, starved=True) for now in (0, 1000)] == [[], []]
