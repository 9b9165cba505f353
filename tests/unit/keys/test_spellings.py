"""Keys that are equal as values meet, however they are spelt; and one that no step replaces leaves as it came."""

import json
import struct
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import pydantic
import pytest
from google.protobuf.duration_pb2 import Duration
from google.protobuf.struct_pb2 import Struct
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tailrace import JoinWindows, StreamsBuilder, TimeWindows, Windowed, serdes
from tailrace.partitioner import PARTITIONERS
from tailrace.serdes.base import SerdeContext
from tailrace.serdes.choice import choose
from tailrace.serdes.codec import Codec
from tailrace.serdes.registry.client import registry_for
from tailrace.testing import TopologyTestDriver
from tests.harness.foreign import SPELLINGS, Sku, deploy, put, sku
from tests.harness.strategies import examples

HOUR = timedelta(hours=1)
FIELDS = [{"name": "shop", "type": "string"}, {"name": "item", "type": "long"}]
AVRO = {"type": "record", "name": "Sku", "fields": FIELDS}
JSON_SCHEMA = {"type": "object", "title": "Sku"}
REGISTRY = {"schema.registry.url": "mock://keys"}


def codec(serde, topic="theirs"):
    return Codec(choose(serde), SerdeContext(topic, True, REGISTRY), "")


def fields(item):
    return {"shop": "north", "item": item}


def in_json(item, way):
    return sku(item, list(SPELLINGS)[way]).encode()


def in_avro(item, way):
    return codec(serdes.avro(AVRO | {"connect.name": f"v{way}"}), f"writer-{way}").encode(fields(item))


def in_json_schema(item, way):
    return codec(serdes.json_schema(JSON_SCHEMA), f"writer-{way}").encode(fields(item))[:5] + in_json(item, way)


def in_protobuf(item, way):
    head = codec(serdes.protobuf(Duration), f"writer-{way}").encode(Duration())
    return head + b"".join([Duration(seconds=item).SerializeToString(), b"\x10\x07"][:: -1 if way else 1])


def in_connect(item, way):
    schema = {"type": "struct", "fields": [{"field": "shop", "type": "string"}, {"field": "item", "type": "int64"}]}
    return json.dumps({"schema": schema, "payload": fields(item)}).encode() if way else in_json(item, way)


class Model(pydantic.BaseModel):
    shop: str
    item: int


SERDES = {
    # The serde, a number's key, and that key as one of three producers would write it.
    "text": (str, str, lambda item, _: b"%d" % item),
    "bytes": (bytes, lambda item: b"%d" % item, lambda item, _: b"%d" % item),
    "short": (serdes.Short, int, lambda item, _: struct.pack(">h", item)),
    "integer": (serdes.Integer, int, lambda item, _: struct.pack(">i", item)),
    "long": (serdes.Long, int, lambda item, _: struct.pack(">q", item)),
    "float": (serdes.Float, lambda item: item or -0.0, lambda item, _: struct.pack(">f", item)),
    "double": (serdes.Double, lambda item: item or -0.0, lambda item, _: struct.pack(">d", item)),
    "uuid": (serdes.UUID, lambda item: uuid.UUID(int=item), lambda item, _: str(uuid.UUID(int=item)).encode()),
    "int": (int, int, lambda item, _: b"%d" % item),
    "decimal": (Decimal, lambda item: Decimal(f"{item}.00"), lambda item, way: b'"%d.%s"' % (item, b"0" * (way + 1))),
    "dataclass": (Sku, lambda item: Sku("north", item), in_json),
    "pydantic": (Model, lambda item: Model(**fields(item)), in_json),
    "untyped": (serdes.json(), lambda item: fields(float(item)), in_json),
    "connect": (serdes.connect_json(Sku), lambda item: Sku("north", item), in_connect),
    "avro": (serdes.avro(AVRO), fields, in_avro),
    "schemaless avro": (serdes.avro(), fields, in_avro),
    "json schema": (serdes.json_schema(JSON_SCHEMA), fields, in_json_schema),
    "protobuf": (serdes.protobuf(Duration), lambda item: Duration(seconds=item, nanos=7), in_protobuf),
    "windowed": (
        serdes.windowed(Sku, TimeWindows(HOUR)),
        lambda item: Windowed(Sku("north", item), 0, 3_600_000),
        lambda item, way: in_json(item, way) + bytes(8),
    ),
}


def every_meeting(serde, key_of):
    """Each value is its key's number, and each output has the numbers that have met."""
    builder = StreamsBuilder()
    table, other, stream = builder.table("a", key=serde), builder.table("b", key=serde), builder.stream("c", key=serde)
    plain, pair = builder.stream("numbers"), lambda one, two: [one, two]
    rekeyed = plain.select_key(lambda _, item: key_of(item), key=serde)
    meetings = {
        "rekeyed": rekeyed.join(table, pair, name="rekeyed"),
        "direct": stream.join(table, pair),
        "streams": rekeyed.join(stream, pair, window=JoinWindows(HOUR), name="streams"),
        "tables": table.join(other, pair).to_stream(),
        "foreign": plain.to_table().join(table, pair, on=lambda _, item: key_of(item)).to_stream(),
        "global": plain.join(builder.global_table("d", key=serde), pair, on=lambda _, item: key_of(item)),
        "grouped": stream.merge(rekeyed).group_by_key().aggregate(list, lambda _, item, met: [*met, item]).to_stream(),
    }
    for name, met in meetings.items():
        met.filter(lambda _, items: len(items) == 2).select_key(lambda *_: None).to(name)
    return builder, list(meetings)


def assert_that_equal_keys_meet(stepped, name, ways, partitioner, partitions):
    serde, key_of, spell = SERDES[name]
    builder, outputs = every_meeting(serde, key_of)
    app = stepped(builder, REGISTRY, partitions)
    for item, each in ways.items():
        for topic, way in zip("abcd", each, strict=True):
            put(app, topic, spell(item, way), item, partitioner)
        put(app, "numbers", str(item), item)
    worker = app.start()
    app.settle()
    worker.kill()
    met = {output: sorted(value for _, value in app.read(output, json.loads)) for output in outputs}
    assert met == {output: [[item, item] for item in sorted(ways)] for output in outputs}


@pytest.mark.slow
@pytest.mark.parametrize("name", SERDES)
@settings(examples(3), deadline=None, suppress_health_check=list(HealthCheck))
@given(
    ways=st.dictionaries(st.integers(0, 999), st.tuples(*[st.integers(0, 2)] * 4), min_size=8, max_size=16),
    partitioner=st.sampled_from(list(PARTITIONERS)),
    partitions=st.integers(2, 5),
)
def test_equal_keys_meet(stepped, name, ways, partitioner, partitions):
    assert_that_equal_keys_meet(stepped, name, ways, partitioner, partitions)


@pytest.mark.slow
def test_a_foreign_key_finds_its_avro_row_although_each_subject_has_another_id():
    builder, serde = StreamsBuilder(), serdes.avro(AVRO)
    rows = builder.stream("rows").select_key(lambda _, item: fields(item), key=serde).to_table()
    builder.table("left").join(rows, lambda _, row: row, on=lambda _, item: fields(item)).to_stream().to("out")
    with TopologyTestDriver(builder, partitions=4) as driver:
        for item in range(20):
            driver.input("rows").pipe("any", item)
            driver.input("left").pipe(str(item), item)
        assert {each.key: each.value for each in driver.output("out").read()} == {str(item): item for item in range(20)}


@dataclass(frozen=True)
class Priced:
    price: float
    exact: Decimal
    at: datetime


class PricedModel(pydantic.BaseModel):
    exact: Decimal


NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("serde", "equals", "data"),
    [
        (Decimal, [Decimal("2.5"), Decimal("2.50"), Decimal("25E-1")], b'"2.5"'),
        (Decimal, [Decimal(100), Decimal("1E+2"), 100], b'"100"'),
        (Decimal, [Decimal(0), Decimal("-0.00")], b'"0"'),
        (Decimal, [Decimal(f"1.{'1' * 40}0")], b'"1.%s"' % (b"1" * 40)),
        (float, [0, 0.0, -0.0], b"0.0"),
        (Any, [{"a": [2.0]}, {"a": [2]}], b'{"a":[2]}'),
        (PricedModel, [PricedModel(exact=Decimal("2.50"))], b'{"exact":"2.5"}'),
        (
            Priced,
            [Priced(2, Decimal("1.0"), NOON), Priced(2.0, Decimal(1), NOON.astimezone(timezone(2 * HOUR)))],
            b'{"at":"2026-06-01T12:00:00Z","exact":"1","price":2.0}',
        ),
    ],
)
def test_equal_values_have_one_spelling(serde, equals, data):
    assert {codec(serde).encode(key) for key in equals} == {data}


def test_a_protobuf_map_has_one_order():
    keys, one, other = codec(serdes.protobuf(Struct)), Struct(), Struct()
    one.update({str(number): number for number in range(100)})
    other.update({str(number): number for number in reversed(range(100))})
    assert keys.encode(one) == keys.encode(other)
    assert keys.decode(keys.encode(one)) == other
    assert (keys.respells, codec(serdes.protobuf(Duration)).respells) == (True, False)


def test_an_avro_map_has_one_order():
    keys = codec(serdes.avro({"type": "map", "values": "long"}), "maps")
    assert keys.encode({"a": 1, "b": 2}) == keys.encode({"b": 2, "a": 1})


@pytest.mark.parametrize("cache", [0, 1 << 20])
def test_decimals_that_are_equal_are_one_group_and_either_finds_it(cache):
    builder = StreamsBuilder()
    builder.stream("in").group_by(lambda _, text: Decimal(text), key=Decimal).count(name="counts")
    with TopologyTestDriver(builder, {"statestore.cache.max.bytes": cache}, partitions=4) as driver:
        for text in ("2.5", "2.50", "2.500"):
            driver.input("in").pipe(None, text)
        assert list(driver.store("counts").all()) == [(Decimal("2.5"), 3)]
        assert driver.store("counts").get(Decimal("2.50000")) == 3


def grow(key, _):
    key["item"] += 1
    return True


WAYS_OUT = {
    "filter": lambda builder: builder.stream("in", key=Sku).filter(lambda *_: True),
    "repartition": lambda builder: builder.stream("in", key=Sku).map_values(abs).repartition(),
    "table": lambda builder: builder.table("in", key=Sku, name="rows").filter(lambda *_: True).to_stream(),
    "join": lambda builder: builder.stream("in", key=Sku).left_join(builder.table("rows", key=Sku), lambda v, _: v),
}


def records(app, topic):
    return sorted((each.key(), each.partition()) for each in app.cluster.topics[topic].history)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS_OUT)
def test_an_untouched_key_leaves_as_it_came_and_so_in_the_same_partition(stepped, way):
    builder = StreamsBuilder()
    WAYS_OUT[way](builder).to("out")
    app = stepped(builder, partitions=4)
    for item in range(12):
        put(app, "in", in_json(item, item % 3), item)
    app.start()
    app.settle()
    assert records(app, "out") == records(app, "in")


def test_a_key_that_a_step_has_changed_or_made_is_written_canonically(stepped):
    builder = StreamsBuilder()
    stream = builder.stream("in", key=dict)
    stream.select_key(lambda key, _: key, key=dict).to("made")
    stream.filter(grow).to("changed")
    app = stepped(builder)
    put(app, "in", sku(1, "spaced"), 0)
    app.start()
    app.settle()
    assert (app.read("made"), app.read("changed")) == ([(sku(1, "sorted"), "0")], [(sku(2, "sorted"), "0")])


@pytest.mark.slow
def test_a_row_goes_although_its_tombstone_was_compacted_away_unread(stepped):
    builder = StreamsBuilder()
    builder.table("in", key=Sku, name="rows").to_stream().to("out")
    app = stepped(builder, partitions=4)
    topic = app.cluster.topics["in"]
    topic.settings |= {"cleanup.policy": "compact", "delete.retention.ms": "60000"}
    for item in range(8):
        put(app, "in", sku(item), item, "CRC32")
    worker = app.start()
    app.settle()
    worker.kill(noticed=True)
    put(app, "in", sku(3), None, "CRC32")
    for _ in range(2):
        app.cluster.clock.advance(3_600_000)
        for log in topic.logs:
            log.compact(app.cluster.clock.wall_ms(), 60_000)
    assert all(message.value() is not None for log in topic.logs for message in log.read(0))
    worker.start()
    app.settle()
    assert [json.loads(key)["item"] for key, value in app.read() if value is None] == [3]


def test_a_global_tables_disk_is_respelt_where_it_lies(stepped, monkeypatch):
    builder = StreamsBuilder()
    rows = builder.global_table("rows", key=Sku)
    builder.stream("in").left_join(rows, lambda _, row: row, on=lambda _, item: Sku("north", item)).to("out")
    app = stepped(builder)
    with monkeypatch.context() as as_released:
        as_released.setattr("tailrace.state.schema.StoreSchema.respells", False)
        put(app, "rows", sku(1), "found")
        put(app, "in", None, 1)
        app.start()
        app.settle()
    app.cluster.topics["rows"].logs[0].delete_before(1)
    deploy(app, builder)
    put(app, "in", None, 1)
    app.settle()
    assert [value for _, value in app.read()] == [None, '"found"']


@pytest.mark.slow
@pytest.mark.parametrize("newer", ["new", None])
def test_of_a_global_tables_two_spellings_the_later_stays_whichever_is_read_first(stepped, newer):
    builder = StreamsBuilder()
    rows = builder.global_table("rows", key=Sku)
    builder.stream("in").left_join(rows, lambda _, row: [row], on=lambda _, item: Sku("north", item)).to("out")
    app = stepped(builder, partitions=2)
    for item in (0, 1):
        put(app, "rows", sku(item), "old", lambda *_: item, timestamp=1000)  # noqa: B023
        put(app, "rows", sku(item, "spaced"), newer, lambda *_: 1 - item, timestamp=2000)  # noqa: B023
    put(app, "rows", sku(2), "old", timestamp=2000)
    put(app, "rows", sku(2), newer, timestamp=1000)  # in one partition, the offsets decide
    for item in range(3):
        put(app, "in", None, item)
    app.start()
    app.settle()
    assert [value for _, value in app.read("out", json.loads)] == [[newer]] * 3


@pytest.mark.slow
def test_a_global_tables_rows_are_still_found_once_their_keys_subject_has_a_new_version(stepped):
    builder = StreamsBuilder()
    rows = builder.global_table("evolving", key=serdes.avro())
    builder.stream("in").left_join(rows, lambda _, row: row, on=lambda _, item: fields(item)).to("out")
    app = stepped(builder, REGISTRY)
    app.start()
    for item in (1, 2):
        key = codec(serdes.avro(AVRO | {"connect.name": f"v{item}"}), "evolving").encode(fields(item))
        registry_for(REGISTRY).refresh_latest("evolving-key")
        put(app, "evolving", key, "found")
        deploy(app, builder)
        put(app, "in", None, 1)
        app.settle()
    assert [value for _, value in app.read()] == ['"found"'] * 2
