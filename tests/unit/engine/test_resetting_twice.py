"""A reset that follows another, with no start between them."""

import re

from tailrace import StreamsBuilder


def test_it_moves_the_inputs_that_a_pattern_matches(stepped):
    builder = StreamsBuilder()
    builder.stream(re.compile("in-.*"), key=str, value=str).to("out")
    app = stepped(builder)
    app.cluster.create_topic("in-1", 1)
    app.send("in-1", "k", "v")
    worker = app.start()
    app.run_until(app.read)
    app.run_until(lambda: worker.coordinator.assignment.plan.consumed)
    worker.kill(noticed=True)
    app.reset("first", to="latest")
    assert [(each.topic, each.old, each.new) for each in app.reset("second").offsets] == [("in-1", 1, 0)]
