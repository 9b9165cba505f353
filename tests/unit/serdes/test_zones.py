"""A datetime keeps its zone through stores and repartition topics."""

import io
import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple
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
from tests.harness.driving import FOLDING, values
from tests.harness.shapes import avro_field, avro_record
from tests.harness.strategies import examples

OSLO, LONDON = ZoneInfo("Europe/Oslo"), ZoneInfo("Europe/London")
TWICE = datetime(2026, 10, 25, 2, 30, tzinfo=OSLO)
SKIPPED = datetime(2026, 3, 29, 2, 30, tzinfo=OSLO)
REGISTRY = {"schema.registry.url": "mock://zones"}
INSTANT = {"type": "long", "logicalType": "timestamp-micros"}
SCHEMA = avro_record("Due", avro_field("at", INSTANT))


@dataclass(frozen=True)
class Due:
    at: datetime


class DueStruct(msgspec.Struct, frozen=True):
    at: datetime


class DueModel(pydantic.BaseModel, frozen=True):
    at: datetime


class DueTuple(NamedTuple):
    at: datetime


KINDS = {
    "dataclass": (Due, serdes.json(Due)),
    "struct": (DueStruct, serdes.json(DueStruct)),
    "model": (DueModel, serdes.json(DueModel)),
    "named tuple": (DueTuple, serdes.json(DueTuple)),
    "avro": (Due, serdes.avro(SCHEMA, Due)),
    "json schema": (Due, serdes.json_schema({"title": "Due", "type": "object"}, Due)),
    "json with no schema": (Due, serdes.json_schema(None, Due)),
}


def stored(serde):
    return Codec(serde, serdes.SerdeContext("rows", False, REGISTRY, internal=True), "of store rows")


def behaviour(moment):
    return moment.isoformat(), (moment + timedelta(days=200)).isoformat(), getattr(moment.tzinfo, "key", None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("config", "restarts"), [({}, False), (FOLDING, False), ({}, True)])
def test_a_daily_deadline_keeps_its_hour_when_the_clocks_go_back(kind, config, restarts):
    make, serde = KINDS[kind]
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().aggregate(
        lambda: make(at=TWICE - timedelta(days=2)),
        lambda _key, _value, due: make(at=due.at + timedelta(days=1)),
        value=serde,
        name="due",
    ).to_stream().map_values(lambda due: due.at.isoformat()).to("out")

    with TopologyTestDriver(builder.build(), config=REGISTRY | config) as driver:
        for _ in range(3):
            driver.input("in").pipe("a", 1)
            if restarts:
                driver.restart()
        assert values(driver) == ["2026-10-24T02:30:00+02:00", "2026-10-25T02:30:00+02:00", "2026-10-26T02:30:00+01:00"]


ZONES = st.sampled_from([OSLO, LONDON, ZoneInfo("Australia/Lord_Howe"), UTC, timezone(timedelta(hours=-3))])
MOMENTS = st.datetimes(datetime(1980, 1, 1), datetime(2100, 1, 1), timezones=ZONES) | st.sampled_from(
    [TWICE, TWICE.replace(fold=1), SKIPPED, SKIPPED.replace(fold=1), TWICE.astimezone(UTC)]
)


@pytest.mark.parametrize("kind", KINDS)
@examples(40)
@given(MOMENTS)
def test_a_datetime_behaves_the_same_after_the_store(kind, moment):
    make, serde = KINDS[kind]

    assert behaviour(stored(serde).round_trip(make(at=moment))[1].at) == behaviour(moment)


@dataclass
class Calendar:
    listed: list[datetime]
    by_name: dict[str, datetime | None]
    by_hour: dict[datetime, int]
    pair: tuple[datetime, Due]


@examples(40)
@given(st.lists(MOMENTS, min_size=2, max_size=4), st.dictionaries(st.text("abc"), st.none() | MOMENTS, max_size=3))
def test_each_datetime_of_a_value_keeps_its_own_zone(moments, by_name):
    def every(calendar):
        held = [*calendar.listed, *calendar.by_name.values(), *calendar.by_hour, calendar.pair[0], calendar.pair[1].at]
        return [each and behaviour(each) for each in held]

    calendar = Calendar(moments, by_name, {moments[0]: 1}, (moments[0], Due(moments[1])))

    assert every(stored(serdes.json(Calendar)).round_trip(calendar)[1]) == every(calendar)


def test_a_zone_outlasts_a_repartition_and_a_regrouping_and_is_no_part_of_an_output():
    builder, seen = StreamsBuilder(), []
    due = builder.stream("in").map_values(lambda _value: Due(TWICE), value=Due).repartition().to_table(name="due")
    due.to_stream().to("out")
    due.group_by(lambda _key, value: ("all", value), value=Due).aggregate(
        int, lambda _key, value, count: seen.append(value.at) or count + 1, lambda _key, _value, count: count - 1
    )

    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("a", 1)
        assert [each.value for each in driver.output("out", value=bytes).read()] == [
            b'{"at":"2026-10-25T02:30:00+02:00"}'
        ]
    assert [moment.tzinfo for moment in seen] == [OSLO]


def test_a_reader_that_knows_nothing_of_zones_reads_the_instant():
    as_json, as_avro = (stored(KINDS[kind][1]).encode(Due(TWICE)) for kind in ("dataclass", "avro"))

    assert json.loads(as_json) == msgspec.json.decode(as_json) == {"at": "2026-10-25T02:30:00+02:00"}
    assert fastavro.schemaless_reader(io.BytesIO(as_avro[5:]), SCHEMA) == {"at": TWICE.astimezone(UTC)}


def test_a_row_with_no_zone_to_keep_has_the_bytes_that_it_always_had():
    rows, data = stored(serdes.json(Due)), b'{"at":"2026-10-25T02:30:00+02:00"}'

    assert rows.decode(data).at.utcoffset() == timedelta(hours=2)
    assert rows.encode(rows.decode(data)) == data


def test_text_that_looks_like_a_note_is_not_taken_for_one():
    note = stored(serdes.json(Due)).encode(Due(TWICE)).partition(b"}")[2].decode()
    rows = stored(serdes.avro(avro_record("Noted", avro_field("at", INSTANT), avro_field("text", "string"))))

    _, copy = rows.round_trip({"at": TWICE.astimezone(UTC), "text": note})

    assert (copy["at"].tzinfo, copy["text"]) == (UTC, note)
