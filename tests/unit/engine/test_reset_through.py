"""A reset and a topic of `through`, which the application both fills and reads."""

import pytest

from tailrace import StreamsBuilder


def counting():
    builder = StreamsBuilder()
    builder.stream("in").through("between").group_by_key().count(name="counts").to_stream().to("out")
    return builder


@pytest.mark.parametrize(
    ("to", "state", "expected"),
    [("earliest", "clear", 4), (2000, "clear", 3), ("earliest", "keep", 7), (2000, "keep", 6)],
)
def test_what_is_sent_through_again_is_not_also_read_again(stepped, to, state, expected):
    app = stepped(counting(), partitions=2)
    for timestamp in (1000, 2000, 3000):
        app.send("in", "a", 1, timestamp)
    app.start()
    app.settle()
    app.reset("again", to=to, state=state)
    app.send("in", "a", 1, 4000)
    app.settle()
    assert app.counts() == {"a": expected}


def test_kept_state_still_gets_what_was_on_its_way(stepped):
    app = stepped(counting())
    worker = app.start()
    app.settle()
    worker.faults.withheld.add(("between", 0))
    app.send("in", "a", 1)
    app.run_until(lambda: app.read("between"))
    app.reset("onwards", to="latest", state="keep")
    worker.faults.withheld.clear()
    app.settle()
    assert app.counts() == {"a": 1}


def test_a_table_behind_it_keeps_its_rows_when_the_input_is_not_read_again(stepped):
    builder = StreamsBuilder()
    builder.stream("in").through("between").to_table(name="rows").to_stream().to("out")
    app = stepped(builder)
    app.send("in", "a", 1)
    app.start()
    app.settle()
    app.reset("onwards", to="latest")
    app.settle()
    assert app.read() == [("a", "1"), ("a", "1")]
