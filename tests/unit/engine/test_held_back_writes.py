"""A write that was held back can fail while a later record is at hand. That record is not to blame."""

from contextlib import closing
from datetime import timedelta

import pytest

from tailrace import JoinWindows, SessionWindows, StreamsBuilder, TimeWindows
from tailrace.engine.tasks.task import ReplayNeeded, Task, TaskOptions
from tailrace.state import MemoryBudget, TaskState
from tailrace.state.logged import LOG_PIECE
from tailrace.testing.log import MemoryLog
from tailrace.topology import Blueprint, TaskId

SECOND = timedelta(seconds=1)
RECORDS, TOO_LARGE = 3 * LOG_PIECE, 10


def joined(builder, stream):
    stream.join(builder.stream("other", value=bytes), max, window=JoinWindows(SECOND, grace=SECOND)).to("out")


def closed(windows):
    def build(_, stream):
        latest = stream.group_by_key().windowed_by(windows).reduce(lambda _old, new: new, emit="close")
        latest.to_stream().foreach(lambda *_: None)

    return build


@pytest.mark.parametrize(
    "build",
    [joined, closed(TimeWindows(SECOND, grace=SECOND)), closed(SessionWindows(SECOND, grace=SECOND))],
    ids=["a join's changelog", "a window that closes", "a session that closes"],
)
def test_only_the_record_whose_write_is_refused_is_left_out(tmp_path, build):
    blamed = set()
    builder = StreamsBuilder(on_error=lambda failure: blamed.add(failure.offset) or "skip")
    build(builder, builder.stream("in", value=bytes))
    blueprint, log = Blueprint(builder.build(), "app"), MemoryLog({}, 1, largest_record=1000)
    for number in range(RECORDS):
        log.append(log.message("in", 0, b"%d" % number, b"x" * (2000 if number == TOO_LARGE else 1), 10 * number, None))

    with closing(TaskState(tmp_path, blueprint.subtopologies[0].stores, MemoryBudget())) as state:
        task, committed = Task(TaskId(0, 0), blueprint, state, log, {}, TaskOptions(), topics=["in"]), 0
        while committed < RECORDS:
            task.enqueue("in", log.read("in", 0, committed))
            try:
                task.process(0, RECORDS)
                committed = task.prepare_commit()["in"][0]
                log.commit()
                task.finish_commit()
            except ReplayNeeded:
                log.abort()
            task.rollback()

    assert blamed == {TOO_LARGE}
