"""For each serde: an untouched record keeps its content, and a total is the same with and without a restart."""

import io
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import fastavro
import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import StreamsBuilder, serdes
from tailrace.serdes.codec import Codec
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, as_one_batch, ms
from tests.harness.shapes import avro_field, avro_record, protobuf_messages
from tests.harness.strategies import LONGS, examples

pytestmark = pytest.mark.slow

REGISTRY = {"schema.registry.url": "mock://properties"}
Paid, Refunded = protobuf_messages("Paid", "Refunded")
BRANCHES = [avro_record(name, avro_field("account")) for name in ("Opened", "Closed")]
EVENT = avro_record(
    "Event",
    avro_field("event", ["null", *BRANCHES]),
    avro_field("number", ["double", "long", "string"]),
    avro_field("share", "float"),
    avro_field("at", {"type": "long", "logicalType": "timestamp-micros"}),
    avro_field("amount", {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 20}),
)


@dataclass
class Price:
    amount: Decimal
    at: datetime


class PriceStruct(msgspec.Struct):
    amount: Decimal
    at: datetime


class PriceModel(pydantic.BaseModel):
    amount: Decimal
    at: datetime


TEXT = st.text(max_size=5)
FINITE = st.floats(allow_nan=False, allow_infinity=False)
DIGITS = st.integers(-(10**27), 10**27).map(lambda number: Decimal(f"{number}e-20"))
OSLO = ZoneInfo("Europe/Oslo")
MOMENTS = st.datetimes(datetime(2026, 10, 25), datetime(2026, 10, 25, 4), timezones=st.sampled_from([OSLO, UTC]))
PLAIN = st.recursive(
    st.booleans() | st.integers() | FINITE | TEXT,
    lambda inner: st.lists(inner | st.none(), max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
EVENTS = st.fixed_dictionaries(
    {
        "event": st.none() | st.fixed_dictionaries({"account": LONGS, "-type": st.sampled_from(["Opened", "Closed"])}),
        "number": LONGS | FINITE | TEXT,
        "share": st.floats(allow_nan=False, width=32),
        "at": MOMENTS,
        "amount": DIGITS,
    }
)
OBJECT = {"title": "Any", "type": "object"}


def prices(kind):
    return st.builds(kind, amount=DIGITS, at=MOMENTS)


SERDES = {
    "String": (serdes.String, TEXT),
    "Bytes": (serdes.Bytes, st.binary(max_size=5)),
    "Short": (serdes.Short, st.integers(-(2**15), 2**15 - 1)),
    "Integer": (serdes.Integer, st.integers(-(2**31), 2**31 - 1)),
    "Long": (serdes.Long, LONGS),
    "Float": (serdes.Float, st.floats(width=32)),
    "Double": (serdes.Double, st.floats()),
    "Boolean": (serdes.Boolean, st.booleans()),
    "UUID": (serdes.UUID, st.uuids()),
    "json": (serdes.json(), PLAIN),
    "json of a dataclass": (serdes.json(Price), prices(Price)),
    "json of a Struct": (serdes.json(PriceStruct, decimals="number"), prices(PriceStruct)),
    "json of a model": (serdes.json(PriceModel, decimals="number"), prices(PriceModel)),
    "connect_json": (serdes.connect_json(Price), prices(Price)),
    "json_schema": (serdes.json_schema(OBJECT), st.dictionaries(TEXT, PLAIN, max_size=3)),
    "json_schema of a dataclass": (serdes.json_schema(OBJECT, Price), prices(Price)),
    "avro": (serdes.avro(EVENT), EVENTS),
    "protobuf": (
        serdes.protobuf(Paid, Refunded),
        st.one_of(st.builds(message, cents=LONGS, note=TEXT) for message in (Paid, Refunded)),
    ),
}


def input_codec(serde):
    return Codec(serde, serdes.SerdeContext("in", False, REGISTRY), "of topic in")


def passed_on(serde, sent):
    """Through a function, a repartition topic, a table and the buffer of a `suppress`, with a restart in that."""
    builder = StreamsBuilder()
    rows = builder.stream("in", value=serde).peek(lambda _key, value: repr(value)).repartition().to_table(name="rows")
    rows.suppress(ms(10)).to_stream().to("out")
    with TopologyTestDriver(builder.build(), config=REGISTRY) as driver:
        for key, data in enumerate(sent):
            driver.input("in").pipe(str(key), data, 1)
        driver.restart()
        driver.input("in").pipe("later", sent[0], 100)
        return [record.value for record in driver.output("out", value=bytes).read()]


@pytest.mark.parametrize("name", SERDES)
@examples(5)
@given(st.data())
def test_an_untouched_record_keeps_its_content(name, data):
    serde, values = SERDES[name]
    sent = [input_codec(serde).encode(value) for value in data.draw(st.lists(values, min_size=1, max_size=5))]
    if name == "avro":  # by another hand than ours, which is told each branch
        schema = fastavro.parse_schema(EVENT)
        for each in sent:
            record = fastavro.schemaless_reader(io.BytesIO(each[5:]), schema, return_record_name=True)
            assert (record["event"] or [None])[0] == (input_codec(serde).decode(each)["event"] or {}).get("-type")
    id_bytes = 5 if name.startswith(("avro", "json_schema", "protobuf")) else 0

    assert [each[id_bytes:] for each in passed_on(serde, sent)] == [each[id_bytes:] for each in sent]


@examples(20)
@given(st.lists(st.tuples(PLAIN, DIGITS, st.sampled_from([None, 2]), st.booleans()), min_size=1, max_size=5))
def test_another_producers_json_keeps_its_very_bytes(drawn):
    sent = [
        f'{{"rest": {json.dumps(rest, indent=indent, ensure_ascii=in_ascii)}, "amount": {amount}}}\n'.encode()
        for rest, amount, indent, in_ascii in drawn
    ]

    assert passed_on(serdes.json(), sent) == sent


def described(value):
    """All that a function could tell of it, as a text."""
    if isinstance(value, dict):
        return str({key: described(value[key]) for key in sorted(value)})
    if isinstance(value, list):
        return str(list(map(described, value)))
    if hasattr(value, "at"):
        return described([value.amount, value.at])
    if isinstance(value, datetime):
        return f"{value.isoformat()} {getattr(value.tzinfo, 'key', None)}"
    return f"{type(value).__name__} {value}"


@pytest.mark.parametrize("name", SERDES)
@examples(5)
@given(st.data())
def test_a_total_is_the_same_with_and_without_a_restart(name, data):
    serde, values = SERDES[name]
    totals = data.draw(st.lists(values, min_size=2, max_size=4))

    def seen_by_the_aggregator(*, restarts):
        builder, seen = StreamsBuilder(), []

        def replace(_key, place, total):
            seen.append(described(total))
            return totals[place]

        builder.stream("in").group_by_key().aggregate(lambda: totals[0], replace, value=serde, name="totals")
        script = [f"a={place}" for place in [*range(1, len(totals)), 0]]
        with TopologyTestDriver(builder.build(), config=REGISTRY | FOLDING) as driver:
            for batch in script if restarts else [" ".join(script)]:
                as_one_batch(driver, batch)
                driver.restart()
        return seen

    assert (
        seen_by_the_aggregator(restarts=True) == seen_by_the_aggregator(restarts=False) == list(map(described, totals))
    )
