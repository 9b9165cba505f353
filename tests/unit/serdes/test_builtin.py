import codecs
import datetime
import math
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from decimal import Decimal

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import SerdeError, SessionWindows, TimeWindows, Windowed, serdes
from tailrace.partitioner import partition_of
from tailrace.serdes import SerdeContext
from tailrace.serdes.codec import Codec
from tests.harness.driving import ms
from tests.harness.strategies import examples

seeded = examples(60)


def codec(serde, *, is_key=False):
    return Codec(serde, SerdeContext("t", is_key), "here")


@pytest.mark.parametrize(
    ("serde", "value", "java"),
    [
        (serdes.String, "é", "c3a9"),
        (serdes.Bytes, b"\x00\xff", "00ff"),
        (serdes.Short, -2, "fffe"),
        (serdes.Integer, 258, "00000102"),
        (serdes.Long, -1, "ffffffffffffffff"),
        (serdes.Float, 1.5, "3fc00000"),
        (serdes.Double, 1.5, "3ff8000000000000"),
        (serdes.Boolean, True, "01"),
        (serdes.UUID, uuid.UUID(int=0), b"00000000-0000-0000-0000-000000000000".hex()),
        (serdes.windowed(str, TimeWindows(ms(10))), Windowed("a", 20, 30), "610000000000000014"),
        (serdes.windowed(str, SessionWindows(ms(5))), Windowed("a", 1, 2), "61" + "00" * 7 + "02" + "00" * 7 + "01"),
    ],
)
def test_the_bytes_are_javas(serde, value, java):
    assert serde.serialize(value).hex() == java
    assert serde.deserialize(bytes.fromhex(java)) == value


@seeded
@given(st.binary(max_size=20))
def test_any_bytes_are_read_or_refused_with_a_serde_error(data):
    fixed = [serdes.String, serdes.Short, serdes.Long, serdes.Boolean, serdes.windowed(str, TimeWindows(ms(10)))]
    for serde in fixed:
        try:
            value = serde.deserialize(data)
        except SerdeError:
            continue
        assert serde.serialize(value) == data


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(_JSON)
def test_plain_json_comes_back_equal(value):
    assert serdes.json().deserialize(serdes.json().serialize(value)) == value


@pytest.mark.parametrize(
    ("serde", "value"), [(serdes.Short, 2**15), (serdes.Long, 1.5), (serdes.String, 5), (serdes.Bytes, "x")]
)
def test_a_value_that_does_not_fit_is_refused(serde, value):
    with pytest.raises(SerdeError):
        serde.serialize(value)


@dataclass
class Price:
    amount: Decimal
    at: datetime.date | None = None


class Tick(msgspec.Struct):
    tags: set[str]


class Model(pydantic.BaseModel):
    name: str = pydantic.Field(alias="Name")


@pytest.mark.parametrize(
    "value",
    [Price(Decimal("0.10"), datetime.date(2026, 1, 1)), Tick({"a"}), Model(Name="x"), Counter("aab"), deque([1])],
)
def test_a_type_is_json_checked_against_it(value):
    assert codec(serdes.json(type(value))).round_trip(value)[1] == value


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Counter[int], Counter([1, 1, 2])),
        (deque[Price], deque([Price(Decimal(1))])),
        (OrderedDict[int, set[str]], OrderedDict({2: {"a"}, 1: set()})),
        (defaultdict[str, list[int]], defaultdict(list, a=[1])),
    ],
)
def test_a_collections_type_holds_for_what_is_in_it(kind, value):
    copy = codec(serdes.json(kind)).round_trip(value)[1]

    assert repr(copy) == repr(value)


def test_a_nested_defaultdict_has_defaults_all_the_way():
    total = serdes.json(defaultdict[str, defaultdict[str, int]]).deserialize(b'{"a": {"x": 1}}')

    assert (total["a"]["x"], total["a"]["y"], total["b"]["x"]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("kind", "data", "cause"),
    [(Counter, b'"aab"', "expected an object"), (deque, b"{}", "expected an array"), (defaultdict, b"{}", "str, int")],
)
def test_a_collection_is_not_made_of_just_anything(kind, data, cause):
    with pytest.raises(SerdeError, match=cause):
        serdes.json(kind).deserialize(data)


def test_json_keys_are_canonical():
    keys = codec(serdes.json(), is_key=True)

    assert keys.encode({"b": 1, "a": [1, 2]}) == keys.encode({"a": [1, 2], "b": 1}) == b'{"a":[1,2],"b":1}'


def test_none_bypasses_every_serde_and_empty_is_not_none():
    assert codec(serdes.json()).encode(None) is None
    assert codec(serdes.Long).decode(None) is None
    assert codec(serdes.String).decode(b"") == ""


def test_a_byte_order_mark_and_huge_integers_are_read():
    assert serdes.json().deserialize(codecs.BOM_UTF8 + b'{"n": %d}' % 10**30) == {"n": 10**30}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty value"),
        (b'{"x": NaN}', "NaN"),
        (b'"\xff"', "UTF-8"),
        ('{"x": 1}'.encode("utf-16"), "UTF-16"),
        ('{"x": 1}'.encode("utf-16-le"), "UTF-16"),
        (b'\x00\x00\x00\x00\x07{"x": 1}', "Schema Registry"),
        (b"[" * 100_000, "nested too deeply"),
        (b"plain words", "value=str"),
        (b"9" * 10_000, "out of range"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_odd_json_names_its_cause(data, cause):
    with pytest.raises(SerdeError, match=cause):
        serdes.json().deserialize(data)


def test_a_wrong_field_is_named():
    with pytest.raises(SerdeError, match=r"Price.*amount"):
        serdes.json(Price).deserialize(b'{"amount": []}')


@pytest.mark.parametrize("value", [math.nan, {"x": [None, -math.inf]}, {"big": 10**30, "x": math.nan}])
def test_nan_is_not_silently_written_as_null(value):
    with pytest.raises(SerdeError, match="NaN"):
        serdes.json().serialize(value)


@pytest.mark.parametrize(("serde", "value"), [(serdes.json(), (1, 2)), (serdes.json(), {1: 2}), (serdes.Float, 0.1)])
def test_a_value_that_would_change_in_a_store_is_refused(serde, value):
    with pytest.raises(SerdeError, match="would not come back equal"):
        codec(serde).round_trip(value)


def test_an_object_with_no_equality_is_judged_by_its_bytes():
    class Sketch:
        def __init__(self, data):
            self.data = data

    class SketchSerde:
        def serialize(self, obj):
            return obj.data

        def deserialize(self, data):
            return Sketch(data)

    assert codec(SketchSerde()).round_trip(Sketch(b"x"))[0] == b"x"


def test_keys_go_to_javas_partitions():
    assert [partition_of(key, 4) for key in (b"a", b"b", b"c", b"d")] == [0, 0, 2, 1]
