"""at_least_once repeats outputs, and nothing that the application itself reads."""

import pytest

from tailrace import StreamsBuilder
from tailrace.ports import AbortNeeded


def checked(value):
    if value == "bad":
        raise ValueError(value)
    return value


@pytest.mark.parametrize("total", ["count", "reduce"])
def test_a_replay_does_not_send_repartition_records_twice(stepped, total):
    builder = StreamsBuilder(on_error="skip")
    records = builder.stream("in", key=str, value=str)
    records.to("seen")  # so that a bad record has produced something before it fails
    grouped = records.map_values(checked).map_values(lambda _value: 1).group_by(lambda *_: "all", key=str, value=int)
    totals = grouped.count(name="n") if total == "count" else grouped.reduce(lambda a, b: a + b, name="n", value=int)
    totals.to_stream().map_values(str).to("out", value=str)
    app = stepped(builder, {"processing.guarantee": "at_least_once"})
    for number in range(1000):
        app.send("in", f"k{number}", "bad" if number % 100 == 50 else "good")
    app.start()
    app.settle()
    assert app.read()[-1] == ("all", "990")
    assert len(app.read("seen")) > 1000


def test_counts_that_were_added_up_ahead_of_a_repartition_are_not_sent_twice_either(stepped):
    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).group_by(lambda *_: "all", key=str).count(name="n").to_stream().to("out")
    app = stepped(builder, {"processing.guarantee": "at_least_once"})
    worker = app.start()
    app.settle()

    def refuse_once(point):
        if point == "offsets sent":
            worker.faults.at = lambda _point: None
            raise AbortNeeded("refused")

    worker.faults.at = refuse_once
    for _ in range(10):
        app.send("in", "k", "good")
    app.settle()
    assert (app.counts(), worker.worker.counters.aborts) == ({"all": 10}, 1)
