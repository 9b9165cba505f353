"""A quiet task wakes for a wall-clock timer or schedule, whenever that was set."""

from datetime import timedelta

import pytest

from tailrace import Processor, Record, StreamsBuilder


class ByTimer(Processor):
    def process(self, record):
        self.context.set_timer(record.key, self.context.wall_time + 500, "wall")

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, "due", timestamp))


class BySchedule(Processor):
    def process(self, record):
        def once(now):
            schedule.cancel()
            self.context.forward(Record(record.key, "due", now))

        schedule = self.context.schedule(timedelta(milliseconds=500), once, "wall")


class TimerBySchedule(ByTimer):
    def process(self, record):
        def once(now):
            schedule.cancel()
            self.context.set_timer(record.key, now + 500, "wall")

        schedule = self.context.schedule(timedelta(milliseconds=500), once, "wall")


class ScheduleByTimer(BySchedule):
    process = ByTimer.process

    def on_timer(self, key, timestamp):
        BySchedule.process(self, Record(key, None, timestamp))


def results_of_one_record(stepped, build):
    builder = StreamsBuilder()
    build(builder.stream("in", key=str, value=str)).to("out", value=str)
    app = stepped(builder)
    app.start()
    app.settle()
    app.send("in", "k", "v")
    return app.run_until(app.read, seconds=2)


@pytest.mark.parametrize("processor", [ByTimer, BySchedule])
def test_one_that_is_set_as_a_commit_ends_a_batch(stepped, processor):
    def build(records):
        return records.map_batch(list, wait=timedelta(seconds=20)).process_values(processor)

    assert results_of_one_record(stepped, build) == [("k", "due")]


@pytest.mark.parametrize("processors", [(ByTimer, ByTimer), (TimerBySchedule,), (ScheduleByTimer,)])
def test_one_that_another_sets_as_it_fires(stepped, processors):
    def build(records):
        for processor in processors:
            records = records.process_values(processor)
        return records

    assert results_of_one_record(stepped, build) == [("k", "due")]
