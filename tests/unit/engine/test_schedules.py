"""Skipping a record aborts, and replaces every processor. Its schedules fire as if the record had never come."""

from functools import partial

import pytest

from tailrace import Processor, Record, StreamsBuilder, stores
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import as_one_batch, ms, pairs, pipe


class Ticking(Processor):
    """It fails at the key "bad", after whatever it does with any record."""

    clock = "wall"

    def process(self, record):
        self.take(record)
        if record.key == "bad":
            raise ValueError(record.key)

    def every_10_ms(self, function):
        return self.context.schedule(ms(10), function, self.clock)

    def tick(self, now, key="tick"):
        self.context.forward(Record(key, now, now))


class OnceEver(Ticking):
    def take(self, record):
        if self.context.store("s").put_if_absent("made", True) is None:
            self.every_10_ms(self.tick)


class OnceForEachInstance(Ticking):
    schedule = None

    def take(self, record):
        self.schedule = self.schedule or self.every_10_ms(self.tick)


class OnceForEachKey(Ticking):
    def init(self, context):
        self.made = {}

    def take(self, record):
        if record.key not in self.made:
            self.made[record.key] = self.every_10_ms(partial(self.tick, key=record.key))


class OneShotForEachRecord(Ticking):
    def take(self, record):
        def fire(now):
            schedule.cancel()
            self.tick(now, record.key)

        schedule = self.every_10_ms(fire)


class CancelledByARecord(Ticking):
    def init(self, context):
        self.schedule = self.every_10_ms(self.tick)

    def take(self, record):
        if record.key in ("b", "bad"):
            self.schedule.cancel()


class CountingInItsStore(Ticking):
    def init(self, context):
        self.rows = context.store("s")

    def take(self, record):
        if self.rows.put_if_absent("n", 0) is None:
            self.every_10_ms(self.count)

    def count(self, now):
        self.rows.put("n", self.rows.get("n") + 1)
        self.context.forward(Record("n", self.rows.get("n"), now))


def fired(processor, script, *, batched):
    """Each part of the script is followed by 10 ms of the wall clock."""
    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").process(processor, stores=[stores.key_value("s")]).to("out")
    with TopologyTestDriver(builder) as driver:
        for part in script.split("|"):
            (as_one_batch if batched else pipe)(driver, part)
            driver.advance_wall_clock(ms(10))
        return pairs(driver)


@pytest.mark.slow
@pytest.mark.parametrize("batched", [False, True], ids=["one by one", "batched"])
@pytest.mark.parametrize("clock", ["wall", "stream"])
@pytest.mark.parametrize(
    "kind",
    [OnceEver, OnceForEachInstance, OnceForEachKey, OneShotForEachRecord, CancelledByARecord, CountingInItsStore],
)
def test_schedules_fire_as_if_the_skipped_records_had_never_come(kind, clock, batched):
    processor = type(kind.__name__, (kind,), {"clock": clock})
    script = "a@1 {0}| {0}| a@12 {0} c@13 | b@25 | {0} a@37 {0}| c@48"
    expected = fired(processor, script.format(""), batched=batched)
    assert expected
    assert fired(processor, script.format("bad@11"), batched=batched) == expected


def test_an_instance_is_closed_once_and_not_while_its_schedule_goes_on():
    events = []

    class Closing(OnceEver):
        def tick(self, now):
            events.append(("tick", self))

        def close(self):
            events.append(("close", self))

    fired(Closing, "a | bad | bad", batched=False)
    first = events[0][1]
    assert [event for event, who in events if who is first] == ["tick", "tick", "tick", "close"]
    closed = [who for event, who in events if event == "close"]
    assert len(closed) == len(set(closed)) == 3


def test_a_schedule_that_renews_itself_does_not_take_itself_over():
    class Renewing(Ticking):
        def take(self, record):
            if record.key == "a":
                self.schedule = self.every_10_ms(self.renew)

        def renew(self, now):
            last, self.schedule = self.schedule, self.every_10_ms(self.renew)
            last.cancel()
            self.tick(now)

    assert [time for _, time in fired(Renewing, "a | bad | | ", batched=False)] == [10, 20, 30, 40]
