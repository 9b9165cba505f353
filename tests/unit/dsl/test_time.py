"""Timestamps, windows that close, and state that ends."""

from datetime import UTC, datetime, timedelta

import pytest

from tailrace import (
    ProcessingError,
    Processor,
    Record,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TimeWindows,
    stores,
)
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, as_one_batch, ms, pairs, pipe, values, windows

SECOND = timedelta(seconds=1)
NOW = 1_800_000_000_000


def windowed_count(shape, *, rekey=False, late=None, source=None, **options):
    builder = StreamsBuilder()
    stream = builder.stream("in", **(source or {}))
    grouped = stream.group_by(lambda key, _value: key) if rekey else stream.group_by_key()
    grouped.windowed_by(shape, late=late).count(name="counts", **options).to_stream().to("out")
    return builder


def copy(**source):
    builder = StreamsBuilder()
    builder.stream("in", **source).to("out")
    return builder


@pytest.mark.parametrize(
    ("timestamp", "expected"),
    [
        (None, 5),
        ("processing", 1000),
        (lambda record: record.value["at"] + record.timestamp, 12),
        (lambda _record: datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC), 2000),
    ],
)
def test_a_source_chooses_the_timestamp(timestamp, expected):
    with TopologyTestDriver(copy(timestamp=timestamp), wall_clock=1000) as driver:
        driver.input("in").pipe("a", {"at": 7}, timestamp=5)
        assert driver.output("out").read()[0].timestamp == expected


@pytest.mark.parametrize(
    ("timestamp", "cause"),
    [
        (lambda _record: NOW / 1000, "looks like seconds"),
        (lambda _record: NOW * 1000, "looks like microseconds"),
        (lambda _record: 10**30, "or nanoseconds"),
        (lambda _record: datetime(2026, 1, 1), "time zone"),
        (lambda _record: "2026-01-01", "not str"),
        ("ingestion", "LogAppendTime"),
    ],
)
def test_a_doubtful_timestamp_is_refused(timestamp, cause):
    with TopologyTestDriver(copy(timestamp=timestamp)) as driver, pytest.raises(ProcessingError, match=cause):
        driver.input("in").pipe("a", 1, timestamp=NOW)


def test_drops_are_counted_by_reason_and_only_none_is_a_null_key():
    with TopologyTestDriver(windowed_count(TimeWindows(ms(10), grace=ms(0)))) as driver:
        for key, time in [(None, 20), ("", 20), ("0", 20), ("a", 3)]:
            driver.input("in").pipe(key, 0, time)
        assert [window[0] for window in windows(driver)] == ["", "0"]
        assert driver.dropped == {"null_key": 1, "late": 1}


def test_inputs_are_merged_by_time_however_they_were_fetched():
    builder = StreamsBuilder()
    builder.stream("in").merge(builder.stream("other")).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "c@2 d@5 e@1", "other", batched=True)
        as_one_batch(driver, "a@2 b@6")
        assert [key for key, _ in pairs(driver)] == ["a", "c", "d", "e", "b"]


@pytest.mark.parametrize(
    "shape", [TimeWindows(ms(10), grace=ms(0)), SlidingWindows(ms(10), grace=ms(0)), SessionWindows(ms(5), grace=ms(0))]
)
def test_a_window_closes_once_and_stays_closed_across_restarts(shape):
    with TopologyTestDriver(windowed_count(shape, emit="close", late="late")) as driver:
        pipe(driver, "a@1")
        driver.restart()
        pipe(driver, "b@1000")
        driver.restart()
        pipe(driver, "a@2 b@1000")
        assert [(key, count) for key, _, _, count in windows(driver)] == [("a", 1)]
        assert pairs(driver, "late") == [("a", 1)]


@pytest.mark.parametrize("shape", [TimeWindows(ms(10), grace=ms(0)), SessionWindows(ms(10), grace=ms(0))])
def test_finished_keys_leave_nothing_behind_after_a_restart(shape):
    with TopologyTestDriver(windowed_count(shape), FOLDING) as driver:
        as_one_batch(driver, " ".join(f"key{number}@1" for number in range(1000)))
        driver.restart()
        assert driver.store("counts").approximate_count() == 1000
        pipe(driver, "later@100")
        assert driver.store("counts").approximate_count() == 1


@pytest.mark.parametrize("batches", [["a@0 a@20 a@10"], ["a@0", "a@20 a@10"], ["a@0 a@20", "a@10"]])
def test_sessions_do_not_depend_on_batch_edges(batches):
    with TopologyTestDriver(windowed_count(SessionWindows(ms(10), grace=ms(100))), FOLDING) as driver:
        for batch in batches:
            as_one_batch(driver, batch)
        assert [(w.start, w.end, count) for w, count in driver.store("counts").all()] == [(0, 20, 3)]


def test_a_session_is_cut_at_its_longest_length():
    with TopologyTestDriver(windowed_count(SessionWindows(ms(5), grace=ms(99), max_length=ms(10)))) as driver:
        pipe(driver, "a@0 a@5 a@10 a@14 a@18 a@12 a@7")
        assert [(w.start, w.end, count) for w, count in driver.store("counts").all()] == [(0, 10, 4), (12, 18, 3)]


def test_an_hour_that_hops_every_five_seconds():
    with TopologyTestDriver(
        windowed_count(TimeWindows(timedelta(hours=1), advance=5 * SECOND, grace=ms(0))), FOLDING
    ) as driver:
        as_one_batch(driver, f"a@{NOW} a@{NOW + 5000}")
        assert sorted(values(driver)) == [1, 1] + [2] * 719


@pytest.mark.parametrize("rekey", [False, True])
def test_idle_closes_the_last_window_at_the_wall_clocks_pace(rekey):
    builder = windowed_count(
        TimeWindows(10 * SECOND, grace=ms(0)), rekey=rekey, source={"idle": 5 * SECOND}, emit="close"
    )
    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@1000")
        driver.advance_wall_clock(13 * SECOND)
        assert windows(driver) == []
        driver.advance_wall_clock(SECOND)
        assert windows(driver) == [("a", 0, 10_000, 1)]
        driver.restart()
        pipe(driver, "a@2000")
        driver.advance_wall_clock(60 * SECOND)
        assert (windows(driver), driver.dropped) == ([], {"late": 1})


def test_without_idle_the_wall_clock_closes_nothing():
    with TopologyTestDriver(windowed_count(TimeWindows(SECOND, grace=ms(0)), emit="close")) as driver:
        pipe(driver, "a@1")
        driver.advance_wall_clock(timedelta(days=1))
        assert windows(driver) == []


def test_a_record_from_the_future_goes_to_on_error():
    with TopologyTestDriver(copy(max_future=SECOND), wall_clock=5000) as driver:
        pipe(driver, "a@6000")
        with pytest.raises(ProcessingError, match="past max_future"):
            pipe(driver, "a@6001")


def test_a_row_expires_in_event_time_and_its_changelog_is_trimmed():
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().count(name="counts", ttl=ms(10)).to_stream().to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@0 b@1 a@9")
        driver.restart()
        pipe(driver, "b@11 c@19")
        expected = [("a", 1), ("b", 1), ("a", 2), ("b", None), ("b", 1), ("a", None), ("c", 1)]
        assert pairs(driver) == pairs(driver, "test-counts-changelog") == expected


def test_a_mass_expiry_is_spread_over_commits_and_comes_before_the_record():
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().count(name="counts", ttl=ms(10)).to_stream().to("out")

    with TopologyTestDriver(builder, {"statestore.uncommitted.max.bytes": 5000}) as driver:
        as_one_batch(driver, " ".join(f"key{number}" for number in range(100)))
        values(driver)
        pipe(driver, "key99@50", batched=True)
        assert driver.process() == 0
        driver.commit()
        assert 0 < driver.store("counts").approximate_count() < 100
        driver.settle()
        assert values(driver) == [None] * 100 + [1]


def test_repeats_are_dropped_for_a_time_after_the_first():
    builder = StreamsBuilder()
    builder.stream("in").deduplicate(within=ms(10)).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1@0 a=2@9")
        driver.restart()
        pipe(driver, "a=3@5 a=4@10 a=5@19")
        assert (values(driver), driver.dropped) == ([1, 4], {"duplicate": 3})


def test_repeats_of_an_id_meet_whatever_their_keys():
    builder = StreamsBuilder()
    builder.stream("in").deduplicate(within=ms(10), by=lambda _key, number: number).to("out")

    with TopologyTestDriver(builder, partitions=4) as driver:
        pipe(driver, "a=7 c=7 d=8")
        assert driver.output("out").read() == [Record("a", 7, 0), Record("d", 8, 0)]


def with_timers(clock, on_timer=None):
    class Alarm(Processor):
        def process(self, record):
            if record.value == 0:
                self.context.cancel_timer(record.key)
            else:
                self.context.set_timer(record.key, record.value, clock)

        def on_timer(self, key, timestamp):
            self.context.forward(Record(key, timestamp, timestamp))

    Alarm.on_timer = on_timer or Alarm.on_timer
    builder = StreamsBuilder()
    builder.stream("in").process(Alarm).to("out")
    return builder


@pytest.mark.parametrize("clock", ["stream", "wall"])
def test_each_key_has_one_timer_which_survives_a_restart(clock):
    with TopologyTestDriver(with_timers(clock)) as driver:
        pipe(driver, "a=30 b=10 c=15 a=20 c=0 d=99")
        driver.restart()
        pipe(driver, "z=0@50") if clock == "stream" else driver.advance_wall_clock(ms(50))
        driver.restart()
        driver.settle()
        assert pairs(driver) == [("b", 10), ("a", 20)]


def test_a_timer_that_would_fire_for_ever_is_an_error():
    builder = with_timers("stream", lambda self, key, timestamp: self.context.set_timer(key, timestamp))
    with TopologyTestDriver(builder) as driver, pytest.raises(ProcessingError, match="would never end"):
        pipe(driver, "a=5@5")


def test_a_processors_own_store_can_expire():
    class Keep(Processor):
        def process(self, record):
            self.context.store("kept").put(record.key, record.value)

    builder = StreamsBuilder()
    builder.stream("in").process(Keep, stores=[stores.key_value("kept", ttl=ms(10))])

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@0 b@5 c@10")
        assert list(dict(driver.store("kept").all())) == ["b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 200])
def test_idle_does_not_close_a_window_ahead_of_results_that_are_still_held_upstream(steps):
    builder = StreamsBuilder()
    tens = (
        builder.stream("in", idle=SECOND)
        .group_by_key()
        .windowed_by(TimeWindows(10 * SECOND, grace=ms(0)))
        .count(emit="close")
    )
    seconds = tens.to_stream().group_by(lambda _window, _count: "all").windowed_by(TimeWindows(SECOND, grace=ms(0)))
    seconds.count(emit="close").to_stream().to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@9000 a@10000")
        for _ in range(2 * steps):
            driver.advance_wall_clock(20 * SECOND / steps)
        assert windows(driver) == [("all", 9000, 10_000, 1), ("all", 10_000, 11_000, 1)]


@pytest.mark.parametrize("lag", [5, None])
def test_idle_closes_nothing_while_there_is_or_may_be_a_backlog(lag):
    with TopologyTestDriver(
        windowed_count(TimeWindows(10 * SECOND, grace=ms(0)), source={"idle": SECOND}, emit="close")
    ) as driver:
        pipe(driver, "a@1000")
        (task,) = driver._worker.tasks
        task.note_position("in", None, lag)
        driver.advance_wall_clock(timedelta(hours=1))
        task.note_position("in", None, 0)
        pipe(driver, "a@2000")
        driver.advance_wall_clock(timedelta(hours=1))
        assert windows(driver) == [("a", 0, 10_000, 2)]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_closed_session_takes_no_more_however_long_it_is_retained(restarts):
    builder = StreamsBuilder()
    sessions = builder.stream("in").group_by_key().windowed_by(SessionWindows(ms(2), grace=ms(0)))
    sessions.count(emit="close", retention=ms(30)).to_stream().to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@44 a@48")
        if restarts:
            driver.restart()
        pipe(driver, "a@46 a@81")
        assert windows(driver) == [("a", 44, 44, 1), ("a", 46, 48, 2)]
