"""Records with no key, through real workers on several partitions."""

from collections import Counter

from tailrace import StreamsBuilder
from tests.harness.stepped import running


def test_they_pass_a_repartition_spread_over_its_tasks_and_are_dropped_only_where_a_key_is_needed(stepped):
    builder = StreamsBuilder()
    records = builder.stream("in", key=str, value=str)
    records.repartition(name="spread").to("out")
    records.group_by_key().count(name="n").to_stream().to("counts")
    records.join(builder.table("rows", key=str, value=str), lambda value, _row: value).to("joined", value=str)
    app = stepped(builder, partitions=3)
    app.send("rows", None, "no key", 1)
    app.send("rows", "k", "row", 1)
    for number in range(30):
        app.send("in", None, number, 2, partition=0)
    app.send("in", "k", "keyed", 2)
    worker = app.start()
    app.settle()

    assert Counter(app.read()) == Counter([("k", "keyed"), *((None, str(number)) for number in range(30))])
    assert {message.partition() for message in app.cluster.topics["app-spread-repartition"].history} == {0, 1, 2}
    assert (app.counts("counts"), app.read("joined")) == ({"k": 1}, [("k", "keyed")])
    assert worker.worker.counters.dropped == {"null_key": 30 + 30 + 1}
    assert len(running(worker)) == 6
