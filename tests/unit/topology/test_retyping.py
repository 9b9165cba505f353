"""Which changes to a stored type the locks hold back, in every kind of type and at every depth."""

import enum
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
import pydantic
import pytest
from pydantic import AliasChoices, Field

from tailrace import StreamsBuilder, serdes
from tailrace.topology import Blueprint, Lock
from tailrace.topology.differences import differences
from tests.harness.shapes import (
    avro_field,
    avro_record,
    dataclass_of,
    model_of,
    protobuf_order,
    struct_of,
    typed_dict_of,
)

T = TypeVar("T")
ZERO = (int, 0)


@dataclass
class Box(Generic[T]):
    held: T


@dataclass
class Tree:
    cents: int = 0
    branches: list["Tree"] = field(default_factory=list)


class ModelTree(pydantic.BaseModel):
    cents: int = 0
    branches: list["ModelTree"] = []


def lock(value, key=str):
    builder = StreamsBuilder()
    builder.stream("in", key=key, value=value).to_table(name="rows")
    made = Blueprint(builder.build(), "app").lock()
    return msgspec.json.decode(msgspec.json.encode(made), type=Lock)


def objection(old, new):
    return next((each.message for each in differences(old, new) if each.loses_state), None)


def nested(kind):
    return dataclass_of(payment=kind)


PLACES = {
    "top": (lambda kind: kind, ""),
    "dataclass": (nested, "payment."),
    "deep": (lambda kind: struct_of(order=nested(kind)), "order.payment."),
    "list": (lambda kind: list[kind], "[]."),
    "dict": (lambda kind: nested(dict[str, list[kind]]), "payment[][]."),
    "defaultdict": (lambda kind: defaultdict[str, kind], "[]."),
    "deque": (lambda kind: nested(tuple[deque[int], deque[kind]]), "payment.1[]."),
    "tuple": (lambda kind: tuple[int, kind], "1."),
    "optional": (lambda kind: nested(kind | None), "payment."),
    "generic": (lambda kind: Box[deque[kind]], "held[]."),
    "annotated": (lambda kind: nested(Annotated[kind, "note"]), "payment."),
}


@pytest.mark.parametrize("make", [dataclass_of, struct_of, model_of, typed_dict_of])
@pytest.mark.parametrize("place", PLACES)
def test_a_renamed_field_with_a_default_is_held_and_named(make, place):
    around, path = PLACES[place]

    found = objection(lock(around(make(cents=ZERO))), lock(around(make(paid=ZERO))))

    assert f"field {path}cents is gone and field {path}paid is new" in found


@pytest.mark.parametrize("make", [dataclass_of, model_of])
@pytest.mark.parametrize(
    "around",
    [
        lambda kind: kind,
        lambda kind: list[kind],
        lambda kind: dict[str, kind] | None,
        lambda kind: tuple[kind, ...],
        lambda kind: deque[kind],
        lambda kind: OrderedDict[str, Sequence[kind]],
        lambda kind: defaultdict[str, list[kind]],
        lambda kind: kind | model_of(other=str),
        lambda kind: pydantic.RootModel[list[kind]],
        lambda kind: Annotated[kind, pydantic.BeforeValidator(lambda given: given)],
    ],
)
def test_so_is_one_within_a_pydantic_model(make, around):
    old, new = (lock(model_of(payment=around(make(**{name: ZERO})))) for name in ("cents", "paid"))

    assert "cents is gone and field payment" in objection(old, new)


def tagged(tag, **fields):
    return msgspec.defstruct(tag, [(name, *each) for name, each in fields.items()], tag=True)


def pair(*names):
    return NamedTuple("Pair", [(name, int) for name in names])


def avro(*fields, name="Payment", **more):
    return serdes.avro(avro_record("Order", avro_field("payment", ["null", avro_record(name, *fields, **more)])))


def json_schema(name):
    payment = {"type": "object", "properties": {name: {"type": "integer", "default": 0}}}
    return serdes.json_schema({"properties": {"payment": {"$ref": "#/$defs/payment"}}, "$defs": {"payment": payment}})


def protobuf(*fields, **more):
    return serdes.protobuf(protobuf_order(*fields, **more))


CENTS = nested(dataclass_of(cents=ZERO))
ALIASED = nested(model_of(paid=(int, Field(0, validation_alias=AliasChoices("paid", "cents")))))
AVRO_CENTS, AVRO_ALIASED = avro(avro_field("cents", default=0)), avro(avro_field("paid", default=0, aliases=["cents"]))
PROTOBUF_CENTS = protobuf(("cents", 1, "int64"))
BY_NAME = {"populate_by_name": True}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (dataclass_of(cents=ZERO), nested(dataclass_of(cents=ZERO) | None), "field payment is new"),
        (dataclass_of(cents=ZERO), dataclass_of(payment=(dataclass_of(cents=ZERO) | None, None)), "cents is gone"),
        (CENTS, nested(dataclass_of(cents=(str, ""))), "payment.cents goes from integer to string"),
        (CENTS, nested(dataclass_of(cents=ZERO, tip=int)), "payment.tip is new and has no default"),
        (CENTS, nested(struct_of(cents=(int, msgspec.field(default=0, name="paid")))), "payment.cents is gone"),
        (CENTS, nested(model_of(cents=(int, Field(0, alias="paid")))), "payment.cents is gone"),
        (CENTS, nested(model_of(_config={"extra": "forbid"})), "unknown fields are refused"),
        (ALIASED, nested(model_of(paid=ZERO)), "payment.paid loses its alias cents"),
        (nested(pair("cents", "tip")), nested(pair("tip", "cents")), "payment.cents was stored as 0"),
        (nested(Literal["new", "paid"]), nested(Literal["new"]), 'can no longer be "paid"'),
        (nested(enum.Enum("State", "NEW PAID")), nested(enum.Enum("State", "NEW SENT PAID")), "PAID was stored as 2"),
        (
            tagged("Card", cents=ZERO) | tagged("Cash", cents=ZERO),
            tagged("Card", cents=ZERO) | tagged("Cash", paid=ZERO),
            "cents is gone and field paid is new",
        ),
        (AVRO_CENTS, avro(avro_field("paid", default=0)), "payment.cents is gone and field payment.paid is new"),
        (AVRO_CENTS, avro(avro_field("cents", "int", default=0)), "goes from long to int"),
        (AVRO_CENTS, avro(avro_field("cents", default=0), name="Charge"), "Payment is renamed to Charge"),
        (AVRO_ALIASED, avro(avro_field("paid", default=0)), "loses its alias cents"),
        (serdes.avro(None, CENTS), serdes.avro(None, nested(dataclass_of(paid=ZERO))), "payment.cents is gone"),
        (json_schema("cents"), json_schema("paid"), "payment.cents is gone and field payment.paid is new"),
        (PROTOBUF_CENTS, protobuf(("paid", 2, "int64")), "payment.cents is gone and field payment.paid is new"),
        (PROTOBUF_CENTS, protobuf(("cents", 2, "int64")), "cents was stored as 1, and would be read from 2"),
        (PROTOBUF_CENTS, protobuf(("cents", 1, "string")), "goes from int64 to string"),
    ],
)
def test_a_change_that_would_misread_stored_values_says_why(old, new, message):
    assert message in objection(lock(old), lock(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (CENTS, nested(dataclass_of(cents=(float | None, 0), tip=ZERO))),
        (CENTS, nested(dataclass_of())),
        (CENTS, model_of(payment=model_of(cents=ZERO))),
        (CENTS, nested(struct_of(paid=(int, msgspec.field(default=0, name="cents"))))),
        (CENTS, nested(model_of(paid=(int, Field(0, alias="cents"))))),
        (CENTS, ALIASED),
        (dataclass_of(cents=ZERO), model_of(paid=(int, Field(0, validation_alias=AliasChoices("paid", "cents"))))),
        (
            model_of(cents=(int, Field(0, alias="c")), _config=BY_NAME),
            model_of(paid=(int, Field(0, alias="c")), _config=BY_NAME),
        ),
        (nested(pair("cents", "tip")), nested(pair("paid", "tip"))),
        (nested(Literal["new"]), nested(Literal["new", "paid"])),
        (tagged("Card", cents=ZERO), tagged("Card", cents=ZERO) | tagged("Cash", paid=ZERO)),
        (Tree, ModelTree),
        (AVRO_CENTS, AVRO_ALIASED),
        (AVRO_CENTS, avro(avro_field("cents", "double", default=0), name="Charge", aliases=["Payment"])),
        (PROTOBUF_CENTS, protobuf(("paid", 1, "int64"), ("tip", 2, "int64"))),
        (protobuf(states=("NEW", "PAID")), protobuf(states=("NEW",))),
    ],
)
def test_a_change_that_keeps_every_stored_value_passes(old, new):
    assert objection(lock(old), lock(new)) is None


def test_a_field_that_is_only_dropped_is_told():
    [found] = differences(lock(CENTS), lock(nested(dataclass_of())))

    assert (found.loses_state, "no longer reads field payment.cents" in found.message) == (False, True)


@pytest.mark.parametrize(
    "new",
    [nested(dataclass_of(cents=ZERO, tip=ZERO)), nested(dataclass_of()), nested(dataclass_of(cents=float)), ALIASED],
)
def test_a_key_may_not_change_its_bytes_even_as_a_value_may(new):
    assert "in its keys" in objection(lock(str, key=CENTS), lock(str, key=new))


@pytest.mark.parametrize(
    ("kind", "fingerprint"),
    [
        (CENTS, "fda0fc9df2dfa3f9"),
        (ALIASED, "61ca56cd282ad058"),
        (Tree, "b8cb4a9a330700a6"),
        (ModelTree, "b8cb4a9a330700a6"),
        (Counter[str], "61ca56cd282ad058"),
        (list[pydantic.BaseModel], "61ca56cd282ad058"),
        (dataclass_of(at=datetime, amount=Decimal, note=(Any, None), tags=list[str] | None), "56f8bd4eef06b527"),
        (AVRO_CENTS, "5d010cdb1830c603"),
        (json_schema("cents"), "ddd2e3674fc77b18"),
        (PROTOBUF_CENTS, "3cb4fba9712dc00c"),
    ],
)
def test_an_unchanged_type_keeps_the_fingerprint_that_the_first_release_gave_it(kind, fingerprint):
    assert lock(kind).fingerprint == fingerprint
