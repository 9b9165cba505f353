"""State by key, after records from several topics have come together."""

import re

import pytest

from tailrace import Processor, StreamsBuilder, TimeWindows, TopologyError, serdes, stores
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.driving import ms

UNEVEN = {"web": 4, "app": 6}
KEYS = [f"user-{number}" for number in range(30)]


class Idle(Processor):
    def process(self, record):
        self.context.forward(record)


TOGETHER = {
    "merge": lambda builder: builder.stream("web").merge(builder.stream("app")),
    "list": lambda builder: builder.stream(["web", "app"]),
    "pattern": lambda builder: builder.stream(re.compile("web|app")),
}
BY_KEY = {
    "count": lambda stream: stream.group_by_key().count(),
    "windows": lambda stream: stream.group_by_key().windowed_by(TimeWindows(ms(10))).count(),
    "table": lambda stream: stream.to_table(name="latest"),
    "deduplicate": lambda stream: stream.deduplicate(ms(10)),
    "process": lambda stream: stream.process(Idle, stores=[stores.key_value("s")]),
}


def counts_of(builder, partitions, keys=KEYS):
    with TopologyTestDriver(builder, partitions=partitions) as driver:
        for key in keys:
            driver.input("web").pipe(key, 1)
            driver.input("app").pipe(key, 1)
        return sorted(driver.store("visits").all())


@pytest.mark.parametrize("step", BY_KEY)
@pytest.mark.parametrize("source", TOGETHER)
def test_topics_with_different_partition_counts_are_refused_before_any_record(source, step):
    builder = StreamsBuilder()
    BY_KEY[step](TOGETHER[source](builder))

    with pytest.raises(TopologyError, match=r"has [46] partitions and \w+ has [46].*\.repartition\(\)"):
        TopologyTestDriver(builder, partitions=UNEVEN)


@pytest.mark.slow
@pytest.mark.parametrize(
    "together",
    [
        lambda web, app: web.merge(app).repartition(),
        lambda web, app: web.repartition().merge(app),
        lambda web, app: web.repartition().merge(app.repartition()),
    ],
    ids=["after", "one side", "both sides"],
)
def test_a_repartition_anywhere_gives_one_count_a_key(together):
    builder = StreamsBuilder()
    together(builder.stream("web"), builder.stream("app")).group_by_key().count(name="visits")

    assert counts_of(builder, UNEVEN) == sorted((key, 2) for key in KEYS)


def test_equal_partition_counts_need_no_topic_between():
    builder = StreamsBuilder()
    builder.stream("web").merge(builder.stream("app", key=str)).group_by_key().count(name="visits")

    assert counts_of(builder, 4) == sorted((key, 2) for key in KEYS)
    assert list(Blueprint(builder.build(), "test").internal_topics) == ["test-visits-changelog"]


def test_steps_that_keep_nothing_by_key_take_any_partition_counts():
    builder = StreamsBuilder()
    TOGETHER["merge"](builder).process(Idle, stores=[stores.key_value("s")], repartition=False).to("out")

    with TopologyTestDriver(builder, partitions=UNEVEN) as driver:
        driver.input("web").pipe("a", 1)
        assert len(driver.output("out").read()) == 1


def test_equal_keys_in_different_formats_meet():
    builder = StreamsBuilder()
    merged = builder.stream("web", key=int).merge(builder.stream("app", key=serdes.Long), key=int)
    merged.group_by_key().count(name="visits")

    assert counts_of(builder, 4, range(30)) == [(key, 2) for key in range(30)]


def restated(builder, topic="web"):
    return builder.stream(topic, key=serdes.Long).group_by_key(key=int).count(name=f"{topic}-counts")


def test_keys_whose_serde_was_restated_meet_those_of_a_merged_stream():
    builder = StreamsBuilder()
    web = builder.stream("web", key=serdes.Long).filter(lambda _key, _value: True, key=int)
    web.merge(builder.stream("app", key=int)).group_by_key().count(name="visits")

    assert counts_of(builder, 4, range(30)) == [(key, 2) for key in range(30)]


@pytest.mark.parametrize(
    "join",
    [
        lambda builder, table: builder.table("app", key=int).join(table, max),
        lambda builder, table: builder.stream("app", key=int).join(table, max),
        lambda builder, table: builder.stream("app").select_key(lambda _key, value: value).join(table, max),
        lambda builder, table: builder.table("app").join(table, max, on=lambda _key, value: value),
    ],
    ids=["table", "stream", "rekeyed stream", "foreign key"],
)
def test_a_join_that_would_miss_keys_placed_by_another_serde_is_refused(join):
    builder = StreamsBuilder()
    table = restated(builder)

    with pytest.raises(TopologyError, match=r"partitions\. .*\.repartition\(key=\.\.\.\)"):
        join(builder, table)


def test_two_sides_that_were_placed_alike_join_under_a_restated_serde():
    builder = StreamsBuilder()
    restated(builder).join(restated(builder, "app"), lambda web, app: web + app, name="visits")

    assert counts_of(builder, 4, range(30)) == [(key, 2) for key in range(30)]


@pytest.mark.slow
def test_the_result_of_a_foreign_key_join_is_placed_as_its_left_side():
    builder = StreamsBuilder()
    web, app = builder.table("web", key=int), builder.table("app", key=int)
    web.join(app, max, on=lambda key, _value: key).join(app, lambda left, right: left + right, name="visits")

    assert counts_of(builder, 4, range(30)) == [(key, 2) for key in range(30)]
