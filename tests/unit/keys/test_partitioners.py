"""Text keys that another partitioner has placed: the application follows it, or stops."""

from datetime import timedelta

import pytest

from tailrace import JoinWindows, StreamsBuilder, TimeWindows
from tailrace.coordination.formats import Placement
from tailrace.engine.topics.key_placement import Sample, Sighting, judge
from tailrace.partitioner import PARTITIONERS
from tests.harness.foreign import deploy, plan_of, problems_of, put

NAMES = [f"customer-{number}" for number in range(40)]
EVERY_MATCH = sorted((name, f'"{name}"') for name in NAMES)


def own(key, count):
    return key[-1] % count


def lookups(*, rekeyed=True, table=None, stream=None, on_error="fail"):
    builder = StreamsBuilder(on_error)
    orders = builder.stream("orders", repartition=stream)
    orders = orders.select_key(lambda _, name: name) if rekeyed else orders
    orders.left_join(builder.table("customers", name="customers", repartition=table), lambda _, row: row).to("out")
    return builder


def fill(app, topic, partitioner, names=NAMES):
    for name in names:
        put(app, topic, name, name, partitioner)


@pytest.mark.parametrize("partitioner", PARTITIONERS)
def test_a_rekeyed_stream_follows_the_tables_partitioner_with_no_extra_topic(stepped, partitioner):
    app = stepped(lookups(), partitions=4)
    fill(app, "customers", partitioner)
    fill(app, "orders", own)
    app.start(), app.start()
    app.settle()
    assert sorted(app.read()) == EVERY_MATCH
    (topic,) = (name for name in app.cluster.topics if name.endswith("-repartition"))
    assert plan_of(app).placements == ({} if partitioner == "murmur2" else {topic: Placement(partitioner)})
    assert problems_of(app) == []


@pytest.mark.slow
def test_a_table_that_is_empty_at_the_start_is_learnt_from_its_very_first_row(stepped):
    app = stepped(lookups(), partitions=4)
    app.start(), app.start()
    app.settle()
    for number, name in enumerate(NAMES[:6], 1):
        fill(app, "customers", "CRC32", [name])
        app.cluster.clock.advance(1)
        fill(app, "orders", own, [name])
        app.run_until(lambda: len(app.read()) == number)  # noqa: B023
    assert app.read() == [(name, f'"{name}"') for name in NAMES[:6]]


def stream_join(builder):
    left = builder.stream("ours").select_key(lambda _, name: name)
    return left.join(builder.stream("theirs"), lambda name, _: name, window=JoinWindows(timedelta(hours=1)))


def table_join(builder):
    counts = builder.stream("ours").group_by(lambda _, name: name).count()
    return counts.join(builder.table("theirs"), lambda count, name: name * count).to_stream()


def foreign_key_join(builder):
    return builder.table("ours").join(builder.table("theirs"), lambda _, row: row, on=lambda _, name: name).to_stream()


def cogroup(builder):
    ours, theirs = builder.stream("ours").group_by(lambda _, name: name), builder.stream("theirs").group_by_key()
    both = ours.cogroup(lambda _, name, seen: [*seen, name]).cogroup(theirs, lambda _, name, seen: [*seen, name])
    return both.aggregate(list).to_stream().filter(lambda _, seen: len(seen) == 2).map_values(lambda seen: seen[0])


@pytest.mark.slow
@pytest.mark.parametrize("join", [stream_join, table_join, foreign_key_join, cogroup])
def test_state_that_was_built_before_the_partitioner_was_known_moves_to_meet_it(stepped, join):
    builder = StreamsBuilder()
    join(builder).to("out")
    app = stepped(builder, partitions=4)
    app.start(), app.start()
    fill(app, "ours", "murmur2")
    app.settle()
    fill(app, "theirs", "CRC32")
    app.settle()
    assert sorted(app.read()) == EVERY_MATCH


def test_two_topics_with_one_partitioner_of_their_own_are_left_to_it(stepped):
    app = stepped(lookups(rekeyed=False), partitions=4)
    fill(app, "customers", own)
    fill(app, "orders", own)
    app.start()
    app.settle()
    assert sorted(app.read()) == EVERY_MATCH


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rekeyed", "table", "stream", "blamed"), [(False, "CRC32", "murmur2", "orders"), (True, own, own, "customers")]
)
def test_keys_that_cannot_meet_stop_the_tasks_until_the_remedy_is_taken(stepped, rekeyed, table, stream, blamed):
    app = stepped(lookups(rekeyed=rekeyed, table=False, on_error="skip"), partitions=4)
    fill(app, "customers", table)
    app.start()
    app.settle()
    deploy(app, lookups(rekeyed=rekeyed, on_error="skip"))
    fill(app, "orders", stream)
    problem = app.run_until(lambda: next((each for each in problems_of(app) if each.reason == "KeysMisplaced"), None))
    assert f"Pass repartition=True where the topology reads {blamed}" in problem.message
    assert app.read() == []

    app.cluster.topics["customers"].logs[0].delete_before(3)  # so that the rows can only come from the state
    deploy(app, lookups(rekeyed=rekeyed, **{"stream" if blamed == "orders" else "table": True}))
    app.settle()
    assert sorted(app.read()) == EVERY_MATCH


@pytest.mark.slow
@pytest.mark.parametrize("topic", ["customers", "orders"])
def test_one_stray_key_parks_its_task_whatever_the_policy(stepped, topic):
    app = stepped(lookups(rekeyed=False, on_error="skip"), partitions=4)
    fill(app, "customers", "murmur2")
    fill(app, "orders", "murmur2")
    app.start()
    app.settle()
    fill(app, topic, lambda key, count: (PARTITIONERS["murmur2"](key, count) + 1) % count, NAMES[:1])
    (problem,) = app.run_until(lambda: problems_of(app))
    assert problem.failure.type == "MisplacedKeyError"
    assert sorted(app.read()) == EVERY_MATCH


def counts(repartition=None):
    builder = StreamsBuilder()
    builder.stream("in", repartition=repartition).group_by_key().count(name="counts").to_stream().to("out")
    return builder


@pytest.mark.slow
def test_a_grouping_stops_on_a_topic_whose_producers_disagree_and_the_remedy_adds_its_counts_up(stepped):
    app = stepped(counts(), partitions=4)
    fill(app, "in", own)
    app.start()
    app.settle()
    fill(app, "in", "CRC32")
    (problem, *_) = app.run_until(lambda: problems_of(app), seconds=90)
    assert "Topic in has one key in several partitions" in problem.message
    deploy(app, counts(repartition=True))
    fill(app, "in", "murmur2")
    app.settle()
    assert app.counts() == dict.fromkeys(NAMES, 3)


@pytest.mark.slow
@pytest.mark.parametrize("windowed", [False, True])
@pytest.mark.parametrize("first", ["murmur2", "CRC32"])
def test_a_second_producers_very_first_record_stops_a_grouping_also_after_a_restart(stepped, first, windowed):
    builder = StreamsBuilder()
    grouped = builder.stream("in").group_by_key()
    (grouped.windowed_by(TimeWindows(timedelta(days=1))) if windowed else grouped).count().to_stream().map(
        lambda *_: (None, 1)
    ).to("out")
    app = stepped(builder, partitions=4)
    names = [f"customer-{number}" for number in range(400)]
    fill(app, "in", first, names)
    app.start()
    app.settle()
    fill(app, "in", lambda key, count: (PARTITIONERS[first](key, count) + 1) % count, names[:1])  # in no sample twice
    for _ in range(2):
        (problem, *_) = app.run_until(lambda: problems_of(app))
        assert f"Some keys of topic in are placed by {first} and some are not" in problem.message
        assert len(app.read()) == len(names)
        deploy(app, builder)


@pytest.mark.slow
def test_a_grouping_of_a_few_keys_stops_before_it_commits_a_second_count_for_one(stepped):
    app = stepped(counts(), partitions=4)
    fill(app, "in", "murmur2", NAMES[:2] * 60)
    app.start()
    app.settle()
    before = app.read()
    fill(app, "in", lambda key, count: (PARTITIONERS["murmur2"](key, count) + 1) % count, NAMES[:1])
    assert "one key in several partitions" in app.run_until(lambda: problems_of(app), seconds=90)[0].message
    assert app.read() == before


@pytest.mark.slow
def test_at_least_once_lets_out_no_miss_before_the_partitioner_is_learnt(stepped):
    app = stepped(lookups(), {"processing.guarantee": "at_least_once"}, partitions=4)
    app.start()
    app.settle()
    name = next(n for n in NAMES if PARTITIONERS["CRC32"](n.encode(), 4) != PARTITIONERS["murmur2"](n.encode(), 4))
    (repartition,) = (topic for topic in app.cluster.topics if topic.endswith("-repartition"))
    put(app, "customers", name, name, "CRC32", timestamp=app.cluster.clock.wall_ms() - 1)
    put(app, repartition, name, name)  # an order that is already on its way
    app.settle()
    assert set(app.read()) == {(name, f'"{name}"')}


def test_a_backlog_whose_producers_disagree_gives_no_split_count(stepped):
    app = stepped(counts(), partitions=4)
    fill(app, "in", "murmur2")
    fill(app, "in", "CRC32")
    app.start()
    assert app.run_until(lambda: problems_of(app))[0].reason == "KeysMisplaced"
    assert app.read() == []


def sample(partitioner, names=NAMES, oldest=None):
    def sightings(place):
        return frozenset(Sighting(name.encode(), PARTITIONERS.get(place, place)(name.encode(), 4)) for name in names)

    return Sample(4, frozenset() if oldest is None else sightings(oldest), sightings(partitioner))


def test_a_producer_that_has_been_put_right_is_judged_by_its_latest_keys():
    assert judge({"a": sample("murmur2", oldest="CRC32")}, "murmur2", meets_ours=True) == ("murmur2", None)


def test_the_partitioner_in_use_stays_while_no_key_speaks_against_it():
    assert judge({"a": sample("murmur2", names=[])}, "CRC32", meets_ours=True) == ("CRC32", None)


def test_one_key_in_two_partitions_is_enough_to_show_that_two_topics_disagree():
    samples = {"a": sample(lambda *_: 0, NAMES[:4]), "b": sample(lambda *_: 1, NAMES[3:5])}
    assert "Equal keys of a and b lie in different partitions" in judge(samples, "murmur2", meets_ours=False).conflict


def beat(app, topic):
    for partition in range(len(app.cluster.topics[topic].logs)):
        fill(app, topic, lambda _key, _count, partition=partition: partition, ["heartbeat"])


def astray(partitioner):
    return lambda key, count: (PARTITIONERS.get(partitioner, partitioner)(key, count) + 1) % count


class DropsHeartbeats:
    def init(self, context):
        self.context = context

    def process(self, record):
        if record.key != "heartbeat":
            self.context.forward(record)


def is_real(key, _value):
    return key != "heartbeat"


DROPS = {
    "filter": lambda _builder, stream: stream.filter(is_real),
    "branch": lambda _builder, stream: stream.branch(is_real)[0],
    "merge and filter": lambda builder, stream: stream.merge(builder.stream("more")).filter(is_real),
    "processor": lambda _builder, stream: stream.process_values(DropsHeartbeats),
}
AT_LEAST_ONCE = {"processing.guarantee": "at_least_once"}


@pytest.mark.slow
@pytest.mark.parametrize("properties", [{}, AT_LEAST_ONCE])
@pytest.mark.parametrize("partitioner", ["CRC32", own])
@pytest.mark.parametrize("is_filtered_out", [True, False])
def test_a_heartbeat_stops_a_grouping_only_if_it_is_stored(stepped, is_filtered_out, partitioner, properties):
    builder = StreamsBuilder()
    kept = builder.stream("in").filter(lambda key, _value: key != "heartbeat" or not is_filtered_out)
    kept.group_by_key().count(name="counts").to_stream().to("out")
    app = stepped(builder, properties, partitions=4)
    fill(app, "in", partitioner)
    beat(app, "in")
    app.start()
    if is_filtered_out:
        app.settle()
        assert app.counts() == dict.fromkeys(NAMES, 1)
    else:
        assert app.run_until(lambda: problems_of(app))[0].reason == "KeysMisplaced"
        assert "heartbeat" not in dict(app.read())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("drop", "partitioner", "names", "partitions"),
    [*((drop, "murmur2", NAMES, 4) for drop in DROPS), ("branch", own, NAMES, 4), ("branch", "CRC32", NAMES[:8], 12)],
)
def test_a_join_checks_only_the_keys_that_reach_it(stepped, drop, partitioner, names, partitions):
    builder = StreamsBuilder()
    kept = DROPS[drop](builder, builder.stream("in"))
    kept.join(builder.stream("other"), lambda *_: 1, JoinWindows(timedelta(days=1))).to("out")
    app = stepped(builder, partitions=partitions)
    for topic in ("in", "other"):
        fill(app, topic, partitioner, names)
    beat(app, "in")
    app.start()
    app.settle()
    assert sorted(key for key, _ in app.read()) == sorted(names)
    fill(app, "in", astray(partitioner), names[:1])
    assert "Pass repartition=True" in app.run_until(lambda: problems_of(app))[0].message


def grouping(shape):
    builder = StreamsBuilder()
    stream = builder.stream("in")
    grouped = (stream.merge(builder.stream("more")) if shape == "merged" else stream).group_by_key()
    grouped.count(name="counts", changelog=shape != "unlogged").to_stream().to("out")
    return builder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("partitioner", "shape", "properties"),
    [
        (own, "plain", {}),
        (own, "merged", {}),
        (own, "unlogged", AT_LEAST_ONCE),
        ("CRC32", "unlogged", {}),
        ("CRC32", "plain", AT_LEAST_ONCE),
    ],
)
def test_no_split_count_gets_out_before_the_stop_or_after_a_restart(stepped, partitioner, shape, properties):
    app = stepped(grouping(shape), properties, partitions=4)
    app.start()
    app.settle()
    names = [f"customer-{number}" for number in range(600)]
    fill(app, "in", partitioner, names)
    app.settle()
    fill(app, "in", astray(partitioner), [names[300]])  # whose first record is at neither end of its partition
    for _ in range(2):
        assert "Pass repartition=True" in app.run_until(lambda: problems_of(app))[0].message
        assert sorted(key for key, _ in app.read()) == sorted(names)
        deploy(app, grouping(shape))


@pytest.mark.slow
def test_a_worker_knows_the_keys_that_another_has_taken_from_a_topic_with_its_own_partitioner(stepped):
    app = stepped(grouping("plain"), partitions=2)
    app.start(), app.start()
    names = [f"customer-{number}" for number in range(400)]
    fill(app, "in", own, names)
    app.settle()
    deploy(app, grouping("plain"))  # so that neither worker has stored any of these keys itself
    fill(app, "in", astray(own), [names[200]])
    assert "one key in several partitions" in app.run_until(lambda: problems_of(app))[0].message
    assert len(app.read()) == len(names)
