"""`consume --json | produce --format records` gives the same bytes, whichever of the two knows the serdes."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest
from confluent_kafka import Message
from hypothesis import given
from hypothesis import strategies as st

from tailrace import serdes
from tailrace.cli.records.halves import as_json_text
from tailrace.cli.records.text import TopicText, as_line
from tailrace.errors import SerdeError
from tailrace.serdes import SerdeContext
from tailrace.serdes.codec import Codec
from tailrace.serdes.registry.client import registry_for
from tests.harness.kafka import unique
from tests.harness.strategies import examples


@dataclass
class Sku:
    shop: str
    item: int = 0


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": each, "type": kind} for each, kind in fields.items()]}


MONEY = logical("bytes", "decimal", precision=30, scale=18)
PAYMENT = record(
    "Payment",
    amount=MONEY,
    fees={"type": "map", "values": {"type": "array", "items": ["null", MONEY]}},
    at=["null", logical("long", "timestamp-micros")],
    local=logical("long", "local-timestamp-millis"),
    day=logical("int", "date"),
    time=logical("int", "time-millis"),
    id=logical("string", "uuid"),
    text="bytes",
    binary={"type": "fixed", "name": "Two", "size": 2},
    again=["null", "Two"],
    ratio="double",
)
PAID = {
    "amount": Decimal("1.234567890123456789"),
    "fees": {"card": [None, Decimal("0.500000000000000000")]},
    "at": datetime(2026, 1, 2, 3, 4, 5, 678901, UTC),
    "local": datetime(2026, 1, 2, 3, 4, 5),
    "day": date(2026, 1, 2),
    "time": time(3, 4, 5),
    "id": UUID(int=7),
    "text": b"abcd",
    "binary": b"\xff\0",
    "again": b"ab",
    "ratio": float("inf"),
}
KINDS = {name: (type(value), ...) for name, value in PAID.items()} | {"ratio": (object, ...)}
Payment = dataclass(type("Payment", (), {"__annotations__": {name: type(value) for name, value in PAID.items()}}))
PaymentModel = pydantic.create_model("PaymentModel", **KINDS)

SERDES = [serdes.Bytes, serdes.String, serdes.Long, serdes.Double, serdes.UUID, serdes.json(), serdes.json(Sku)]
SERDES += [serdes.connect_json(Sku)]
SPELLINGS = [
    *(b'{"shop":"north","item":7}', b'{ "shop": "n\\u00f8rth",\n "item": 7, "more": 1.10 }', b' {"shop":"a"}\n'),
    *(b'{"amount":1.234567890123456789}', b"1E400", b"-0", b"7", b'"text"', b"null", b'{"base64":"AA=="}'),
    *(b'\xef\xbb\xbf{"shop":"a"}', '{"shop":"\x9b\u2028"}'.encode(), b'{"shop":"\\ud83d"}', b'{"a":1,"a":2}', b""),
    *(b'{"schema":null,"payload":{"shop":"north"}}', b"\x7f\xf8\0\0\0\0\0\1", str(UUID(int=171)).upper().encode()),
]


def topic(serde, name="t", registry=None):
    return TopicText(*(Codec(serde, SerdeContext(name, is_key, registry or {}), "of t") for is_key in (True, False)))


def printed(text, key, value):
    line, _ = text.as_copy(Message("t", 0, 0, key, value, timestamp=(1, 1_500_000_000)))
    assert line.isprintable()
    return line


@pytest.fixture
def registry():
    return {"schema.registry.url": f"mock://{unique()}"}


@pytest.mark.parametrize("serde", SERDES, ids=repr)
def test_every_spelling_is_copied_with_the_same_serde_or_with_none(serde):
    for data in SPELLINGS:
        line = printed(topic(serde), data, data)

        for target in (serde, serdes.Bytes):
            assert topic(target).parse_record(line) == (data, data, 1_500_000_000, []), line


@examples(100)
@given(st.sampled_from(SERDES), st.binary(max_size=9) | st.text('{}[]":,.e0179- a\n', max_size=9).map(str.encode))
def test_any_bytes_are_copied(serde, data):
    line = printed(topic(serde), data, data)

    assert topic(serde).parse_record(line)[:2] == topic(serdes.Bytes).parse_record(line)[:2] == (data, data)


def test_what_was_printed_with_no_serde_is_checked_by_the_apps_and_sent_as_it_was():
    data = b'{"shop": "north", "item": 7}'

    for serde in (serdes.json(), serdes.json(Sku)):
        assert topic(serde).parse_record(printed(topic(serdes.Bytes), data, data))[:2] == (data, data)
    with pytest.raises(SerdeError, match="does not fit Sku"):
        topic(serdes.json(Sku)).parse_record(printed(topic(serdes.Bytes), data, b"{}"))


def test_ordinary_json_is_printed_as_it_is_and_no_number_is_rounded_for_the_eye():
    text, value = topic(serdes.json()), b'{"amount":1.234567890123456789}'

    assert printed(text, b'{"id":7}', value).endswith(
        f'"key": {{"id":7}}, "value": {value.decode()}, "timestamp": 1500000000, "headers": []}}'
    )
    assert as_line(text.show(Message("t", 0, 0, None, value))) == '{"amount": 1.234567890123456789}'


def test_an_edit_wins_over_the_original_bytes_and_a_change_of_spacing_is_no_edit():
    text, data = topic(serdes.json(Sku)), b'{"shop":"north",\n"item":7,"price":1.50}'
    line = json.loads(printed(text, data, data))
    line["value"]["item"] = 8

    key, value, *_ = text.parse_record(json.dumps(line, sort_keys=True))

    assert (key, json.loads(value)) == (data, {"shop": "north", "item": 8, "price": 1.5})


def test_another_serde_converts():
    line = printed(topic(serdes.Long), (7).to_bytes(8), (7).to_bytes(8))

    assert topic(serdes.Integer).parse_record(line)[:2] == ((7).to_bytes(4), (7).to_bytes(4))


@pytest.mark.parametrize("serde", [serdes.avro(), *(serdes.avro(PAYMENT, k) for k in (None, Payment, PaymentModel))])
def test_avro_is_read_in_the_form_in_which_it_is_printed(registry, serde):
    data = topic(serdes.avro(PAYMENT), registry=registry).value.encode(PAID)
    text = topic(serde, registry=registry)
    shown = as_json_text(text.show(Message("t", 0, 0, None, data))["value"])

    assert text.parse_value(shown).value == data
    assert text.parse_record(f'{{"key": null, "value": {shown}}}').value == data
    assert text.parse_value(shown.replace('"1.234567890123456789"', "1.234567890123456789")).value == data
    with pytest.raises(SerdeError, match=r"field at is not a timestamp-micros.*timezone"):
        text.parse_value(shown.replace("678901Z", "678901"))


def test_avro_is_copied_with_the_fields_that_the_app_ignores_and_consume_registers_nothing(registry):
    data = topic(serdes.avro(record("Row", id="long", more="long")), registry=registry).value.encode(
        {"id": 1, "more": 2}
    )
    narrow = serdes.avro(record("Row", id="long"))

    line = printed(topic(narrow, registry=registry), None, data)

    assert registry_for(registry).get_versions("t-value") == [1]
    assert topic(narrow, "copy", registry).parse_record(line).value == data
    elsewhere = topic(narrow, "copy", {"schema.registry.url": f"mock://{unique()}"})
    assert elsewhere.value.decode(elsewhere.parse_record(line).value) == {"id": 1}


@dataclass
class Opened:
    account: int


@dataclass
class Closed:
    account: int


@pytest.mark.parametrize("kind", [None, Opened | Closed])
def test_the_branch_of_a_union_is_printed_stored_and_read_back(registry, kind):
    schema = [record("Opened", account="long"), record("Closed", account="long")]
    text = topic(serdes.avro(schema, kind), registry=registry)
    closed = text.value.decode(data := text.value.encode({"-type": "Closed", "account": 1}))
    stored = Codec(serdes.avro(None, kind), SerdeContext("store", False, registry, internal=True), "here")

    assert text.parse_value(as_line(text.show(Message("t", 0, 0, None, data)))).value == data
    assert stored.decode(stored.encode(closed)) == closed


def test_json_with_a_schema_keeps_its_digits_into_another_registry(registry):
    text, value = topic(serdes.json_schema({"title": "T"}), registry=registry), '{"amount":1.234567890123456789}'
    elsewhere = topic(serdes.json_schema({"title": "T"}), registry={"schema.registry.url": f"mock://{unique()}"})

    line = printed(text, None, text.parse_value(value).value)

    assert elsewhere.parse_record(line).value[5:] == b'{"amount": 1.234567890123456789}'
