"""A registry's serde with no schema of its own, in stores and internal topics, whose subjects nobody has registered."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import StreamsBuilder, serdes
from tailrace.errors import SerdeError, UnavailableError
from tailrace.serdes import SerdeContext
from tailrace.serdes.codec import Codec
from tailrace.serdes.registry.client import registry_for
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.kafka import unique
from tests.harness.strategies import examples

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
FIRST = {"type": "record", "name": "Row", "fields": [{"name": "shop", "type": "string"}, {"name": "n", "type": MONEY}]}
SECOND = {**FIRST, "fields": [*FIRST["fields"], {"name": "note", "type": "string", "default": "none"}]}
KEY = {"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]}
FIRST_JSON = {"title": "Row", "type": "object", "properties": {"shop": {"type": "string"}, "n": {"type": "integer"}}}
SECOND_JSON = {**FIRST_JSON, "properties": {**FIRST_JSON["properties"], "note": {"type": "string"}}}

TEXT = st.text(st.characters(codec="utf-8"), max_size=4)
SCALARS = st.one_of(
    *(st.booleans(), st.integers(), st.floats(allow_nan=False), TEXT, st.binary(max_size=4), st.uuids()),
    *(
        st.decimals(allow_nan=False),
        st.dates(),
        st.times().map(lambda each: each.replace(fold=0)),
        st.datetimes(timezones=st.sampled_from([None, UTC])).map(lambda each: each.replace(fold=0)),
        st.datetimes(timezones=st.just(ZoneInfo("Europe/Oslo"))),
    ),
)
RECORDS = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner | st.none(), max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


@dataclass
class Row:
    shop: str
    n: Decimal


@pytest.fixture
def registry():
    return {"schema.registry.url": f"mock://{unique()}"}


def codec(serde, registry, topic="rows", *, is_key=False, internal=False):
    return Codec(serde, SerdeContext(topic, is_key, registry, internal=internal), "here")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "first", "second", "number"),
    [(serdes.avro, FIRST, SECOND, Decimal), (serdes.json_schema, FIRST_JSON, SECOND_JSON, int)],
)
def test_a_table_and_its_regroups_keep_each_row_as_written_through_evolution_and_a_restore(
    registry, make, first, second, number
):
    builder = StreamsBuilder()
    rows = builder.table("rows", value=make(), name="rows")
    rows.group_by(lambda _, row: (row["shop"], row), value=make()).aggregate(
        number, lambda _, row, total: total + row["n"], lambda _, row, total: total - row["n"], name="totals"
    )
    updates = rows.to_stream().filter(lambda _, row: row is not None)
    updates.group_by(lambda _, row: row["shop"]).reduce(lambda old, new: old | new | {"x": 1}, name="merged")
    old = {"shop": "north", "n": number(5)}
    new = {"shop": "south", "n": number(7), "note": "new"}

    with TopologyTestDriver(builder.build(), registry, partitions=3) as driver:
        for key in "abcd":
            driver.input("rows").pipe(key, codec(make(first), registry).encode(old))
        driver.restart()
        for key in "ab":
            driver.input("rows").pipe(key, codec(make(second), registry).encode(new))
        driver.input("rows").pipe("c", None)
        driver.restart()

        assert dict(driver.store("rows").all()) == {"a": new, "b": new, "d": old}
        assert dict(driver.store("totals").all()) == {"north": 5, "south": 14}
        assert dict(driver.store("merged").all()) == {"north": old | {"x": 1}, "south": new | {"x": 1}}
    assert registry_for(registry).get_subjects() == ["rows-value"]


def test_a_key_is_one_row_whichever_schema_wrote_it(registry):
    builder = StreamsBuilder()
    builder.table("rows", key=serdes.avro(), value=serdes.avro(None, Row), name="rows")
    value = codec(serdes.avro(FIRST), registry).encode

    with TopologyTestDriver(builder.build(), registry) as driver:
        for n, schema in enumerate((KEY, KEY | {"connect.name": "Key"})):
            key = codec(serdes.avro(schema), registry, is_key=True).encode({"id": 7})
            driver.input("rows").pipe(key, value({"shop": "north", "n": Decimal(n)}))
            driver.restart()

        assert list(driver.store("rows").all()) == [({"id": 7}, Row("north", Decimal(1)))]


@examples(100)
@given(RECORDS)
def test_whatever_avro_can_give_is_stored_as_it_is(record):
    stored = codec(serdes.avro(), {"schema.registry.url": "mock://empty"}, internal=True)

    assert repr(stored.decode(stored.encode(record))) == repr(record)


def test_equal_keys_have_the_same_bytes(registry):
    encode = codec(serdes.avro(), registry, is_key=True, internal=True).encode
    noon = datetime(2026, 1, 2, 12, tzinfo=UTC)
    long = "1" * 40

    assert encode({"a": Decimal("2.50"), "b": noon}) == encode(
        {"b": noon.astimezone(timezone(timedelta(hours=1))), "a": Decimal("2.5")}
    )
    assert encode(Decimal(f"{long}1")) != encode(Decimal(f"{long}2"))


def test_the_stored_bytes_do_not_change(registry):
    stored = codec(serdes.avro(), registry, internal=True)

    assert stored.encode({"n": Decimal("1.50")}) == b"\xc1\x81\xa1n\xd6\x011.50"
    with pytest.raises(SerdeError, match="damaged"):
        stored.decode(b"\xc1\x81\xa1n\xd6\x631.50")
    with pytest.raises(SerdeError, match="not in Schema Registry's format"):
        codec(serdes.avro(), registry).decode(stored.encode({"n": 1}))


def test_a_later_version_with_a_schema_reads_what_was_stored_without_one(registry):
    row = {"shop": "north", "n": Decimal("1.50")}
    data = codec(serdes.avro(), registry, internal=True).encode(row | {"gone": 1})
    later = codec(serdes.avro(SECOND), registry, internal=True)

    assert later.decode(data) == row | {"note": "none"}
    assert later.serde.as_written(data) == [row | {"gone": 1}]


def test_an_internal_subject_that_exists_is_used_for_keys_and_for_the_rows_that_fit_it(registry):
    row = {"shop": "north", "n": Decimal("1.50")}
    key_bytes = codec(serdes.avro(KEY), registry, is_key=True).encode({"id": 7})
    row_bytes = codec(serdes.avro(FIRST), registry).encode(row)
    values = codec(serdes.avro(), registry, internal=True)

    assert codec(serdes.avro(), registry, is_key=True, internal=True).encode({"id": 7}) == key_bytes
    assert values.encode(row) == row_bytes
    assert values.decode(values.encode(row | {"note": "new"})) == row | {"note": "new"}


def test_an_output_with_no_subject_says_what_it_needs(registry):
    with pytest.raises(UnavailableError, match=r"subject rows-value.*register one, or give the serde a schema"):
        codec(serdes.avro(), registry).encode({"id": 7})


@pytest.mark.parametrize(("schema", "version"), [(None, 2), (FIRST, 1)])
def test_a_release_that_cannot_read_rows_without_an_id_is_kept_away(schema, version):
    builder = StreamsBuilder()
    builder.table("in", value=serdes.avro(schema), name="rows")
    assert Blueprint(builder.build(), "app").lock().plan_version == version
