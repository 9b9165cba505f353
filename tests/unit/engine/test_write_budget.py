"""The tasks of one worker share the room for uncommitted writes."""

from contextlib import ExitStack, closing
from datetime import timedelta

from tailrace import StreamsBuilder, TimeWindows
from tailrace.engine.task.stream_task import buffers_are_full
from tailrace.processors.clocks import WallTime
from tailrace.state import MemoryBudget, TaskState
from tailrace.testing.memory.log import Message
from tailrace.topology import Blueprint
from tests.harness.one_task import new_task

VALUE = b"x" * 10_000


class Nowhere:
    produce = log = staticmethod(lambda *_: None)


def test_totals_count_against_it_once_a_closing_window_has_put_them_in_the_buffer(tmp_path):
    builder, second = StreamsBuilder(), TimeWindows(timedelta(seconds=1), grace=timedelta(0))
    windows = builder.stream("in", value=bytes).group_by_key().windowed_by(second)
    windows.reduce(lambda _old, new: new, name="last", emit="close").to_stream().foreach(lambda *_: None)
    blueprint, budget = Blueprint(builder.build(), "app"), MemoryBudget(uncommitted_bytes=1_000_000)

    with closing(TaskState(tmp_path, blueprint.subtopologies[0].stores, budget)) as state:
        task = new_task(blueprint, state, Nowhere())
        task.enqueue("in", [Message("in", 0, b"k", VALUE, 1000 * number, None) for number in range(1, 120)])
        task.process(0, 1000, WallTime(0, 0))
        assert buffers_are_full([task])


def test_one_task_may_use_what_the_others_do_not_and_together_they_stay_within_it(tmp_path):
    builder = StreamsBuilder()
    builder.table("in", value=bytes, name="rows")
    blueprint, budget = Blueprint(builder.build(), "app"), MemoryBudget(uncommitted_bytes=1_000_000)

    def write(task, rows):
        task.enqueue("in", [Message("in", offset, b"%d" % offset, VALUE, 1, None) for offset in range(rows)])
        assert task.process(0, rows, WallTime(0, 0)) == rows

    with ExitStack() as stack:
        tasks = []
        for number in range(4):
            state = TaskState(tmp_path / str(number), blueprint.subtopologies[0].stores, budget)
            stack.callback(state.close)
            tasks.append(new_task(blueprint, state, Nowhere(), number))

        write(tasks[0], 40)  # 0.8 MB, in the buffer and in the log
        assert not buffers_are_full(tasks)
        write(tasks[1], 20)
        assert buffers_are_full(tasks)

        tasks[0].prepare_commit()
        tasks[0].post_commit()
        assert not buffers_are_full(tasks)
