import json
import math
import uuid
from dataclasses import dataclass
from datetime import timedelta

import pytest
from confluent_kafka import Message
from hypothesis import given
from hypothesis import strategies as st

from tailrace import TimeWindows, Windowed, serdes
from tailrace.cli.records.files import Reading
from tailrace.cli.records.halves import as_json_text
from tailrace.cli.records.lines import InputError
from tailrace.cli.records.text import Outgoing, TopicText, as_line, dead_letter_cause
from tailrace.errors import SerdeError
from tailrace.serdes import SerdeContext
from tailrace.serdes.codec import Codec
from tests.harness.strategies import examples

TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
JSON = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner | st.none(), max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
MINUTES = serdes.windowed(serdes.Long, TimeWindows(timedelta(minutes=1)))
KEYS = {
    serdes.String: TEXT,
    serdes.Bytes: st.binary(max_size=8),
    serdes.Long: st.integers(-(2**63), 2**63 - 1),
    serdes.Double: st.floats(allow_nan=False) | st.just(math.nan),
    serdes.Boolean: st.booleans(),
    serdes.UUID: st.builds(uuid.UUID, int=st.integers(0, 2**128 - 1)),
    serdes.json(): JSON,
    MINUTES: st.integers(0, 2**40).map(lambda start: Windowed(7, start, start + 60_000)),
}


@dataclass
class Order:
    cents: int


def topic(key=serdes.String, value=serdes.String):
    return TopicText(Codec(key, SerdeContext("t", True), "of t"), Codec(value, SerdeContext("t", False), "of t"))


@examples(200)
@given(st.sampled_from(list(KEYS)).flatmap(lambda serde: st.tuples(st.just(serde), KEYS[serde] | st.none())))
def test_a_key_that_is_printed_reads_back_as_the_same_bytes(case):
    text = topic(key=case[0])
    data = text.key.encode(case[1])
    shown = text.show(Message("t", 0, 0, data, b"v")) | {"timestamp": 1}

    assert as_line(shown).replace("\t", "", 1).isprintable()
    assert as_json_text(shown).isprintable()
    assert text.parse_record(as_json_text(shown)) == Outgoing(data, b"v", 1, [])


@examples(200)
@given(
    st.sampled_from(list(KEYS)), st.dictionaries(st.sampled_from(["key", "value", "timestamp", "headers"]), JSON), TEXT
)
def test_any_line_is_a_record_or_a_serde_error(serde, fields, other):
    text = topic(serde, serde)
    for parse in (text.parse_record, text.parse_value):
        for line in (json.dumps({"key": None, "value": None, **fields}), other):
            try:
                assert isinstance(parse(line).value, bytes | None)
            except SerdeError as error:
                assert str(error)


def test_json_is_checked_against_the_type_and_sent_as_written():
    text = topic(value=serdes.json(Order))
    value = '{"cents": 100000000000000000000001, "note": 1.10}'

    assert text.parse_value(value).value == value.encode()
    assert text.parse_record(f'{{"key": 7, "value": {value}}}')[:2] == (b"7", value.encode())
    assert text.parse_record('{"key": "", "value": null}')[:2] == (b"", None)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"cents": 5}', "pass --format values"),
        ('{"value": {"cents": 5}}', "missing required field `key`"),
        ('{"key": "a", "value": {"cents": "5"}}', "does not fit Order"),
        ('{"key": "a", "value": {"cents": NaN}}', "not a record: NaN and Infinity are not JSON"),
        ('{"key": "a", "value": null, "timestamp": 1767225600}', "looks like seconds"),
        ('{"key": "a", "value": null, "timestamp": -1}', ">= 0"),
        ('{"key": "a", "value": null, "timestamp": "1960-01-01T00:00:00Z"}', "before 1970"),
        ('{"key": "a", "value": null, "timestamp": "2026-01-01T00:00:00"}', "timezone"),
        pytest.param('{"key": "a", "value": ' + "[" * 100_000, "not a record", id="deep"),
    ],
)
def test_a_bad_record_says_why(line, complaint):
    with pytest.raises(SerdeError, match=complaint):
        topic(value=serdes.json(Order)).parse_record(line)


def test_a_line_with_no_key_is_not_sent_with_none():
    with pytest.raises(SerdeError, match="no ':'"):
        topic().parse_value("ada", key_separator=":")
    with pytest.raises(SerdeError, match="no field 'id'"):
        topic().parse_value("{}", key_field="id")


def test_a_line_too_large_for_a_record_is_named(tmp_path):
    (file := tmp_path / "in.txt").write_text("a\n" + "b" * 1000)

    with pytest.raises(InputError, match=r"line 2: its 1,000 bytes.*message\.max\.bytes"):
        list(Reading(topic()).records(file, largest=1000))


@pytest.mark.parametrize(
    ("serde", "data", "wanted", "other"),
    [
        (serdes.String, b"17", "17", "1"),
        (serdes.Long, (17).to_bytes(8), "17", "170"),
        (serdes.json(), b'{"b":2,"a":1}', '{"a": 1, "b": 2}', "{"),
        (serdes.windowed(serdes.String, TimeWindows(timedelta(seconds=1))), b"ada" + bytes(8), "ada", "key"),
    ],
)
def test_a_key_is_selected_as_it_is_printed(serde, data, wanted, other):
    text = TopicText(*(Codec(serde, SerdeContext("t", is_key), "") for is_key in (True, False)))
    message = Message(key=data)
    assert text.has_key(message, wanted) and not text.has_key(message, other)


def test_a_dead_letters_cause_is_one_line():
    about = {"exception": b"KeyError", "message": b"a\nb", "topic": b"in", "partition": b"0", "offset": b"7"}
    headers = [(f"__streams.errors.{name}", value) for name, value in about.items()]
    assert dead_letter_cause(Message(headers=headers)) == "in/0@7: KeyError: a\\nb"
    assert dead_letter_cause(Message(headers=[("exception", b"mine")])) is None
