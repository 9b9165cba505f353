"""A Protobuf record is read only as the message that it was written as."""

import pytest

from tailrace import StreamsBuilder, serdes
from tailrace.errors import SerdeError, TopologyError
from tailrace.serdes.codec import Codec
from tailrace.serdes.readable import from_plain
from tailrace.serdes.registry.protobuf_names import message_names
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tailrace.topology.differences import differences
from tests.harness.shapes import protobuf_messages

Paid, Refunded = protobuf_messages("Paid", "Refunded")
(Settled,) = protobuf_messages("Settled")
(Disputed,) = protobuf_messages("Disputed")


@pytest.fixture
def registry(request):
    return {"schema.registry.url": f"mock://messages-{abs(hash(request.node.nodeid))}"}


def codec(registry, *messages, internal=False, **options):
    context = serdes.SerdeContext("in", False, registry, internal=internal)
    return Codec(serdes.protobuf(*messages, **options), context, "of topic in")


@pytest.mark.parametrize(("wanted", "other"), [(Paid, Refunded), (Refunded, Paid), (Settled, Disputed)])
def test_another_message_is_a_bad_record(registry, wanted, other):
    builder = StreamsBuilder(on_error="skip")
    payments = builder.stream("in", value=serdes.protobuf(wanted)).group_by_key()
    payments.aggregate(int, lambda _key, payment, total: total + payment.cents, name="total")

    with TopologyTestDriver(builder.build(), config=registry) as driver:
        driver.input("in").pipe("a", codec(registry, wanted).encode(wanted(cents=500)))
        driver.input("in").pipe("a", unwanted := codec(registry, other).encode(other(cents=200)))
        assert (driver.store("total").get("a"), driver.dropped) == (500, {"skipped": 1})
    with pytest.raises(SerdeError, match=f"it is a shop.{other.__name__}, and not a shop.{wanted.__name__}"):
        codec(registry, wanted).decode(unwanted)


def test_several_messages_keep_their_types_in_a_store(registry):
    builder = StreamsBuilder()
    builder.table("in", value=serdes.protobuf(Paid, Refunded, Settled), name="rows").to_stream().to("out")
    sent = [Paid(cents=1), Refunded(cents=1), Settled(cents=1), Refunded()]

    with TopologyTestDriver(builder.build(), config=registry) as driver:
        for key, message in enumerate(sent):
            driver.input("in").pipe(str(key), message)
        driver.restart()
        assert [driver.store("rows").get(str(key)) for key in range(len(sent))] == sent
        assert [record.value for record in driver.output("out").read()] == sent


def test_a_renamed_message_needs_an_alias_on_an_input_and_none_in_a_store(registry):
    data = codec(registry, Paid).encode(Paid(cents=5))

    assert codec(registry, Settled, aliases={"shop.Paid": Settled}).decode(data) == Settled(cents=5)
    assert codec(registry, Settled, internal=True).decode(data) == Settled(cents=5)
    with pytest.raises(TopologyError, match="alias"):
        serdes.protobuf(Paid, Refunded, aliases={"shop.Paid": Refunded})


def test_an_upgrade_may_add_a_stored_message_and_may_not_drop_one():
    def loses_state(old, new):
        builders = StreamsBuilder(), StreamsBuilder()
        for builder, messages in zip(builders, (old, new), strict=True):
            builder.stream("in", value=serdes.protobuf(*messages)).group_by_key().reduce(max, name="rows")
        return any(each.loses_state for each in differences(*(Blueprint(b.build(), "app").lock() for b in builders)))

    assert not loses_state([Paid], [Settled])
    assert not loses_state([Paid], [Refunded, Paid])
    assert loses_state([Paid, Refunded], [Paid])
    assert loses_state([Paid], [Settled, Refunded])


def test_json_for_one_of_several_messages_names_it(registry):
    serde = codec(registry, Paid, Refunded).serde

    assert from_plain(serde, {"@type": "shop.Refunded", "cents": 2}) == Refunded(cents=2)
    with pytest.raises(SerdeError, match="@type"):
        from_plain(serde, {"cents": 2})


def test_the_messages_of_a_schema_in_text_are_found_by_their_places():
    text = """
        syntax = "proto3";  // message Commented {
        package shop.v1;
        enum State { NEW = 0; }
        message Paid {
          option (note) = { text: "message Quoted { }" };
          oneof by { string message = 1; }
          /* message Hidden {} */
          message Card {}
          message Cash { message Coin {} }
        }
        message Refunded{}
    """
    names = {(0,): "Paid", (0, 0): "Paid.Card", (0, 1): "Paid.Cash", (0, 1, 0): "Paid.Cash.Coin", (1,): "Refunded"}

    assert message_names(text) == {place: f"shop.v1.{name}" for place, name in names.items()}


def test_one_of_several_messages_is_printed_with_its_type_and_so_can_be_written_again(registry):
    several, sole = codec(registry, Paid, Refunded), codec(registry, Refunded)
    plain = several.serde.read_plain(data := several.encode(Refunded(cents=200)))
    assert plain["@type"] == "shop.Refunded"
    assert several.encode(several.serde.from_plain(plain)) == data
    assert "@type" not in sole.serde.read_plain(data)
