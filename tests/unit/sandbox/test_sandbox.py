"""Records run on a copy of a stepped application's state."""

import copy
from datetime import timedelta

import pytest

from tailrace import JoinWindows, Processor, StreamsBuilder, TimeWindows, UnavailableError
from tailrace.sandbox import Sandbox, box, tracer
from tailrace.testing.memory import MemoryKafka
from tailrace.testing.memory.log import Message
from tests.harness.stepped import START_MS

TEXT = {"key": str, "value": str}
THEN = START_MS - 3_600_000
MINUTE = timedelta(minutes=1)


def payments(on_error="fail", emit="update"):
    """Each is `shop:cents`, by customer. They are added up by shop and minute."""
    builder = StreamsBuilder(on_error=on_error)
    paid = builder.stream("in", name="paid", **TEXT).filter(lambda _, value: value != "test", name="real")
    known = paid.join(builder.table("customers", name="customers", **TEXT), lambda value, _: value, name="known")
    by_shop = known.map(lambda _, value: value.split(":"), name="by-shop", **TEXT).group_by_key()
    totals = by_shop.windowed_by(TimeWindows(MINUTE, grace=timedelta(0))).aggregate(
        lambda: 0, lambda _, cents, total: total + int(cents), name="totals", value=int, emit=emit
    )
    totals.to_stream().map(lambda key, total: (key.key, str(600 // total)), name="share", **TEXT).to("out")
    return builder


def sandbox(app, **options):
    return Sandbox(app.blueprint, MemoryKafka(app.cluster, app.config), clock=app.cluster.clock, **options)


def record(key, value, timestamp=THEN, topic="in", partition=0):
    return Message(topic, partition, key.encode(), value.encode(), timestamp, None, 1000)


def verdicts(outcome):
    events = (event for hop in outcome.hops for event in hop.events)
    return [(e.step, e.kind) for e in events if e.kind not in ("gave", "sent", "read", "wrote")]


def results(outcome):
    return [(each.key().decode(), each.value().decode()) for each in outcome.sent if each.topic() == "out"]


def running(stepped, builder, partitions=1):
    app = stepped(builder, partitions=partitions)
    app.send("customers", "ann", "gold", THEN - 1)
    app.send("in", "ann", "cafe:10", THEN)
    app.start()
    app.settle()
    return app


@pytest.mark.slow
def test_a_record_crosses_repartitions_on_the_real_state_and_the_application_cannot_tell(stepped):
    app = running(stepped, payments(), partitions=3)
    waiting = app.send("in", "ann", "cafe:20", THEN + 1)
    cluster = app.cluster

    def everything():
        ends = {name: [log.end for log in topic.logs] for name, topic in cluster.topics.items()}
        return ends, copy.deepcopy(dict(cluster.offsets)), {id: t.fenced for id, t in cluster.transactions.items()}

    before = everything()
    with sandbox(app) as sand:
        first, second = sand.run(waiting), sand.run(waiting)
        recency = sand.state.recency[first.hops[0].task]
    assert (results(first), results(second)) == ([("cafe", "20")], [("cafe", "12")])
    rows = [(e.step, e.kind, e.value) for hop in first.hops for e in hop.events if e.kind in ("read", "wrote")]
    assert rows == [("known", "read", "gold"), ("totals", "read", 10), ("totals", "wrote", 30)]
    assert not recency.has_taken(waiting) and recency.has_taken(cluster.topics["in"].history[0])
    assert everything() == before

    app.settle()
    assert (app.read(), app.workers[0].worker.counters.aborts) == ([("cafe", "60"), ("cafe", "20")], 0)


@pytest.mark.slow
@pytest.mark.parametrize("on_error", ["fail", "dead_letter", lambda _failure: pytest.fail("it may page somebody")])
def test_each_verdict_names_its_step_and_a_failed_record_leaves_no_trace(stepped, on_error):
    with sandbox(running(stepped, payments(on_error))) as sand:
        for message, verdict, expected in [
            (record("ann", "test"), "passed", [("real", "filtered")]),
            (record("bob", "cafe:1"), "passed", [("known", "unmatched")]),
            (record("ann", "cafe:1", THEN - 120_000), "late", [("totals", "late")]),
            (record("ann", "cafe"), "failed", [("by-shop", "failed")]),
            (record("ann", "cafe:x"), "failed", [("totals", "failed")]),
            (record("ann", "cafe:5"), "passed", []),
        ]:
            outcome = sand.run(message)
            assert (outcome.verdict, verdicts(outcome)) == (verdict, expected)
        assert results(outcome) == [("cafe", "40")]


@pytest.mark.slow
def test_a_closed_window_that_fails_is_told_from_the_record_that_closed_it(stepped):
    app = running(stepped, payments("skip", emit="close"))
    with sandbox(app) as sand:
        assert verdicts(sand.run(record("ann", "bar:0"))) == [("totals", "held")]
        outcome = sand.run(record("ann", "pub:1", THEN + 120_000))
    assert ([failure.step for failure in outcome.failures], results(outcome)) == (["share"], [("cafe", "60")])
    assert [event.by_time for event in outcome.hops[-1].events if event.kind == "sent"] == [True]


@pytest.mark.parametrize("allowed", [False, True])
def test_no_code_with_side_effects_runs_without_consent(stepped, allowed):
    calls, asked = [], []

    class Caller(Processor):
        def init(self, context):
            calls.append("init")

        def process(self, record):
            calls.append("process")

    async def fetch(value):
        calls.append("async")
        return value

    builder = StreamsBuilder()
    values = builder.stream("in", **TEXT).peek(lambda *_: calls.append("peek"), name="peek")
    values.filter(lambda *_: False).foreach(lambda *_: calls.append("unreached"), name="unreached")
    values.process(Caller, name="process")
    values.map_async(fetch, name="async").to("out", **TEXT)
    values.map_batch(lambda batch: calls.append("batch") or batch, name="batch").to("out", **TEXT)
    with sandbox(stepped(builder), may_call=lambda step: asked.append(step.name) or allowed) as sand:
        outcome = sand.run(record("ann", "1"))
    steps = ["async", "batch", "peek", "process"]
    assert sorted(asked) == steps
    assert (sorted(calls), sorted(outcome.not_called)) == ((sorted([*steps, "init"]), []) if allowed else ([], steps))
    assert len(results(outcome)) == (2 if allowed else 0)


@pytest.mark.slow
def test_global_tables_foreign_keys_and_stream_joins_have_their_real_rows(stepped):
    builder = StreamsBuilder()
    both = "{}+{}".format
    named = builder.stream("in", **TEXT).join(builder.global_table("names", **TEXT), both, on=lambda k, _: k, value=str)
    met = named.join(builder.stream("other", **TEXT), both, JoinWindows(MINUTE), value=str)
    rows = met.to_table(name="met", store="memory")
    rows.join(builder.table("shops", **TEXT), both, on=lambda _k, value: value[0], value=str).to_stream().to("out")
    app = stepped(builder, partitions=2)
    for topic, key, value in (("names", "ann", "Ann"), ("other", "ann", "card"), ("shops", "c", "Cafe")):
        app.send(topic, key, value, THEN)
    app.start()
    app.settle()
    with sandbox(app) as sand:
        outcome = sand.run(app.send("in", "ann", "c", THEN + 1))
        read = {name for name, backend in sand.state.watched if backend.rows_read()}
    app.settle()
    assert results(outcome) == app.read() == [("ann", "c+Ann+card+Cafe")]
    assert len(outcome.hops) == 3 and len(read) == 3


def test_a_service_that_is_down_is_told_from_a_bad_record(stepped):
    def call(_value):
        raise UnavailableError("the service is down")

    builder = StreamsBuilder(on_error="skip")
    builder.stream("in", **TEXT).map_values(call).to("out")
    with sandbox(stepped(builder)) as sand:
        assert sand.run(record("ann", "1")).halt == "retries"


def test_a_store_with_no_changelog_is_said_to_be_empty(stepped):
    builder = StreamsBuilder()
    builder.stream("in", **TEXT).group_by_key().count(name="counts", changelog=False)
    with sandbox(stepped(builder)) as sand:
        outcome = sand.run(record("ann", "1"))
        assert sand.state.recency[outcome.hops[0].task].empty_stores == ["counts"]


def test_what_is_kept_of_a_run_is_bounded_even_if_the_topology_feeds_itself(stepped, monkeypatch):
    monkeypatch.setattr(box, "_MOST_RESULT_BYTES", 20_000)
    monkeypatch.setattr(tracer, "_MOST_EVENTS", 10)
    builder = StreamsBuilder()
    builder.stream("in", **TEXT).flat_map_values(lambda value: [value] * 2).to("in", **TEXT)
    with sandbox(stepped(builder)) as sand:
        outcome = sand.run(record("ann", "1"))
    assert (len(outcome.sent), sum(len(hop.events) for hop in outcome.hops)) == (20, 10)
    assert outcome.results_left_out > 0 and outcome.events_left_out > 0
