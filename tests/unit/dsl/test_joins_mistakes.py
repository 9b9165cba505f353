"""A mistake in a table or a join raises from the line that makes it."""

import traceback

import pytest

from tailrace import JoinWindows, StreamsBuilder, TopologyError, serdes
from tests.harness.driving import ms

WINDOW = JoinWindows(ms(5))


def both(left, right):
    return [left, right]


MISTAKES = {
    "needs window=JoinWindows": lambda b: b.stream("a").join(b.stream("b"), both),
    "window=JoinWindows.*not datetime": lambda b: b.stream("a").outer_join(b.stream("b"), both, window=ms(5)),
    "two streams.*takes no grace=": lambda b: b.stream("a").join(b.stream("b"), both, window=WINDOW, grace=ms(1)),
    "with a table.*takes no window=": lambda b: b.stream("a").join(b.table("b"), both, window=WINDOW),
    "select_key.*takes no on=": lambda b: b.stream("a").join(b.table("b"), both, on=both),
    "global table takes no grace=": lambda b: b.stream("a").join(b.global_table("b"), both, grace=ms(1)),
    "needs a versioned table": lambda b: b.stream("a").join(b.table("b"), both, grace=ms(1)),
    "shorter than the table's history": lambda b: b.stream("a").join(b.table("b", versioned=ms(5)), both, grace=ms(5)),
    "no outer join with a table": lambda b: b.stream("a").outer_join(b.table("b"), both),
    "no outer join by foreign key": lambda b: b.table("a").outer_join(b.table("b"), both, on=both),
    "put the stream on the left": lambda b: b.table("a").join(b.stream("b"), both),
    "or a GlobalKTable, not str": lambda b: b.stream("a").join("b", both),
    r"function of \(left, right\)": lambda b: b.stream("a").left_join(b.table("b"), lambda value: value),
    r"on= takes a function of \(key, value\)": lambda b: b.table("a").join(b.table("b"), both, on=lambda value: value),
    r"subtractor= takes a function": lambda b: b.table("a").group_by(both).reduce(both, subtractor=None),
    "different builders": lambda b: b.stream("a").join(StreamsBuilder().table("b"), both),
    "come from different": lambda b: b.stream("a").join(StreamsBuilder().global_table("b"), both),
    "the two sides come": lambda b: b.table("a").join(StreamsBuilder().table("b"), both, on=both),
    "in different partitions": lambda b: b.stream("a", key=int).join(b.table("b", key=serdes.Long), both),
    "both versioned= and ttl=": lambda b: b.table("a", versioned=ms(5), ttl=ms(5)),
    "cannot be suppressed": lambda b: b.table("a", versioned=ms(5)).filter(both).suppress(ms(1)),
    "max_records must be": lambda b: b.table("a").suppress(ms(1), max_records=0),
    "did you mean versioned=": lambda b: b.table("a", version=ms(5)),
    "no option ttl=": lambda b: b.global_table("a", ttl=ms(5)),
    "store must be": lambda b: b.table("a", store="redis"),
    "cannot name a topic": lambda b: b.table(["a", "b"]),
    "already read": lambda b: (b.stream("a"), b.table("a")),
    "already a store named 'x'": lambda b: b.table("a", name="x").filter(both, name="x"),
}


@pytest.mark.parametrize(("message", "mistake"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_raises_where_it_is_made(message, mistake):
    with pytest.raises(TopologyError, match=message) as raised:
        mistake(StreamsBuilder())
    assert mistake.__code__.co_firstlineno in [frame.lineno for frame in traceback.extract_tb(raised.tb)]
