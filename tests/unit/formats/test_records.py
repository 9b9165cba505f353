"""The bytes in topics. Each format comes back equal, and damaged bytes are refused or read as a whole value."""

import base64
import struct
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import SerdeError, SessionWindows, StreamsBuilder, TimeWindows, Windowed, serdes
from tailrace.partitioner import partition_of
from tailrace.processors.counting_ahead import WEIGHT, take_weight
from tailrace.serdes import SerdeContext
from tailrace.serdes.changes import Change, ChangeSerde
from tailrace.serdes.plain import to_plain
from tailrace.serdes.readable import from_plain
from tailrace.serdes.subscriptions import Answer, AnswerSerde, Instruction, Subscription, SubscriptionSerde
from tailrace.state.offset_metadata import decode_metadata, encode_metadata
from tailrace.testing import TopologyTestDriver
from tailrace.times import UNKNOWN, duration_ms, instant_ms
from tests.harness.driving import ms
from tests.harness.strategies import BYTES, LONGS, PARTITIONS, TIMES, damaged, examples

few = examples(20)
_HASHES = st.none() | st.binary(min_size=16, max_size=16)
_SIZED = BYTES | st.sampled_from([63, 64, 8191, 8192]).map(bytes)  # where a size takes another byte

PUBLIC = {
    "String": (serdes.String, st.text()),
    "Bytes": (serdes.Bytes, BYTES),
    "Short": (serdes.Short, st.integers(-(2**15), 2**15 - 1)),
    "Integer": (serdes.Integer, st.integers(-(2**31), 2**31 - 1)),
    "Long": (serdes.Long, LONGS),
    "Float": (serdes.Float, st.floats(width=32, allow_nan=False)),
    "Double": (serdes.Double, st.floats(allow_nan=False)),
    "Boolean": (serdes.Boolean, st.booleans()),
    "UUID": (serdes.UUID, st.uuids()),
    "windows": (
        serdes.windowed(bytes, TimeWindows(ms(10))),
        st.builds(lambda key, start: Windowed(key, start, start + 10), BYTES, TIMES),
    ),
    "sessions": (serdes.windowed(str, SessionWindows(ms(10))), st.builds(Windowed, st.text(), TIMES, TIMES)),
}
INTERNAL = {
    "changes": (
        ChangeSerde(serdes.Bytes),
        st.builds(Change, st.none() | _SIZED, st.none() | BYTES).filter(lambda change: change != (None, None)),
    ),
    "subscriptions": (
        SubscriptionSerde(),
        st.builds(Subscription, st.sampled_from(Instruction), _HASHES, BYTES, st.none() | PARTITIONS),
    ),
    "answers": (AnswerSerde(), st.builds(Answer, _HASHES, st.none() | BYTES, st.none())),
}
FORMATS = PUBLIC | INTERNAL


@pytest.mark.parametrize("name", FORMATS)
@few
@given(data=st.data())
def test_it_comes_back_equal_and_so_does_what_is_read_from_damaged_bytes(name, data):
    serde, objects = FORMATS[name]
    original = data.draw(objects)
    written = serde.serialize(original)

    assert serde.deserialize(written) == original
    if name in PUBLIC:
        assert from_plain(serde, to_plain(original)) == original
    with suppress(SerdeError):
        read = serde.deserialize(data.draw(damaged(st.just(written))))
        assert repr(serde.deserialize(serde.serialize(read))) == repr(read)


@pytest.mark.parametrize("name", INTERNAL)
@few
@given(data=st.data())
def test_bytes_that_end_early_never_give_part_of_a_field(name, data):
    serde, objects = INTERNAL[name]
    written = serde.serialize(data.draw(objects))

    for length in range(min(len(written), 40)):
        cut = written[:length] + (written[-1:] if name == "changes" else b"")
        with suppress(SerdeError):
            read = serde.deserialize(cut)
            assert serde.serialize(read) == cut
            assert name == "changes" or read.fingerprint is None or len(read.fingerprint) == 16


_FIELDS = {"type": "record", "name": "Row", "fields": [{"name": "text", "type": "string"}]}
_REGISTRY = {"schema.registry.url": "mock://formats"}


@pytest.fixture(scope="module", params=["avro", "json_schema"])
def framed(request):
    schema = _FIELDS if request.param == "avro" else {"title": "Row", "type": "object"}
    return getattr(serdes, request.param)(schema).bind(SerdeContext(request.param, False, _REGISTRY))


@few
@given(text=st.text(max_size=8), data=st.data())
def test_a_registry_frame_comes_back_equal_and_a_damaged_one_blames_its_record(framed, text, data):
    written = framed.serialize({"text": text})

    assert framed.deserialize(written) == {"text": text}
    for length in range(len(written)):
        with pytest.raises(SerdeError):
            framed.deserialize(written[:length])
    with suppress(SerdeError):
        assert isinstance(framed.deserialize(written[:5] + data.draw(damaged(st.just(written[5:])))), dict)
    with pytest.raises(SerdeError, match="Schema Registry"):
        serdes.json().deserialize(written)


@given(damaged(st.just(b'{"a": [1.5, null, "\xc3\xa9"]}')))
def test_damaged_json_is_read_or_explained(data):
    with suppress(SerdeError):
        read = serdes.json().deserialize(data)
        assert serdes.json().deserialize(serdes.json().serialize(read)) == read


@given(damaged(st.just(base64.b64decode(encode_metadata(5, {"é": 7, "b": -1})))))
def test_damaged_offset_metadata_counts_as_none_or_keeps_its_time(data):
    time, marks = decode_metadata(base64.b64encode(data).decode())

    assert (time, marks) == (UNKNOWN, {}) or time == struct.unpack_from(">q", data, 1)[0]


@few
@given(st.integers(1, 2**63), BYTES)
def test_a_weight_is_decimal_digits_and_nothing_else(weight, other):
    own = ("trace", other)

    assert take_weight([own, (WEIGHT, b"%d" % weight)]) == (weight, [own])
    assert take_weight([own]) == (1, [own])
    for wrong in (b"-%d" % weight, b"", b"1_0", other + b"x"):
        with pytest.raises(SerdeError, match=WEIGHT):
            take_weight([(WEIGHT, wrong)])


def test_deduplication_carries_any_key_in_its_header_and_takes_no_other_for_it():
    builder = StreamsBuilder()
    builder.stream("in", key=bytes).deduplicate(ms(1), by=lambda _key, _value: None, name="d").to("out")

    with TopologyTestDriver(builder) as driver:

        @few
        @given(st.none() | BYTES, st.sampled_from([[], [("tailrace.key", b"the user's own")]]))
        def comes_back(key, headers):
            driver.input("in").pipe(key, 1, headers=headers)
            assert [(record.key, record.headers) for record in driver.output("out").read()] == [(key, headers)]

        comes_back()
        with pytest.raises(SerdeError, match=r"tailrace\.key is missing"):
            driver.input("test-d-repartition").pipe(None, 1, headers=[("trace", b"1")])


def javas_murmur2(data):
    mask, multiplier, whole = 2**32 - 1, 0x5BD1E995, len(data) // 4 * 4
    state = 0x9747B28C ^ len(data)
    for (word,) in struct.iter_unpack("<I", data[:whole]):
        word = word * multiplier & mask
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & mask
    if data[whole:]:
        state = (state ^ int.from_bytes(data[whole:], "little")) * multiplier & mask
    state = (state ^ state >> 13) * multiplier & mask
    return state ^ state >> 15


@given(BYTES, st.integers(1, 10_000))
def test_any_key_goes_to_javas_partition(key, partitions):
    assert partition_of(key, partitions) == (javas_murmur2(key) & 0x7FFFFFFF) % partitions


@few
@given(st.integers(0, 2**47), st.integers(0, 999), st.integers(-1439, 1439))
def test_times_and_durations_keep_every_millisecond(milliseconds, microseconds, zone_minutes):
    instant = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds, microseconds=microseconds)

    assert instant_ms(instant.astimezone(timezone(timedelta(minutes=zone_minutes)))) == milliseconds
    assert duration_ms(ms(milliseconds), "it") == milliseconds
