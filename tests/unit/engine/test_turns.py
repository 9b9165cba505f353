"""Ordering a batch in one sort gives what choosing each record by itself does."""

from hypothesis import given
from hypothesis import strategies as st

from tailrace.engine.task.partition_group import PartitionGroup, RecordQueue
from tailrace.testing.memory.log import Message


@given(st.lists(st.lists(st.integers(-1, 6), min_size=1), min_size=2, max_size=4), st.integers(1, 30))
def test_turns_take_the_earliest_head_until_an_input_runs_out(timestamps, limit):
    inputs = [RecordQueue(str(number), 0) for number in range(len(timestamps))]
    for queue, times in zip(inputs, timestamps, strict=True):
        queue.extend([Message(queue.topic, 0, None, None, time, None) for time in times])

    expected = []
    while all(timestamps) and len(expected) < limit:
        earliest = min(range(len(inputs)), key=lambda number: timestamps[number][0])
        timestamps[earliest].pop(0)
        expected.append(inputs[earliest])

    turns = PartitionGroup(inputs, 0).turns(limit)
    assert turns == expected[: len(turns)]
    assert len(turns) >= min(len(expected), limit // len(inputs) + 1)
