"""An Avro union's branch outlasts every step, and a function can tell which it is."""

import io
import json
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import msgspec
import pydantic
import pytest
from confluent_kafka.schema_registry import Schema

from tailrace import StreamsBuilder, serdes
from tailrace.errors import SerdeError
from tailrace.serdes.codec import Codec
from tailrace.serdes.registry.client import registry_for
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import values
from tests.harness.shapes import avro_field, avro_record

OPENED, CLOSED = (avro_record(name, avro_field("account"), namespace="bank") for name in ("Opened", "Closed"))
EITHER = [OPENED, CLOSED]
EVENT = avro_record("Event", avro_field("event", EITHER))


@pytest.fixture
def registry(request):
    return {"schema.registry.url": f"mock://unions-{abs(hash(request.node.nodeid))}"}


def written(registry, schema, record, subject="in-value"):
    """As another producer would write it."""
    schema_id = registry_for(registry).register_schema(subject, Schema(json.dumps(schema), "AVRO"))
    fastavro.schemaless_writer(payload := io.BytesIO(), schema, record)
    return b"\0" + schema_id.to_bytes(4) + payload.getvalue()


def codec(registry, *arguments, internal=False):
    return Codec(serdes.avro(*arguments), serdes.SerdeContext("in", False, registry, internal=internal), "of topic in")


@pytest.mark.slow
@pytest.mark.parametrize("path", ["filter", "repartition", "table", "reduce"])
def test_a_closed_stays_closed(registry, path):
    builder, seen = StreamsBuilder(), []
    stream = builder.stream("in", value=serdes.avro(EVENT))
    match path:
        case "filter":
            stream = stream.filter(lambda _key, _value: True)
        case "repartition":
            stream = stream.repartition()
        case "table":
            stream = stream.to_table(name="rows").to_stream()
        case "reduce":
            stream = stream.group_by_key().reduce(lambda first, _later: first, name="rows").to_stream()
    stream.peek(lambda _key, value: seen.append(value["event"]["-type"])).to("out")
    closed = written(registry, EVENT, {"event": ("bank.Closed", {"account": 7})})

    with TopologyTestDriver(builder.build(), config=registry) as driver:
        driver.input("in").pipe("a", closed)
        driver.restart()
        driver.input("in").pipe("a", closed)
        assert [record.value[5:] for record in driver.output("out", value=bytes).read()] == [closed[5:]] * 2
    assert seen == ["bank.Closed"] * 2


def plain(name):
    return avro_record(name, avro_field("account"))


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["the writer's", "none", "a later one"])
@pytest.mark.parametrize(
    ("schema", "record"),
    [
        (EITHER, ("bank.Closed", {"account": 1})),
        (avro_record("E", avro_field("e", ["null", *EITHER])), {"e": ("bank.Closed", {"account": 1})}),
        (
            avro_record("E", avro_field("e", {"type": "array", "items": EITHER})),
            {"e": [("bank.Closed", {"account": 1})]},
        ),
        (
            avro_record("E", avro_field("e", {"type": "map", "values": EITHER})),
            {"e": {"k": ("bank.Closed", {"account": 1})}},
        ),
        (
            avro_record(
                "E", avro_field("a", OPENED), avro_field("b", CLOSED), avro_field("e", ["bank.Opened", "bank.Closed"])
            ),
            {"a": {"account": 1}, "b": {"account": 2}, "e": ("bank.Closed", {"account": 3})},
        ),
        (
            avro_record("E", avro_field("o", ["null", avro_record("I", avro_field("e", [plain("A"), plain("B")]))])),
            {"o": ("I", {"e": ("B", {"account": 1})})},
        ),
        (
            avro_record(
                "Leaf", avro_field("next", ["null", "Leaf", avro_record("Twin", avro_field("next", ["null", "Leaf"]))])
            ),
            {"next": ("Twin", {"next": ("Leaf", {"next": None})})},
        ),
        ([OPENED, {"type": "map", "values": "long"}], ("map", {"account": 1})),
        ([{"type": "map", "values": "long"}, OPENED], ("bank.Opened", {"account": 1})),
        (["double", "long"], ("long", 2**60 + 1)),
        (["double", "long", "float"], ("double", 0.1)),
        (["string", "bytes"], ("bytes", b"text")),
        (["bytes", "string"], ("string", "text")),
        ([CLOSED, {**CLOSED, "namespace": "shop"}], ("shop.Closed", {"account": 1})),
        ([{"type": "int", "logicalType": "date"}, "long"], ("long", 5)),
        ([{"type": "int", "logicalType": "date"}, "string"], ("string", "2026-10-25")),
        ([{"type": "int", "logicalType": "date"}, "string"], ("int", date(2026, 10, 25))),
        (
            [{"type": "int", "logicalType": "date"}, {"type": "long", "logicalType": "timestamp-millis"}],
            ("long", 10**12 + 1),
        ),
        (
            ["string", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
            ("bytes", Decimal("2.50")),
        ),
    ],
)
def test_what_is_read_is_written_to_the_same_bytes(registry, schema, record, reader):
    data = written(registry, schema, record)
    later = [*schema, "boolean"] if isinstance(schema, list) else {**schema, "doc": "Now with words."}
    both = codec(registry, {"the writer's": schema, "none": None, "a later one": later}[reader])

    assert both.encode(both.decode(data))[5:] == data[5:]


def test_a_branch_is_told_where_only_the_reader_has_the_union_and_by_the_readers_name(registry):
    renamed = [OPENED, {**CLOSED, "name": "Ended", "aliases": ["Closed"]}]
    alone, in_union = (
        written(registry, CLOSED, {"account": 1}),
        written(registry, EITHER, ("bank.Closed", {"account": 1})),
    )

    assert codec(registry, EITHER).decode(alone) == {"account": 1, "-type": "bank.Closed"}
    assert codec(registry, renamed).decode(in_union) == {"account": 1, "-type": "bank.Ended"}
    assert codec(registry, CLOSED).decode(in_union) == {"account": 1}


def test_a_value_is_still_promoted_where_the_reader_lacks_its_type(registry):
    def record(**fields):
        return avro_record("E", *(avro_field(name, kind) for name, kind in fields.items()))

    data = written(registry, record(a="long", b="long", c=["null", "long"]), {"a": 1, "b": 2, "c": 3})
    read = codec(registry, record(a=["double", "long"], b="double", c=["null", "double"])).decode(data)

    assert repr(read) == "{'a': 1, 'b': 2.0, 'c': 3.0}"


def test_records_that_their_fields_tell_apart_stay_plain_dicts(registry):
    schema = [OPENED, avro_record("Paid", avro_field("account"), avro_field("cents"))]
    both = codec(registry, schema)

    assert both.decode(both.encode({"account": 1, "cents": 5})) == {"account": 1, "cents": 5}
    assert both.decode(both.encode({"account": 1})) == {"account": 1}


@pytest.mark.parametrize(
    ("event", "complaint"),
    [
        ({"account": 1}, r"fits both bank\.Opened and bank\.Closed.*-type"),
        ({"account": 1, "-type": "secret"}, r"must be one of bank\.Opened, bank\.Closed$"),
        ({"account": "secret", "-type": "Closed"}, r"does not fit bank\.Closed"),
    ],
)
def test_a_branch_is_never_guessed(registry, event, complaint):
    with pytest.raises(SerdeError, match=complaint):
        codec(registry, EVENT).encode({"event": event})


def test_a_short_name_will_do_in_a_store_too(registry):
    _, copy = codec(registry, EVENT, internal=True).round_trip({"event": {"account": 1, "-type": "Closed"}})

    assert copy == {"event": {"account": 1, "-type": "bank.Closed"}}


def structs():
    opened, closed = (msgspec.defstruct(name, [("account", int)], tag=True) for name in ("Opened", "Closed"))
    return EVENT, (event := msgspec.defstruct("Event", [("event", opened | closed)])), event(closed(7))


def models():
    opened, closed = (pydantic.create_model(name, account=int) for name in ("Opened", "Closed"))
    event = pydantic.create_model("Event", event=opened | closed)
    return EVENT, event, event(event=closed(account=7))


@dataclass
class Opened:
    account: int


@dataclass
class Closed:
    account: int


@pytest.mark.parametrize("make", [structs, models, lambda: (EITHER, Opened | Closed, Closed(7))])
def test_a_class_stands_for_the_branch_of_its_name(registry, make):
    schema, kind, closed = make()

    data, copy = codec(registry, schema, kind).round_trip(closed)

    assert (data[5:], copy) == (b"\x02\x0e", closed)


def test_a_field_that_is_a_union_of_dataclasses_says_what_to_use(registry):
    kind = msgspec.defstruct("Event", [("event", Opened | Closed)])

    with pytest.raises(SerdeError, match="tag=True"):
        codec(registry, EVENT, kind).decode(written(registry, EVENT, {"event": ("bank.Closed", {"account": 7})}))


@pytest.mark.parametrize("optional", [False, True])
def test_a_datetime_with_no_zone_is_utc_on_every_machine(registry, monkeypatch, optional):
    instant = {"type": "long", "logicalType": "timestamp-millis"}
    both = codec(registry, avro_record("E", avro_field("at", ["null", instant] if optional else instant)))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        data = both.encode({"at": datetime(2026, 1, 1, 12)})
    time.tzset()

    assert both.decode(data) == {"at": datetime(2026, 1, 1, 12, tzinfo=UTC)}


def test_a_branch_outlasts_untyped_json(registry):
    builder = StreamsBuilder()
    events = builder.stream("in", value=serdes.avro(EVENT)).map_values(lambda value: {**value})
    events.repartition().to("out", value=serdes.avro(EVENT))

    with TopologyTestDriver(builder.build(), config=registry) as driver:
        driver.input("in").pipe("a", written(registry, EVENT, {"event": ("bank.Closed", {"account": 7})}))
        assert values(driver) == [{"event": {"account": 7, "-type": "bank.Closed"}}]
