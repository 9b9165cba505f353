"""What stored rows say of new code where the lock cannot: under a lock of 0.1.0, and inside untyped values."""

from itertools import count
from typing import Any

import pytest
from pydantic import AliasChoices, Field

from tailrace import JoinWindows, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows, serdes
from tailrace.serdes.readable import from_plain
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tailrace.topology.differences import differences, unchecked_stores
from tailrace.topology.samples import samples_for
from tests.harness.driving import ms
from tests.harness.shapes import (
    avro_field,
    avro_record,
    dataclass_of,
    model_of,
    protobuf_order,
    struct_of,
    typed_dict_of,
    without_outlines,
)

ROW = {"payment": {"cents": 5}}
REGISTRIES = (f"mock://samples-{number}" for number in count())


def order(make=dataclass_of, **fields):
    return make(payment=make(**{name: (int, default) for name, default in fields.items()}))


def first(one, _other):
    return one


def windowed(windows):
    return lambda rows, _b, value: rows.group_by_key().windowed_by(windows).reduce(first, name="s")


def table(rows, _builder, _value):
    return rows.to_table(name="s")


def regrouped(rows, _builder, value):
    return rows.to_table(name="t").group_by(lambda _k, row: ("all", row), value=value).count(name="s")


STORES = {
    "table": table,
    "versioned": lambda rows, _b, _v: rows.to_table(name="s", versioned=ms(50)),
    "reduce": lambda rows, _b, _v: rows.group_by_key().reduce(first, name="s"),
    "tumbling": windowed(TimeWindows(ms(20))),
    "sliding": windowed(SlidingWindows(ms(20))),
    "sessions": windowed(SessionWindows(ms(20))),
    "join": lambda rows, b, _v: rows.left_join(b.stream("other"), first, window=JoinWindows(ms(20)), name="s"),
    "grace": lambda rows, b, _v: rows.join(b.table("other", versioned=ms(50), name="t"), first, grace=ms(9), name="s"),
    "suppress": lambda rows, _b, _v: rows.to_table(name="t").suppress(ms(20), name="s"),
    "repartition": lambda rows, _b, _v: rows.repartition(name="s"),
    "regrouped": regrouped,
}


def upgrade(old, new, *, step=table, row=ROW, as_key=False, old_lock=without_outlines):
    """The objection to each internal topic, by the locks and then by the rows that the old code wrote."""
    config = {"schema.registry.url": next(REGISTRIES)}

    def topology(kind):
        builder = StreamsBuilder()
        step(builder.stream("in", **({"key": kind, "value": str} if as_key else {"value": kind})), builder, kind)
        return builder.build()

    before, after = (Blueprint(topology(kind), "test", properties=config) for kind in (old, new))
    keys, values = before.codecs("in", prefer="reader")
    given = row if not isinstance(row, dict) else from_plain((keys if as_key else values).serde, row)
    with TopologyTestDriver(topology(old), config=config) as driver:
        driver.input("in").pipe(*((given, "x") if as_key else ("ada", given)), 1)
        written = {name: topic.history for name, topic in driver._worker.cluster.topics.items()}
    locks = old_lock(before.lock()), after.lock()
    found = {each.topic: each.message for each in differences(*locks) if each.loses_state}
    for topic, sample in samples_for(after, *locks).items():
        for message in written.get(topic, ()):
            if message.value() is not None:
                sample.add(message.key(), message.value())
        if (reason := sample.misreading()) is not None:
            found.setdefault(topic, reason)
    return {topic: message for topic, message in found.items() if topic.startswith("test-s-")}


@pytest.mark.slow
@pytest.mark.parametrize("old_lock", [without_outlines, lambda lock: lock], ids=["by-rows", "by-lock"])
@pytest.mark.parametrize("store", STORES)
def test_a_nested_rename_is_found_in_every_kind_of_store(store, old_lock):
    found = upgrade(order(cents=0), order(paid=0), step=STORES[store], old_lock=old_lock)

    assert any("field payment.cents is gone and field payment.paid is new" in each for each in found.values())
    assert upgrade(order(cents=0), order(cents=0), step=STORES[store], old_lock=old_lock) == {}


@pytest.mark.slow
@pytest.mark.parametrize("store", ["table", "tumbling", "sessions", "suppress", "repartition"])
def test_so_is_a_key_that_would_be_written_as_other_bytes(store):
    def objections(new):
        return " ".join(upgrade(order(cents=0), new, step=STORES[store], as_key=True).values())

    assert "in its keys, field payment.cents is gone" in objections(order(paid=0))
    assert "in its keys, field payment.tip is new" in objections(order(struct_of, cents=0, tip=0))
    assert objections(order(cents=0)) == ""


def avro(name, **more):
    payment = avro_record("Payment", avro_field(name, default=0, **more))
    return serdes.avro(avro_record("Order", avro_field("payment", payment)))


def json_schema(*names, kind=None):
    payment = {"type": "object", "properties": {name: {"type": "integer", "default": 0} for name in names}}
    return serdes.json_schema({"title": "Order", "type": "object", "properties": {"payment": payment}}, kind)


def protobuf(*fields):
    return serdes.protobuf(protobuf_order(*fields))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((order(make, cents=0), order(make, paid=0)) for make in (struct_of, model_of, typed_dict_of)),
        (serdes.json(Any), order(paid=0)),
        (dataclass_of(payment=dict), order(paid=0)),
        (avro("cents"), avro("paid")),
        (json_schema("cents"), json_schema("paid")),
        (json_schema("cents", kind=order(cents=0)), json_schema("cents", kind=order(paid=0))),
        (protobuf(("cents", 1, "int64")), protobuf(("paid", 2, "int64"))),
    ],
)
def test_rows_show_a_rename_in_every_format(old, new):
    [found] = upgrade(old, new).values()

    assert "field payment.paid is new" in found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (order(cents=0), order(cents=0, tip=0)),
        (order(cents=0, tip=0), order(cents=0)),
        (order(cents=0), order(model_of, paid=Field(0, validation_alias=AliasChoices("paid", "cents")))),
        (avro("cents"), avro("paid", aliases=["cents"])),
        (protobuf(("cents", 1, "int64")), protobuf(("paid", 1, "int64"), ("tip", 2, "int64"))),
    ],
)
def test_rows_do_not_hold_a_change_that_keeps_them(old, new):
    assert upgrade(old, new) == {}


def test_an_unchanged_program_is_not_held_for_fields_that_came_with_its_input():
    ours, producers = protobuf_order(("tip", 2, "int64")), protobuf_order(("cents", 1, "int64"))
    row = ours.FromString(producers(payment={"cents": 5}).SerializeToString())

    assert upgrade(serdes.protobuf(ours), serdes.protobuf(ours), row=row) == {}
    assert upgrade(json_schema("tip"), json_schema("tip")) == {}


def test_the_keys_of_a_map_are_content_and_are_not_shown():
    old, row = dataclass_of(payment=dict[str, int]), {"payment": {"ada": 5}}

    [found] = upgrade(old, order(paid=0), row=row, old_lock=lambda lock: lock).values()

    assert "field payment.[...] is gone" in found


def test_only_stores_with_fields_that_the_lock_lacks_count_as_unchecked():
    builder = StreamsBuilder()
    for name, value in {"nested": order(cents=0), "flat": dataclass_of(cents=int), "avro": avro("cents")}.items():
        builder.stream(name, value=value).to_table(name=name)
    lock = Blueprint(builder.build(), "test").lock()

    assert unchecked_stores(without_outlines(lock), lock) == ["nested", "avro"]
    assert unchecked_stores(lock, lock) == []
