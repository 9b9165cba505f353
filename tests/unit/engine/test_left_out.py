"""What is skipped or dead-lettered shows in the status, and the log has every offset."""

import re

import pytest

from tailrace import StreamsBuilder
from tailrace.coordination import administration


@pytest.mark.parametrize(("on_error", "action"), [("skip", "skipped"), ("dead_letter", "dead_letter")])
def test_each_offset_is_logged_once_and_the_cause_is_a_warning_for_15_minutes(stepped, caplog, on_error, action):
    builder = StreamsBuilder(on_error=on_error)
    records = builder.stream("in").map_values(lambda number: 1 // number, name="invert")
    records.to("out")
    records.map_values(lambda number: 1 // (number + 1))  # which fails after a result, and so costs an abort
    app = stepped(builder)
    for value in [0] * 97 + [1, 0, -1, 0]:
        app.send("in", "a", value)
    worker = app.start()
    app.settle()
    app.run_until(lambda: sum(each.count for each in worker.worker.status().left_out) == 100)

    ranges = [each.split("-") for line in re.findall(r"in/0@([-,\d]+), after", caplog.text) for each in line.split(",")]
    assert sorted(n for each in ranges for n in range(int(each[0]), int(each[-1]) + 1)) == [*range(97), 98, 99, 100]
    assert len(ranges) < 30
    status = worker.worker.status()
    most = status.left_out[0]
    assert (most.action, most.count, most.failure.step, most.failure.offset) == (action, 99, "invert", 100)
    assert [(each.reason, each.severity) for each in status.problems] == [("RecordsLeftOut", "warning")] * 2
    assert status.problems[0].message.endswith("(99 lately. The latest was in/0@100.)")
    app.cluster.clock.advance(15 * 60_000)
    app.run_until(lambda: not worker.worker.status().left_out and not worker.worker.status().problems)


@pytest.mark.parametrize(
    ("properties", "action"), [({}, "skipped"), ({"errors.dead.letter.queue.topic.name": "letters"}, "dead_letter")]
)
def test_a_skip_by_hand_is_listed_and_leaves_no_problem(stepped, properties, action):
    builder = StreamsBuilder()
    builder.stream("in").map_values(lambda number: 1 // number).to("out")
    app = stepped(builder, properties)
    app.send("in", "a", 0)
    status = app.start().worker.status
    app.run_until(lambda: status().problems)

    administration.skip(app.config, "in", 0, 0, ports=app.ports)

    (listed,) = app.run_until(lambda: status().left_out)
    assert (listed.action, listed.by_hand, listed.failure.offset, status().problems) == (action, True, 0, [])
