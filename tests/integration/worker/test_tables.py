"""A table has all of its topic's rows, whatever the group's offsets say was read."""

import pytest

from tailrace import StreamsBuilder, serdes
from tailrace.coordination import administration
from tailrace.coordination.rewinding import Uses
from tailrace.engine.blueprints import blueprint_for
from tailrace.state.offset_metadata import encode_metadata
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import commit, config_of, problem, tasks

KEYS = [f"k{n}" for n in range(100)]


class Shop:
    def __init__(self, kafka, instances):
        self.kafka, self.instances = kafka, instances
        self.customers, self.orders, self.copies, self.joined = (kafka.create_topic(partitions=3) for _ in range(4))
        self.config = config_of(kafka, instances.id)
        kafka.produce(self.customers, [(key, "old", 1000) for key in [*KEYS, "deleted"]])
        kafka.produce(self.customers, [("deleted", None, 2000), *((key, "ann", 2000) for key in KEYS)])

    def topology(self, *, joins=True, copies=False, view=lambda table: table):
        builder = StreamsBuilder()
        customers = builder.table(self.customers, value=str)
        if copies:
            customers.to_stream().to(self.copies, value=str)
        if joins:
            builder.stream(self.orders, value=str).join(view(customers), lambda _, name: name).to(
                self.joined, value=str
            )
        return builder

    def reset(self, **request):
        uses = Uses.of(blueprint_for(self.topology().build(), self.config))
        administration.reset(self.config, self.kafka.unique(), uses=uses, **request)

    def expect_joined(self, name=b"ann"):
        before = len(self.kafka.read(self.joined))
        self.kafka.produce(self.orders, [(key, "order") for key in ["deleted", *KEYS]])
        wait_for_value(lambda: [m.value() for m in self.kafka.read(self.joined)], [name] * (before + 100))


@pytest.fixture
def shop(kafka, instances):
    return Shop(kafka, instances)


@pytest.mark.parametrize("upper", [False, True])
def test_an_upgrade_joins_a_table_that_was_read_without_a_store(kafka, instances, shop, upper):
    old = instances(shop.topology(joins=False, copies=True))
    wait_until(lambda: len(kafka.read(shop.copies)) == 202)
    old.close()
    kafka.produce(shop.customers, [("late", "bob", 3000)])

    view = (lambda table: table.map_values(str.upper, name="upper", value=str)) if upper else (lambda table: table)
    instances(shop.topology(copies=True, view=view), {"max.poll.records": 7, "commit.interval.ms": 1})
    shop.expect_joined(b"ANN" if upper else b"ann")
    assert len(kafka.read(shop.copies)) == 203  # nothing after the table hears of its old rows again


def test_filling_a_table_goes_on_after_a_restart(kafka, instances, shop):
    kafka.produce(shop.customers, [(f"more{n}", "x", 2000) for n in range(3000)])
    old = instances(shop.topology(joins=False, copies=True))
    wait_until(lambda: len(kafka.read(shop.copies)) == 3202)
    old.close()
    seen = []

    def pausing(name):
        seen.append(name)
        if len(seen) == 50:
            filling.pause()
        return name

    topology = shop.topology(copies=True, view=lambda table: table.map_values(pausing, name="names", value=str))
    filling = instances(topology, {"max.poll.records": 10}, start=False)
    filling.start()
    wait_until(lambda: len(seen) >= 50 and kafka.read(f"{instances.id}-names-changelog"))
    filling.close()
    assert len(seen) < 3000

    instances(topology, disk="other")
    shop.expect_joined()
    assert (len(seen), len(kafka.read(shop.copies))) == (3201, 3202)


@pytest.mark.parametrize(("to", "state"), [("latest", "clear"), (5000, "clear"), ("latest", "keep")])
def test_a_reset_passes_over_no_row_of_a_table(kafka, instances, shop, to, state):
    first = instances(shop.topology())
    wait_until(lambda: sum(kafka.committed(instances.id).values()) == 202)
    first.close()
    kafka.produce(shop.customers, [(key, "bob", 3000) for key in KEYS])
    kafka.produce(shop.orders, [(key, "passed over", 4000) for key in KEYS])

    shop.reset(to=to, state=state)
    instances(shop.topology())
    shop.expect_joined(b"bob")


def test_latest_for_the_whole_application_leaves_out_no_row_of_a_table(kafka, instances, shop):
    kafka.produce(shop.orders, [(key, "passed over") for key in KEYS])
    instance = instances(shop.topology(), {"auto.offset.reset": "latest"})
    wait_until(lambda: len(tasks(instance)) == 3)
    shop.expect_joined()


def test_latest_leaves_a_table_made_of_a_stream_in_step_with_what_derives_from_it(kafka, instances):
    source, copies, sink = (kafka.create_topic() for _ in range(3))
    builder = StreamsBuilder()
    moves = builder.stream(source, value=str)
    moves.to(copies, value=str)
    by_city = moves.to_table(name="homes").group_by(lambda _person, city: (city, city))
    by_city.count(name="n").to_stream().to(sink, value=serdes.Long)
    kafka.produce(source, [("ann", "oslo")])
    instance = instances(builder, {"auto.offset.reset": "latest"})
    wait_until(lambda: len(tasks(instance)) == 2)

    kafka.produce(source, [("bob", "oslo"), ("ann", "rome")])
    wait_until(lambda: "rome" in kafka.counts(sink))
    assert kafka.counts(sink) == {"oslo": 1, "rome": 1}


def read_by_java(kafka, group, topic):
    ends = kafka.end_offsets(topic)
    commit(kafka, group, [(topic, number, end, encode_metadata(2000, {})) for number, end in ends.items()])


def test_a_first_start_with_offsets_and_no_changelog_reads_the_table_again(kafka, instances, shop):
    read_by_java(kafka, instances.id, shop.customers)
    instances(shop.topology())
    shop.expect_joined()


def test_a_first_start_with_offsets_and_no_changelog_does_not_count_from_the_middle(kafka, instances):
    source, sink = kafka.create_topic(partitions=2), kafka.create_topic()
    builder = StreamsBuilder()
    builder.stream(source, value=str).group_by(lambda _, v: v).count(name="n").to_stream().to(sink, value=serdes.Long)
    kafka.produce(source, [(key, "a") for key in KEYS])
    read_by_java(kafka, instances.id, source)
    kafka.produce(source, [("k", "a")])

    instance = instances(builder)
    problem(instance, "TopicMismatch", "store n has nothing in")
    assert f"{instances.id}-n-changelog" not in kafka.topics()
    administration.reset(config_of(kafka, instances.id), "again", uses=Uses([source]))
    wait_for_value(lambda: kafka.counts(sink), {"a": 101})
