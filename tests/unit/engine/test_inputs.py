"""Offsets, their metadata, and waiting for an empty input."""

import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.engine.task.partition_group import PartitionGroup, RecordQueue
from tailrace.state.offset_metadata import decode_metadata, encode_metadata
from tailrace.testing.memory.log import Message

seeded = settings(derandomize=True, deadline=None, database=None)
_LONG = st.integers(-(2**63), 2**63 - 1)


def holding(topic, offsets, lag=0):
    queue, messages = RecordQueue(topic, None), [Message(topic, 0, None, None, 5, None) for _ in offsets]
    for message, offset in zip(messages, offsets, strict=True):
        message._offset = offset
    queue.extend(messages)
    queue.note_position(None, lag)
    return queue


def test_the_position_steps_over_gaps_and_trailing_markers():
    queue = holding("in", [0, 1, 2_000_000_000])
    queue.advance_to(2)
    assert queue.position == 2_000_000_000
    queue.advance_to(queue.head + 1)
    assert queue.position == 2_000_000_001
    queue.note_position(2_000_000_002, 0)
    assert queue.position == 2_000_000_002


@pytest.mark.parametrize(
    ("max_idle", "lag", "takes_at"),
    [(-1, 7, 0), (0, 0, 0), (0, None, None), (0, 7, None), (100, 0, 100), (100, 7, None)],
)
def test_an_empty_input_is_waited_for_as_max_task_idle_says(max_idle, lag, takes_at):
    chooser = PartitionGroup([holding("full", [0]), holding("empty", [], lag)], max_idle)

    assert next((now for now in (0, 99, 100, 10**6) if chooser.next_run(now, 10)), None) == takes_at


def test_metadata_is_javas():
    assert base64.b64decode(encode_metadata(7, {})).hex() == "020000000000000007"
    assert decode_metadata(base64.b64encode(bytes.fromhex("010000000000000007")).decode()) == (7, {})


@seeded
@given(_LONG, st.dictionaries(st.text(), _LONG, max_size=4))
def test_metadata_comes_back_equal(time, marks):
    assert decode_metadata(encode_metadata(time, marks)) == (time, marks)


@seeded
@given(st.integers(14, 24))
def test_metadata_that_is_cut_short_counts_as_none(length):
    whole = base64.b64decode(encode_metadata(7, {"mark": 1}))

    assert decode_metadata(base64.b64encode(whole[:length]).decode()) == (-1, {})
    assert decode_metadata("written by another tool") == (-1, {})
