"""Decimals keep their digits, and a value that cannot be kept is told by its field."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pydantic
import pytest

from tailrace import StreamsBuilder, serdes
from tailrace.errors import SerdeError, TopologyError
from tailrace.serdes.codec import Codec
from tailrace.testing import TopologyTestDriver
from tests.harness.shapes import avro_field, avro_record

LONG = "1.234567890123456789012345"
REGISTRY = {"schema.registry.url": "mock://exact"}


@dataclass
class Price:
    amount: Decimal
    rate: float = 0.5


class PriceModel(pydantic.BaseModel):
    amount: Decimal
    rate: float = 0.5


def codec(serde, **context):
    return Codec(serde, serdes.SerdeContext("t", False, REGISTRY, **context), "of topic t")


@pytest.mark.parametrize("kind", [Price, PriceModel])
@pytest.mark.parametrize(("decimals", "written"), [("string", f'"{LONG}"'), ("number", LONG)])
def test_a_decimal_leaves_a_table_with_all_its_digits_in_the_form_that_is_asked_for(kind, decimals, written):
    builder = StreamsBuilder()
    prices = builder.stream("in", value=serdes.json(kind, decimals=decimals))
    prices.group_by_key().reduce(lambda _old, new: new, name="rows").to_stream().to("out")

    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("a", b'{"amount": %b, "rate": 0.5}' % LONG.encode())
        (record,) = driver.output("out", value=bytes).read()
    assert record.value.decode() == f'{{"amount":{written},"rate":0.5}}'


def test_a_decimal_keeps_its_digits_within_what_hooks_read():
    (model,) = codec(serdes.json(list[PriceModel])).decode(f'[{{"amount":{LONG},"rate":{LONG}}}]'.encode())

    assert (model.amount, model.rate) == (Decimal(LONG), float(LONG))
    assert str(codec(serdes.json(PriceModel)).decode(b'{"amount":2.50}').amount) == "2.50"
    assert codec(serdes.json(defaultdict[str, Decimal])).decode(f'{{"a":{LONG}}}'.encode()) == {"a": Decimal(LONG)}


def test_a_decimal_keeps_its_digits_under_a_json_schema():
    prices = codec(serdes.json_schema({"title": "Price", "type": "object"}, Price))
    frame = prices.encode(Price(Decimal(0)))[:5]

    assert prices.decode(frame + b'{"amount":%b}' % LONG.encode()) == Price(Decimal(LONG))


def test_decimals_as_numbers_refuse_what_json_or_a_key_cannot_be():
    numbers = serdes.json(dict[str, Decimal], decimals="number")

    assert codec(numbers).encode({"NaN": Decimal("2.50")}) == b'{"NaN":2.50}'
    with pytest.raises(SerdeError, match="NaN or infinite"):
        codec(numbers).encode({"a": Decimal("NaN")})
    with pytest.raises(TopologyError, match="is for values"):
        numbers.bind(serdes.SerdeContext("t", is_key=True))
    with pytest.raises(TopologyError, match="'float'"):
        serdes.json(Price, decimals="float")


@pytest.mark.parametrize("kind", [dict, str, pydantic.create_model("Text", text=str)])
@pytest.mark.parametrize("half", [rb"\ud83d", rb"\uD83D and more", rb"\ude00", rb"\ud83d\ude00\\ud83d\ud83d\u0041"])
def test_half_an_emoji_is_named(kind, half):
    data = b'"hello %b"' % half if kind is str else b'{"text":"hello %b"}' % half

    with pytest.raises(SerdeError, match=r"lone surrogate at byte \d+"):
        codec(serdes.json(kind)).decode(data)


def test_a_whole_emoji_is_not_blamed_for_json_that_is_cut_short():
    with pytest.raises(SerdeError, match="truncated"):
        codec(serdes.json()).decode(rb'{"text":"\ud83d\ude00 \\ud83d')


@pytest.mark.parametrize("serde", [serdes.json(), serdes.avro('"string"'), serdes.json_schema({"title": "Text"})])
def test_half_an_emoji_is_named_when_it_is_written(serde):
    with pytest.raises(SerdeError, match="lone surrogate"):
        codec(serde).encode("hello \ud83d")


def total(kind, **more):
    return serdes.avro(avro_record("Total", avro_field("mean", kind, **more)))


MILLIS = {"type": "long", "logicalType": "timestamp-millis"}


@pytest.mark.parametrize(
    ("serde", "value", "reason"),
    [
        (total("float"), {"mean": 0.1}, "field mean is rounded to a float of 32 bits"),
        (total({"type": "map", "values": "float"}), {"mean": {"secret": 0.1}}, r"field mean\[\.\.\.\] is rounded"),
        (serdes.Float, 0.1, "this float is rounded"),
        (total(MILLIS), {"mean": datetime(2026, 1, 1, 0, 0, 0, 1, UTC)}, "field mean is cut to milliseconds"),
        (total(MILLIS), {"mean": datetime(2026, 1, 1)}, "field mean comes back with a time zone"),
        (total("long", default=0), {}, "it lacks field mean"),
        (serdes.json(Price), Price("secret and 5"), "Invalid decimal"),
        (serdes.json(Price), Price("5"), "field amount is a str and comes back as a Decimal"),
    ],
)
def test_a_value_that_a_store_would_change_is_told_by_its_field(serde, value, reason):
    with pytest.raises(SerdeError, match=reason) as raised:
        codec(serde, internal=True).round_trip(value)
    assert "secret" not in str(raised.value)
