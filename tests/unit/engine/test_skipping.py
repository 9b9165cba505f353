"""A person may skip the record that a task is parked at, and no other."""

import pytest

from tailrace import StreamsBuilder, UnavailableError
from tailrace.cli.commands.skip import to_skip
from tailrace.cli.records.places import Place
from tailrace.coordination import administration
from tailrace.coordination.administration import AdministrationError

LETTERS = {"errors.dead.letter.queue.topic.name": "letters"}


def summing(on_error="fail"):
    builder = StreamsBuilder(on_error=on_error)
    values = builder.stream("in", value=str).peek(lambda _key, _value: None)
    values.to("seen", value=str)
    values.map_values(int, name="parse").map_values(str).to("out", value=str)
    return builder


def parked(app):
    return administration.parked(app.config, ports=app.ports)


def skip(app, offset, partition=0):
    administration.skip(app.config, "in", partition, offset, ports=app.ports)


def park(app, *values):
    for value in values:
        app.send("in", "key", value, partition=0, headers=[("trace", b"1")])
    if not app.workers:
        app.start()
        app.run_until(lambda: app.cluster.offsets["app"])
    return app.run_until(lambda: parked(app))


def test_only_the_parked_offset_is_skipped(stepped):
    app = stepped(summing(), partitions=2)
    app.send("in", "other", "5", partition=1)
    (record,) = park(app, "1", "bad", "2", "3")
    assert str(record) == "in/0@1"
    assert record.cause.startswith(f"ValueError at {__file__}:") and record.cause.endswith("in step parse")
    for offset, partition in ((0, 0), (3, 0), (0, 1)):
        with pytest.raises(AdministrationError, match=rf"No task is parked at in/{partition}@{offset}.*: in/0@1\."):
            skip(app, offset, partition)
    skip(app, 1)
    assert parked(app) == []
    app.settle()
    skip(app, 1)  # as a script that is run again does
    assert sorted(value for _, value in app.read()) == ["1", "2", "3", "5"]
    assert "app-dead-letters" not in app.cluster.topics


def test_a_record_that_only_waits_for_a_service_is_skipped_only_by_name(stepped):
    def call(value):
        if value == "good":
            raise UnavailableError("the service is down")
        return str(int(value))

    builder = StreamsBuilder()
    builder.stream("in", value=str).map_values(call).to("out", value=str)
    app = stepped(builder, partitions=2)
    park(app, "good", "1")
    with pytest.raises(AdministrationError, match="in/0@0 is not at fault"):
        to_skip(parked(app), None, "app")

    app.send("in", "other", "bad", partition=1)
    app.run_until(lambda: len(parked(app)) == 2)
    assert [str(each) for each in to_skip(parked(app), None, "app")] == ["in/1@0"]
    assert [str(each) for each in to_skip(parked(app), Place("in", 0, 0), "app")] == ["in/0@0"]
    skip(app, 0)
    app.run_until(lambda: app.read() == [("key", "1")])


def test_a_record_is_no_longer_parked_once_a_fix_or_a_reset_has_got_past_it(stepped):
    app = stepped(summing())
    park(app, "bad")
    app.workers[0].kill(noticed=True)
    app.reset("past", to="latest", state="keep")
    assert parked(app) == []

    app.workers[0].start()
    park(app, "worse")
    app.workers.pop().kill(noticed=True)
    app.start(topology=summing(on_error="skip").build())
    app.settle()
    with pytest.raises(AdministrationError, match="No record is parked"):
        skip(app, 1)


@pytest.mark.parametrize(("stops", "exception"), [(False, b"ValueError"), (True, b"tailrace.errors.ProcessingError")])
def test_a_skipped_record_is_copied_once_to_the_dead_letter_topic(stepped, stops, exception):
    app = stepped(summing(), LETTERS)
    park(app, "1", "bad", "2")
    if stops:
        app.workers.pop().kill(noticed=True)
    skip(app, 1)
    if stops:
        app.start()
    app.settle()
    (letter,) = app.cluster.topics["letters"].history
    headers = dict(letter.headers())
    assert (letter.key(), letter.value(), headers["trace"]) == (b"key", b"bad", b"1")
    assert (headers["__streams.errors.offset"], headers["__streams.errors.exception"]) == (b"1", exception)
    assert app.read("seen") == app.read() == [("key", "1"), ("key", "2")]


def test_a_letter_that_kafka_refuses_does_not_stand_in_the_way_of_a_skip(stepped, caplog):
    app = stepped(summing(on_error="dead_letter"), LETTERS)
    app.cluster.topics["letters"].settings["max.message.bytes"] = "50"
    park(app, "x" * 100, "2")
    skip(app, 0)
    app.settle()
    assert (app.read(), app.read("letters")) == ([("key", "2")], [])
    assert "could not be written as a dead letter" in caplog.text


@pytest.mark.parametrize(
    ("in_pod", "command"),
    [
        (False, "tailrace skip in/0@0 --application-id app -b 127.0.0.1:1"),
        (True, "kubectl tailrace skip orders in/0@0 -n shop"),
    ],
)
def test_the_status_gives_the_command(stepped, monkeypatch, in_pod, command):
    if in_pod:
        monkeypatch.setenv("TAILRACE_POD", "orders-0")
    app = stepped(summing(), {"tailrace.owner": "shop/orders"})
    park(app, "bad")
    (problem,) = app.run_until(lambda: app.workers[0].worker.status().problems)
    assert problem.message.endswith(f"To skip the record, run `{command}`.")


@pytest.mark.slow
def test_a_skip_lasts_only_as_long_as_its_record(stepped, monkeypatch):
    app = stepped(summing())
    monkeypatch.setattr(administration, "MAX_SKIPS", 2)
    for offset in (0, 1):
        park(app, "bad")
        skip(app, offset)
    park(app, "bad")
    with pytest.raises(AdministrationError, match="already skips 2 records"):
        skip(app, 2)
    app.cluster.log(("in", 0)).delete_before(1)
    skip(app, 2)
    assert [each.offset for each in administration.read_plan(app.config, ports=app.ports).skips] == [1, 2]

    app.settle()
    app.cluster.delete_topic("in")
    app.cluster.create_topic("in")
    app.reset("again")
    assert park(app, "1", "bad")[0].offset == 1
    skip(app, 1)
    assert [each.offset for each in administration.read_plan(app.config, ports=app.ports).skips] == [1]
