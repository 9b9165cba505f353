"""What a record's time makes due is taken back with the record, also if it is more than fits the write buffer."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from tailrace import Processor, Record, StreamsBuilder
from tailrace.processors.clocks import WallTime
from tailrace.state import MemoryBudget, TaskState
from tailrace.testing.memory.log import Message
from tailrace.topology import Blueprint
from tests.harness.driving import ms
from tests.harness.one_task import new_task, run_task


def checked(key):
    if key == "bad":
        raise ValueError(key)
    return key


class Timeouts(Processor):
    def process(self, record):
        self.context.set_timer(checked(record.key), record.timestamp + 100)

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, f"{key} timed out", timestamp))


def timers(builder):
    builder.stream("in", value=str).process(Timeouts).to("out", value=str)


def rows_with_a_ttl(builder):
    rows = builder.stream("in", value=str).filter(lambda key, _value: checked(key)).to_table(ttl=ms(100), name="rows")
    rows.to_stream().filter(lambda _key, value: value is None).map(lambda key, _: (key, f"{key} timed out")).to(
        "out", value=str
    )


@pytest.mark.parametrize("define", [timers, rows_with_a_ttl])
def test_nothing_stays_fired_for_a_record_that_is_skipped(tmp_path, define):
    builder = StreamsBuilder(on_error="skip")
    define(builder)
    records = [("a", "", 1), ("b", "", 2), ("bad", "", 10**9), ("a", "", 50), ("c", "", 120)]
    assert run_task(builder, records, tmp_path, budget=MemoryBudget(uncommitted_bytes=1)) == ["b timed out"]


@pytest.mark.parametrize(("on_error", "memory"), [("fail", 256 << 20), ("skip", 2)])
def test_it_is_committed_in_pieces_if_nothing_can_be_skipped_or_memory_would_run_out(tmp_path, on_error, memory):
    builder = StreamsBuilder(on_error=on_error)
    builder.stream("in", value=str).process(Timeouts, name="t").to("out", value=str)
    blueprint, budget = Blueprint(builder.build(), "app"), MemoryBudget(uncommitted_bytes=1)
    with closing(TaskState(tmp_path, blueprint.subtopologies[0].stores, budget)) as state:
        budget.total_bytes = memory
        task = new_task(blueprint, state, Mock())
        times = {b"a": 1, b"b": 2, b"late": 1000}
        task.enqueue("in", [Message("in", 0, key, b"", times[key], None, offset) for offset, key in enumerate(times)])
        assert (task.process(0, 3, WallTime(0, 0)), task.wants_commit) == (2, True)
