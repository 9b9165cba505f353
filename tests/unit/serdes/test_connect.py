"""Kafka Connect's JSON. tests/integration/schemas/test_java.py has the same types as its own converter writes them."""

import base64
import json
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypedDict

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import StreamsBuilder, serdes
from tailrace.errors import SerdeError, TopologyError
from tailrace.serdes import SerdeContext
from tailrace.serdes.codec import Codec
from tailrace.testing import TopologyTestDriver
from tests.harness.strategies import examples

CONNECT, DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
CENTS = {"type": "bytes", "name": f"{CONNECT}Decimal", "parameters": {"scale": "2"}}
NOON = datetime(2026, 1, 2, 12, 0, 0, 123456, UTC)


def codec(serde, is_key=False):
    return Codec(serde, SerdeContext("t", is_key), "here")


def struct(**fields):
    return {"type": "struct", "fields": [{**schema, "field": name} for name, schema in fields.items()]}


def enveloped(schema, payload):
    return json.dumps({"schema": schema, "payload": payload}, separators=(",", ":")).encode()


def named(name, kind="int64"):
    return {"type": kind, "name": name}


def row_types(kind):
    return msgspec.defstruct("Row", [("x", kind)]), pydantic.create_model("Row", x=(kind, ...))


@pytest.mark.parametrize(
    ("schema", "written", "kind", "right"),
    [
        (CENTS, "BNI=", Decimal, Decimal("12.34")),
        (CENTS, "+y4=", Decimal, Decimal("-12.34")),
        (CENTS, "1234", Decimal, Decimal("-26588.24")),
        (CENTS, 12.34, Decimal, Decimal("12.34")),
        (CENTS, "BNI=", float, 12.34),
        (CENTS, "BNI=", Any, "12.34"),
        (CENTS, None, Decimal | None, None),
        (CENTS | {"parameters": {"scale": "0"}}, "BNI=", int, 1234),
        ({"type": "string"}, "1234", Decimal, Decimal(1234)),
        (named("io.debezium.data.VariableScaleDecimal", "struct"), {"scale": 3, "value": "BNI="}, Any, "1.234"),
        ({"type": "array", "items": CENTS}, ["BNI=", "AA=="], list[Decimal], [Decimal("12.34"), Decimal("0.00")]),
        ({"type": "map", "values": CENTS}, {"a": "BNI="}, dict[str, Decimal], {"a": Decimal("12.34")}),
        ({"type": "map", "values": CENTS}, [[7, "BNI="]], dict[int, Decimal], {7: Decimal("12.34")}),
        (named(f"{CONNECT}Date"), 20455, date, date(2026, 1, 2)),
        (named(f"{DEBEZIUM}Date"), -1, date, date(1969, 12, 31)),
        (named(f"{DEBEZIUM}Date"), 20455, Any, "2026-01-02"),
        (named(f"{CONNECT}Time"), 43_200_123, time, time(12, 0, 0, 123000)),
        (named(f"{DEBEZIUM}Time"), 0, time, time(0)),
        (named(f"{DEBEZIUM}MicroTime"), 43_200_123_456, time, time(12, 0, 0, 123456)),
        (named(f"{DEBEZIUM}MicroTime"), -3_600_000_000, timedelta, timedelta(hours=-1)),
        (named(f"{DEBEZIUM}NanoTime"), 86_399_999_999_999, time, time.max),
        (named(f"{CONNECT}Timestamp"), 1767355200123, datetime, NOON.replace(microsecond=123000)),
        (named(f"{DEBEZIUM}Timestamp"), 5, datetime, datetime(1970, 1, 1, 0, 0, 0, 5000, UTC)),
        (named(f"{DEBEZIUM}MicroTimestamp"), 1767355200123456, datetime, NOON),
        (named(f"{DEBEZIUM}MicroTimestamp"), 9223372036825200000, datetime, datetime.max.replace(tzinfo=UTC)),
        (named(f"{DEBEZIUM}NanoTimestamp"), 1767355200123456999, datetime, NOON),
        (named(f"{DEBEZIUM}NanoTimestamp"), -1, datetime, datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)),
        (named(f"{DEBEZIUM}NanoTimestamp"), 1767355200123456999, int, 1767355200123456999),
        (named(f"{DEBEZIUM}ZonedTimestamp"), "2026-01-02T13:00:00.123456+01:00", datetime, NOON),
        (named(f"{DEBEZIUM}ZonedTimestamp"), "-infinity", datetime, datetime.min.replace(tzinfo=UTC)),
        (named(f"{DEBEZIUM}MicroDuration"), 90_000_001, timedelta, timedelta(seconds=90, microseconds=1)),
        (named(f"{DEBEZIUM}IsoDate"), "2026-01-02Z", date, date(2026, 1, 2)),
        (named(f"{DEBEZIUM}IsoTime"), "12:00:00Z", time, time(12)),
        (named(f"{DEBEZIUM}Year"), 2026, Any, 2026),
    ],
)
def test_a_logical_type_is_read_as_the_declared_one(schema, written, kind, right):
    for row in row_types(kind):
        bound = codec(serdes.connect_json(row))
        read = bound.decode(enveloped(struct(x=schema), {"x": written}))

        assert (read.x, type(read.x)) == (right, type(right))
        assert bound.decode(bound.encode(read)) == read


@examples(100)
@given(st.integers(-(10**60), 10**60) | st.integers(0, 9999), st.integers(-3, 40) | st.just(0))
def test_a_decimal_keeps_every_digit_with_or_without_its_envelope(unscaled, scale):
    written = base64.b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)).decode()
    right = Decimal(f"{unscaled}E{-scale}")
    stated = codec(serdes.connect_json(Decimal, scales={"": scale}))

    for read in (
        codec(serdes.connect_json(Decimal)).decode(enveloped(CENTS | {"parameters": {"scale": str(scale)}}, written)),
        stated.decode(json.dumps(written).encode()),
        stated.decode(stated.encode(right)),
    ):
        assert read.as_tuple() == right.as_tuple()


@dataclass
class Order:
    total: Decimal = Decimal(0)
    day: date | None = None
    placed: datetime | None = None
    notes: list[str] = field(default_factory=list)


def test_without_an_envelope_the_scales_and_units_are_stated():
    bound = codec(serdes.connect_json(list[Order], scales={"total": 2}, units={"placed": "us"}))

    read = bound.decode(
        b'[{"total": "BNI=", "day": 20455, "placed": 1767355200123456}, {"total": 0.1000000000000000001}]'
    )

    assert read == [Order(Decimal("12.34"), date(2026, 1, 2), NOON), Order(Decimal("0.1000000000000000001"))]
    assert bound.decode(bound.encode(read)) == read


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b'{"total": "BNI="}', r"field total is no decimal.*scales=\{'total': 2\}"),
        (b'{"placed": 1767355200123}', r"field placed is a number.*units=\{'placed': 'ms'\}"),
        (enveloped(struct(placed={"type": "int64"}), {"placed": 5}), "no schema gives its unit"),
        (enveloped(struct(total=CENTS), {"total": "12.5"}), "field total is not a decimal in base64"),
        (enveloped(struct(total=CENTS), {"total": ""}), "field total is not a decimal in base64"),
        (enveloped(struct(day=named(f"{CONNECT}Date")), {"day": 2**31 - 1}), "field day is beyond"),
        (enveloped({"type": "struct", "fields": 1}, {}), "not one of Kafka Connect's"),
        (enveloped(struct(), {"notes": 1}), "does not fit Order"),
        (b"\0\0\0\0\1\2", "Schema Registry framing"),
        (b"", "empty value"),
        pytest.param(b"[" * 100_000, "too deeply", id="deep"),
    ],
)
def test_what_cannot_be_read_is_not_guessed(data, complaint):
    with pytest.raises(SerdeError, match=complaint):
        codec(serdes.connect_json(Order)).decode(data)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"scales": {"totl": 2}}, "'totl', but the type's fields are: day, notes, placed, total"),
        ({"scales": {"total": "2"}}, "decimal places"),
        ({"units": {"placed": "s"}}, "'ms', 'us' or 'ns'"),
    ],
)
def test_a_mistake_raises_where_the_serde_is_made(options, complaint):
    with pytest.raises(TopologyError, match=complaint):
        serdes.connect_json(Order, **options)


@dataclass
class Id:
    shop: str
    id: int


class Lenient(pydantic.BaseModel):
    id: int = 0


@pytest.mark.parametrize("kind", [Order, Order | None, Lenient, Id, int, list[int]])
@pytest.mark.parametrize("is_key", [False, True])
@pytest.mark.parametrize(
    "data", [enveloped(struct(id={"type": "int32"}), {"id": 7}), b'{ "payload": {"id": 7},\n "schema": null }']
)
def test_plain_json_names_the_envelope(kind, is_key, data):
    bound = codec(serdes.json(kind), is_key)

    with pytest.raises(SerdeError, match=r"Kafka Connect's envelope.*serdes\.connect_json"):
        bound.decode(data)


def test_a_source_makes_no_empty_row_of_an_envelope():
    builder = StreamsBuilder()
    builder.table("orders", value=Order, name="orders")

    with TopologyTestDriver(builder.build()) as driver, pytest.raises(SerdeError, match="envelope"):
        driver.input("orders").pipe("a", enveloped(struct(), {}))


def test_plain_json_still_reads_an_envelope_that_it_asks_for_and_what_only_resembles_one():
    own = msgspec.defstruct("Own", [("payload", dict, {})])

    assert codec(serdes.json(own)).decode(enveloped(None, {"id": 7})).payload == {"id": 7}
    assert codec(serdes.json()).decode(enveloped(None, 7)) == {"schema": None, "payload": 7}
    assert codec(serdes.json(Order)).decode(b'{"schema": "v1", "payload": 7}') == Order()
    assert codec(serdes.json(Order)).decode(b'{"schema": null, "payload": 7, "total": 1}') == Order(Decimal(1))


def test_a_key_is_one_row_with_or_without_its_envelope_and_a_null_payload_deletes_it():
    builder = StreamsBuilder()
    builder.table("orders", key=serdes.connect_json(Id), value=serdes.connect_json(Order), name="orders")
    key = enveloped(struct(shop={"type": "string"}, id={"type": "int32"}), {"shop": "north", "id": 7})

    with TopologyTestDriver(builder.build()) as driver:
        driver.input("orders").pipe(b'{"id": 7, "shop": "north"}', b'{"total": "1.50"}')
        driver.input("orders").pipe(key, enveloped(struct(total=CENTS), {"total": "BNI="}))
        driver.restart()
        assert list(driver.store("orders").all()) == [(Id("north", 7), Order(Decimal("12.34")))]

        driver.input("orders").pipe(key, enveloped(struct(total=CENTS), None))
        assert list(driver.store("orders").all()) == []


class IdDict(TypedDict):
    shop: str
    id: int


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Id, IdDict])
@pytest.mark.parametrize("read", [StreamsBuilder.table, StreamsBuilder.global_table])
def test_a_rekeyed_stream_meets_keys_that_are_in_envelopes(read, kind):
    builder, keys = StreamsBuilder(), serdes.connect_json(kind)
    orders = read(builder, "orders", key=keys, value=serdes.connect_json(Order), name="orders")
    wanted = builder.stream("wanted", value=int).select_key(lambda _, n: kind(shop="north", id=n), key=keys)
    on = {"on": lambda key, _: key} if read is StreamsBuilder.global_table else {}
    wanted.join(orders, lambda n, order: f"{n} {order.total}", value=str, **on).to("found")
    schema = struct(shop={"type": "string"}, id={"type": "int32"})

    with TopologyTestDriver(builder.build(), partitions=4) as driver:
        for n in range(20):
            row = None if n == 0 else {"total": "BNI="}
            driver.input("orders").pipe(
                enveloped(schema, {"shop": "north", "id": n}), enveloped(struct(total=CENTS), row)
            )
        for n in range(20):
            driver.input("wanted").pipe(None, n)

        assert {record.value for record in driver.output("found").read()} == {f"{n} 12.34" for n in range(1, 20)}
