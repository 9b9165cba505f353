"""A serde's error names the field that is wrong, and holds nothing of the record."""

import enum
import json
import traceback
import uuid
from collections import Counter, deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import count
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, Field, PlainSerializer
from pydantic_core import PydanticCustomError

from tailrace import SerdeError, StreamsBuilder, UnavailableError, serdes
from tailrace.serdes.codec import Codec
from tailrace.serdes.readable import from_plain
from tailrace.testing import TopologyTestDriver
from tests.harness.shapes import avro_field, avro_record, dataclass_of, model_of, protobuf_order

CARD = "4111222233334444"
TEXT = f"{CARD}x"
TOPICS = (f"topic-{number}" for number in count())


def refuse(value):
    raise ValueError(f"bad card {value}")


def refuse_by_code(value):
    raise PydanticCustomError("bad_card", f"bad card {value}")


@dataclass
class Checked:
    number: str

    def __post_init__(self):
        refuse(self.number)


class Strict(msgspec.Struct, tag=True, forbid_unknown_fields=True):
    pass


def codec(serde, topic=None):
    context = serdes.SerdeContext(topic or next(TOPICS), False, {"schema.registry.url": "mock://complaints"})
    return Codec(serde, context, "here")


def complaint_of(attempt, *arguments):
    """The error's text, once its whole traceback is known to be clean."""
    with pytest.raises(SerdeError) as raised:
        attempt(*arguments)
    assert CARD[:8] not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


REFUSED_AT = f"ValueError was raised at {__file__}:{refuse.__code__.co_firstlineno + 1}"
UNFIT = [
    (int, TEXT),
    (Decimal, TEXT),
    (date, TEXT),
    (uuid.UUID, TEXT),
    (Literal["visa"], CARD),
    (enum.Enum("Brand", {"VISA": "visa"}), CARD),
    (enum.IntEnum("Level", "LOW"), int(CARD)),
    (dict[str, int], {CARD: "x"}),
    (dict[int, int], {TEXT: 1}),
    (Counter[int], {TEXT: 1}),
    (deque[Literal["visa"]], [CARD]),
    (Checked, {"number": CARD}),
    (dataclass_of(missing=int), {"number": CARD}),
    (model_of(_config={"extra": "forbid"}), {CARD: CARD}),
    (list[model_of(limits=dict[str, int])], [{"limits": {CARD: TEXT}}]),
]


@pytest.mark.parametrize("make", [dataclass_of, model_of])
@pytest.mark.parametrize(("kind", "given"), UNFIT)
def test_reading_json(make, kind, given):
    data = json.dumps({"card": given, "other": CARD}).encode()

    assert "card" in complaint_of(codec(serdes.json(make(card=kind))).decode, data)


BY_BRAND = Annotated[model_of(brand=Literal["a"]) | model_of(brand=Literal["b"]), Field(discriminator="brand")]


@pytest.mark.parametrize(
    ("kind", "given", "told"),
    [
        (model_of(card=int), {"card": TEXT}, "field card: Input should be a valid integer"),
        (model_of(card=(int, Field(lt=5, alias="pan"))), {"pan": CARD}, "field pan: Input should be less than 5"),
        (model_of(cards=list[dict[str, int]]), {"cards": [{CARD: TEXT}]}, "field cards[0][...]: Input should be"),
        (model_of(card=Annotated[str, AfterValidator(refuse)]), {"card": CARD}, f"field card: {REFUSED_AT}"),
        (model_of(card=Annotated[str, AfterValidator(refuse_by_code)]), {"card": CARD}, "fails the check bad_card"),
        (model_of(card=BY_BRAND), {"card": {"brand": CARD}}, "field card: it fails the check union_tag_invalid"),
        (model_of(_config={"extra": "forbid"}), {"card": CARD}, "field card: Extra inputs are not permitted"),
        (model_of(**dict.fromkeys("abcde", int)), {"card": CARD}, "field c: Field required; and 2 more"),
        (Checked, {"number": CARD}, REFUSED_AT),
        (Strict, {"type": CARD}, "Invalid value - at `$.type`"),
        (Strict, {"card": CARD}, "unknown field `card`"),
        (Strict, {CARD: 1}, "unknown field `[...]`"),
    ],
)
def test_what_is_wrong_is_still_told(kind, given, told):
    assert told in complaint_of(codec(serdes.json(kind)).decode, json.dumps(given).encode())


@pytest.mark.parametrize(
    "serde",
    [
        serdes.json(),
        serdes.json(model_of(card=int)),
        *(serdes.String, serdes.Long, serdes.Double, serdes.Boolean, serdes.UUID),
        *(serdes.avro(), serdes.json_schema(), serdes.protobuf(protobuf_order())),
    ],
)
def test_reading_bytes_of_another_kind(serde):
    assert "cannot read the value" in complaint_of(codec(serde).decode, b'{"card": "%s\xff' % CARD.encode())


@pytest.mark.parametrize(
    ("serde", "given"),
    [
        (serdes.json(), {(CARD,): 1}),
        (serdes.json(), f"{CARD}\ud800"),
        (serdes.json(), model_of(card=Annotated[str, PlainSerializer(refuse)])(card=CARD)),
        (serdes.avro(avro_record("Order")), model_of(card=Annotated[str, PlainSerializer(refuse)])(card=CARD)),
        (serdes.avro(avro_record("Order")), {CARD: 1}),
        (serdes.avro({"type": "int", "logicalType": "date"}), CARD),
        (serdes.protobuf(protobuf_order()), {"card": CARD}),
        *((serde, CARD) for serde in (serdes.Long, serdes.Double, serdes.Boolean, serdes.UUID, serdes.Bytes)),
        *((serde, int(CARD)) for serde in (serdes.Short, serdes.Integer, serdes.String)),
    ],
)
def test_writing(serde, given):
    assert "cannot write the value" in complaint_of(codec(serde).encode, given)


@pytest.mark.parametrize(
    ("kind", "given", "told"),
    [
        ("double", TEXT, "field Order.card must be double, not this str"),
        (["null", "long"], CARD, "field Order.card must be null or long"),
        ({"type": "enum", "name": "Brand", "symbols": ["VISA"]}, CARD, "field Order.card must be Brand"),
        ({"type": "map", "values": "long"}, {CARD: CARD}, "field Order.card must be long"),
        (["null", avro_record("Card", avro_field("number"))], {"number": CARD}, "number must be long"),
        (avro_record("Card"), {"number": CARD}, "more fields than the schema specifies: number"),
    ],
)
def test_writing_avro(kind, given, told):
    schema = avro_record("Order", avro_field("card", kind))

    assert told in complaint_of(codec(serdes.avro(schema)).encode, {"card": given})


AVRO_TEXT = avro_record("Order", avro_field("card", "string"))


def test_writing_avro_with_the_registrys_latest_schema():
    topic = next(TOPICS)
    codec(serdes.avro(avro_record("Order", avro_field("card", ["null", "long"]))), topic).encode({"card": 1})

    assert "on field card" in complaint_of(codec(serdes.avro(), topic).encode, {"card": CARD})


@pytest.mark.parametrize("kind", [model_of(card=int), dataclass_of(card=Literal["visa"])])
@pytest.mark.parametrize(("make", "schema"), [(serdes.avro, AVRO_TEXT), (serdes.json_schema, {"title": "Order"})])
def test_reading_a_registrys_record_as_a_type(make, schema, kind):
    data, reader = codec(make(schema)).encode({"card": TEXT}), codec(make(schema, kind))

    assert "card" in complaint_of(reader.decode, data)
    assert "card" in complaint_of(from_plain, reader.serde, {"card": TEXT})


@pytest.mark.parametrize(
    ("rule", "given", "told"),
    [
        ({"type": "integer"}, CARD, 'field card breaks the rule {"type": "integer"}'),
        ({"additionalProperties": {"enum": [1]}}, {CARD: CARD}, 'field card breaks the rule {"enum": [1]}'),
        ({"additionalProperties": False}, {CARD: 1}, "field card breaks the rule"),
        ({"required": ["expiry"]}, {"number": CARD}, "in field card, 'expiry' is a required property"),
    ],
)
def test_json_that_breaks_its_schema(rule, given, told):
    checked = codec(serdes.json_schema({"title": "Order", "properties": {"card": rule}}))
    header = checked.encode({})[:5]

    assert told in complaint_of(checked.encode, {"card": given})
    assert told in complaint_of(checked.decode, header + json.dumps({"card": given}).encode())


def test_protobuf_from_json():
    assert "state" in complaint_of(from_plain, codec(serdes.protobuf(protobuf_order())).serde, {"state": TEXT})


class Payment(pydantic.BaseModel):
    card: int


def test_a_dead_letters_headers_name_the_field_only():
    builder = StreamsBuilder(on_error="dead_letter")
    builder.stream("in", value=Payment).to("out")

    with TopologyTestDriver(builder, config={"errors.dead.letter.queue.topic.name": "dead"}) as driver:
        driver.input("in").pipe("ada", {"card": TEXT})
        [letter] = driver.output("dead").read(raw=True)

    headers = dict(letter.headers)
    assert b"field card: Input should be a valid integer" in headers["__streams.errors.message"]
    assert CARD[:8] not in repr(headers)


def look_up(card):
    return {}[card]


@dataclass
class LookedUp:
    card: str

    def __post_init__(self):
        look_up(self.card)


class Issued(pydantic.BaseModel):
    card: str

    @pydantic.computed_field
    def issuer(self) -> str:
        return look_up(self.card)


@pytest.mark.parametrize("kind", [LookedUp, model_of(card=Annotated[str, AfterValidator(look_up)])])
def test_a_validator_may_raise_any_kind_of_exception(kind):
    data = json.dumps({"card": CARD}).encode()

    assert f"KeyError was raised at {__file__}" in complaint_of(codec(serdes.json(kind)).decode, data)


def test_so_may_a_computed_field():
    assert f"KeyError was raised at {__file__}" in complaint_of(codec(serdes.json()).encode, Issued(card=CARD))


def test_a_validator_may_still_say_that_a_service_is_down():
    def ask(_card):
        raise UnavailableError("the issuer is down")

    with pytest.raises(UnavailableError):
        codec(serdes.json(model_of(card=Annotated[str, AfterValidator(ask)]))).decode(b'{"card": "1"}')
