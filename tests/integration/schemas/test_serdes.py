import base64
import io
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pydantic
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tailrace.errors import SerdeError, UnavailableError
from tailrace.serdes import SerdeContext
from tailrace.serdes.codec import Codec
from tailrace.serdes.plain import to_plain
from tailrace.serdes.readable import parse_text
from tailrace.serdes.registry import avro, json_schema, patience, protobuf
from tests.harness.kafka import unique
from tests.harness.shapes import protobuf_messages
from tests.harness.waiting import wait_until

ORDER = {"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}]}
ORDER_2 = {**ORDER, "fields": [*ORDER["fields"], {"name": "currency", "type": "string", "default": "EUR"}]}
ORDER_JSON = {"title": "Order", "type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}


@dataclass
class Order:
    cents: int
    currency: str = "EUR"


def message_class(*fields):
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", package="shop", syntax="proto3")
    message = file.message_type.add(name="Order")
    for number, name in enumerate(fields, start=1):
        message.field.add(name=name, number=number, type="TYPE_INT32", label="LABEL_OPTIONAL")
    return message_factory.GetMessageClass(descriptor_pool.DescriptorPool().Add(file).message_types_by_name["Order"])


@pytest.fixture
def topic():
    return unique("orders")


@pytest.fixture
def codec(registry, topic):
    def bind(serde, is_key=False, **properties):
        return Codec(serde, SerdeContext(topic, is_key, {"schema.registry.url": registry.url, **properties}), "here")

    return bind


@pytest.fixture
def client(real_registry):
    return SchemaRegistryClient({"url": real_registry.url})


def test_avro_is_a_zero_byte_the_registered_id_and_the_payload(codec, client, topic):
    data = codec(avro(ORDER)).encode({"cents": 5})

    assert data[:5] == b"\0" + client.get_latest_version(f"{topic}-value").schema_id.to_bytes(4)
    assert fastavro.schemaless_reader(io.BytesIO(data[5:]), ORDER) == {"cents": 5}


def test_a_key_has_its_own_subject(codec, client, topic):
    codec(avro({"type": "string"}), is_key=True).encode("ada")

    assert [subject for subject in client.get_subjects() if subject.startswith(topic)] == [f"{topic}-key"]


def test_avro_evolves_in_both_directions(codec):
    old, new = codec(avro(ORDER)), codec(avro(ORDER_2, Order))

    assert new.decode(old.encode({"cents": 5})) == Order(5, "EUR")
    assert old.decode(new.encode(Order(7, "SEK"))) == {"cents": 7}


def test_without_a_schema_avro_reads_as_written_and_writes_the_latest(codec):
    written = codec(avro(ORDER_2)).encode({"cents": 5, "currency": "SEK"})

    assert codec(avro()).decode(written) == {"cents": 5, "currency": "SEK"}
    assert codec(avro()).encode({"cents": 5, "currency": "SEK"}) == written


def test_logical_types_come_back_equal_in_a_pydantic_model(codec):
    class Payment(pydantic.BaseModel):
        at: datetime
        amount: Decimal

    fields = [
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    ]
    payment = Payment(at=datetime(2026, 1, 2, tzinfo=UTC), amount=Decimal("1.50"))

    assert (
        codec(avro({"type": "record", "name": "Payment", "fields": fields}, Payment)).round_trip(payment)[1] == payment
    )


def test_json_schema_evolves(codec):
    wider = {**ORDER_JSON, "properties": {**ORDER_JSON["properties"], "currency": {"type": "string"}}}
    old, new = codec(json_schema(ORDER_JSON)), codec(json_schema(wider, Order))

    assert old.encode({"cents": 5})[5:] == b'{"cents":5}'
    assert new.decode(old.encode({"cents": 5})) == Order(5, "EUR")
    assert old.decode(new.encode(Order(7, "SEK"))) == {"cents": 7, "currency": "SEK"}


def test_protobuf_evolves(codec, client, topic):
    first, second = message_class("cents"), message_class("cents", "tax")
    old, new = codec(protobuf(first)), codec(protobuf(second))

    assert new.decode(old.encode(first(cents=5))) == second(cents=5, tax=0)
    assert old.decode(new.encode(second(cents=7, tax=1))).cents == 7
    assert len(client.get_versions(f"{topic}-value")) == 2


@pytest.mark.parametrize("as_text", [False, True], ids=["registered by us", "registered as Java does"])
def test_a_protobuf_record_is_read_only_as_its_own_message(codec, client, topic, as_text):
    refunded, paid = protobuf_messages("Refunded", "Paid")
    sent = [refunded(cents=200), paid(cents=500)]
    if as_text:
        text = (
            'syntax = "proto3"; package shop; message Refunded { int64 cents = 1; } message Paid { int64 cents = 1; }'
        )
        frame = b"\0" + client.register_schema(f"{topic}-value", Schema(text, "PROTOBUF")).to_bytes(4)
        records = [frame + place + each.SerializeToString() for place, each in zip([b"\0", b"\2\2"], sent, strict=True)]
    else:
        records = list(map(codec(protobuf(refunded, paid)).encode, sent))

    assert list(map(codec(protobuf(paid, refunded)).decode, records)) == sent
    with pytest.raises(SerdeError, match=r"it is a shop\.Refunded, and not a shop\.Paid"):
        codec(protobuf(paid)).decode(records[0])


@pytest.mark.parametrize("serde", [avro(ORDER), json_schema(ORDER_JSON), protobuf(message_class("cents"))])
def test_typed_text_comes_back(codec, serde):
    bound = codec(serde)

    assert to_plain(bound.decode(bound.encode(parse_text(bound.serde, '{"cents": 5}')))) == {"cents": 5}


@pytest.mark.parametrize(
    ("serde", "value", "complaint"),
    [
        (avro(ORDER), {"cents": "five"}, "avro schema"),
        (avro(ORDER), {"cents": 5, "cnets": 6}, "cnets"),
        (json_schema(ORDER_JSON), {}, "cents"),
        (protobuf(message_class("cents")), {"cents": 5}, "protobuf schema"),
    ],
)
def test_a_value_that_does_not_fit_is_a_bad_record(codec, serde, value, complaint):
    with pytest.raises(SerdeError, match=complaint):
        codec(serde).encode(value)


@pytest.mark.parametrize("serde", [avro(ORDER), json_schema(ORDER_JSON)])
@pytest.mark.parametrize(
    ("data", "complaint"),
    [(b"", "zero byte"), (b'{"cents": 5}', "plain JSON"), (b"\0\0\0\0\0\x0a", "does not have")],
)
def test_bytes_that_name_no_schema_are_a_bad_record(codec, serde, data, complaint):
    with pytest.raises(SerdeError, match=complaint):
        codec(serde).decode(data)


@pytest.mark.parametrize("serde", [avro(ORDER), json_schema(ORDER_JSON)])
@pytest.mark.parametrize(
    "fault", ["hang up", (503, b"busy"), (429, b""), (404, b"<html>"), (200, b"<html>"), (403, b'{"error_code": 403}')]
)
def test_an_outage_is_no_bad_record_and_passes(codec, registry, real_registry, serde, fault):
    data = codec(serde, **{"schema.registry.url": real_registry.url}).encode({"cents": 5})
    bound = codec(serde)

    registry.fault = fault
    with pytest.raises(UnavailableError, match=registry.url):
        bound.decode(data)
    with pytest.raises(UnavailableError, match=registry.url):
        bound.encode({"cents": 5})

    registry.fault = None
    assert bound.decode(data) == {"cents": 5}
    assert bound.encode({"cents": 5}) == data

    registry.fault = fault
    assert bound.decode(bound.encode({"cents": 6})) == {"cents": 6}, "known schemas need no registry"


def test_a_schema_that_one_node_denies_is_awaited_and_only_a_lasting_denial_blames_the_record(
    codec, registry, real_registry, monkeypatch
):
    data = codec(avro(ORDER), **{"schema.registry.url": real_registry.url}).encode({"cents": 5})
    bound, unknown = codec(avro()), b"\0\x7f\0\0\0\x0a"

    registry.fault = (404, b'{"error_code": 40403, "message": "Schema not found"}')
    with pytest.raises(UnavailableError, match="may have just stored it"):
        bound.decode(data)
    registry.fault = None
    assert bound.decode(data) == {"cents": 5}

    with pytest.raises(UnavailableError, match="does not have"):
        bound.decode(unknown)
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 0)
    with pytest.raises(SerdeError, match="does not have"):
        bound.decode(unknown)


def test_a_registry_that_hangs_is_waited_for_only_once(codec, registry, real_registry):
    known, other = (
        codec(avro(schema), **{"schema.registry.url": real_registry.url}).encode({"cents": 5})
        for schema in (ORDER, ORDER_2)
    )
    bound = codec(avro())
    bound.decode(known)

    registry.fault = "hang"
    for _ in range(20):
        with pytest.raises(UnavailableError, match="Timeout"):
            bound.decode(other)
    assert registry.refused <= 3, "the first try, and those of the thread that goes on asking"
    assert bound.decode(known) == {"cents": 5}

    registry.fault = None
    registry.revived.set()
    assert wait_until(lambda: bound.decode(other), ignoring=(UnavailableError,)) == {"cents": 5, "currency": "EUR"}


def test_without_a_schema_an_output_follows_its_subject_to_a_new_version(codec, real_registry):
    direct, bound = {"schema.registry.url": real_registry.url}, codec(avro())
    assert codec(avro(ORDER), **direct).encode({"cents": 5}) == bound.encode({"cents": 5})
    with pytest.raises(SerdeError, match="currency"):
        bound.encode({"cents": 5, "currency": "SEK"})

    wider = codec(avro(ORDER_2), **direct).encode({"cents": 5, "currency": "SEK"})

    assert bound.encode({"cents": 5, "currency": "SEK"}) == wider


def test_a_refused_schema_blames_no_record(codec, client, topic):
    codec(avro(ORDER)).encode({"cents": 5})
    client.set_compatibility(f"{topic}-value", "BACKWARD")
    incompatible = {**ORDER, "fields": [{"name": "owner", "type": "string"}]}

    with pytest.raises(UnavailableError, match=f"409 for subject {topic}-value. Make the schema compatible"):
        codec(avro(incompatible)).encode({"owner": "ada"})
    with pytest.raises(UnavailableError, match=r"auto\.register\.schemas is off"):
        codec(avro(ORDER_2, config={"auto.register.schemas": False})).encode({"cents": 5})


def test_a_rotated_password_is_picked_up(codec, registry, tmp_path):
    files = {f"tailrace.schema.registry.{name}.file": str(tmp_path / name) for name in ("username", "password")}
    (tmp_path / "username").write_text("app")
    (tmp_path / "password").write_text("stale")
    registry.authorization = "Basic " + base64.b64encode(b"app:fresh").decode()
    bound = codec(avro(ORDER), **files)
    with pytest.raises(UnavailableError, match="credentials"):
        bound.encode({"cents": 5})

    (tmp_path / "password").write_text("fresh")
    with pytest.raises(UnavailableError):
        bound.encode({"cents": 5})
    assert bound.decode(bound.encode({"cents": 5})) == {"cents": 5}


def test_unknown_protobuf_fields_tell_of_a_rename_only_if_this_schema_has_not_written_them(codec):
    old, new = message_class("cents", "tip"), message_class("cents")
    data = codec(protobuf(old)).encode(old(cents=5, tip=1))

    assert codec(protobuf(old)).serde.as_written(data) == []
    assert codec(protobuf(new)).serde.as_written(data) == [{"1": 5, "#2": None}]
