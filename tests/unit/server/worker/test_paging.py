"""Paging through real stores gives what a plain sort of their contents would, wherever the pages happen to break."""

import json
from datetime import timedelta
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import Processor, Topology, Windowed, serdes, stores
from tailrace.cli.output.rows import print_rows
from tailrace.serdes.plain import read_json
from tailrace.server.protocol.queries import PAGE_BYTES, Cursor, Query, Source, merge
from tailrace.server.protocol.refusals import Refused
from tailrace.server.worker.queries import rows
from tailrace.state import LoggedStore, MemoryBudget
from tailrace.state.task_disk import TaskDisk
from tailrace.topology import Blueprint
from tests.harness.strategies import examples

MINUTE, LONG = 60_000, timedelta(days=1)
SPECS = {
    "values": stores.key_value("values", store="memory"),
    "windows": stores.window("windows", timedelta(minutes=1), retention=timedelta(minutes=10), store="memory"),
    "sessions": stores.session("sessions", retention=timedelta(minutes=10), store="memory"),
    "versions": stores.versioned("versions", LONG, store="memory"),
    "json": stores.key_value("json", key=serdes.json(int), store="memory"),
    "binary": stores.key_value("binary", key=bytes, store="memory"),
    "longs": stores.key_value("longs", key=serdes.Long, store="memory"),
    "doubles": stores.key_value("doubles", key=serdes.Double, store="memory"),
    "long-windows": stores.window("long-windows", LONG, key=serdes.Long, store="memory"),
}


class Idle(Processor):
    def process(self, record):
        """The tests write to the stores themselves."""


TOPOLOGY = Topology().add_source("in", "in").add_processor("keep", Idle, parents=["in"], stores=[*SPECS.values()])
SCHEMAS = Blueprint(TOPOLOGY, "app").stores

keys = st.text("a\x00é", max_size=2)
times = st.integers(0, 8).map(lambda minutes: minutes * MINUTE)
writes = st.lists(st.tuples(st.integers(0, 2), keys, times, st.none() | st.integers(0, 9)), max_size=25)
key_choices = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"key": keys}),
    st.fixed_dictionaries({"prefix": keys}),
    st.lists(keys, min_size=2, max_size=2).map(lambda two: dict(zip(("from_key", "to_key"), sorted(two), strict=True))),
)
paging = st.fixed_dictionaries({"limit": st.integers(1, 4), "reverse": st.booleans()})
spans = st.lists(times, min_size=2, max_size=2).map(sorted)
quickly = examples(60)


def filled(name, changes, put):
    copies = [LoggedStore(SCHEMAS[name], TaskDisk(Path("unused"), MemoryBudget())) for _ in range(3)]
    for partition, key, time, value in changes:
        put(copies[partition].view(), key, time, value)
    for copy in copies:
        copy.commit()
        put(copy.view(), "a", 0, "uncommitted")
    return copies


def pages(copies, query):
    while True:
        page = merge([rows.read_part(c, query, Source(partition=n, offset=0), 3) for n, c in enumerate(copies)], query)
        assert len(page.rows) <= query.limit
        yield [json.loads(bytes(row)) for row in page.rows]
        if page.next is None:
            return
        query = msgspec.structs.replace(query, cursor=Cursor.parse(page.next))


def check(copies, query, expected):
    """`expected` maps (key, start or None, partition) to a value, or to None for none."""
    with mock.patch.object(rows, "MOST_EXAMINED", 3):
        found = [row for page in pages(copies, query) for row in page]
    wanted = [(*place, value) for place, value in expected.items() if value is not None and matches(query, place[0])]
    shown = [(row["key"], row.get("window", {}).get("start"), row["partition"], row["value"]) for row in found]
    assert shown == sorted(wanted, reverse=query.reverse)


def matches(query, key):
    in_range = query.from_key is None or query.from_key <= key <= query.to_key
    return in_range and query.key in (None, key) and key.startswith(query.prefix or "")


@quickly
@given(writes, key_choices, paging)
def test_values(changes, chosen, paged):
    copies = filled("values", changes, lambda store, key, _, value: store.put(key, value))
    check(copies, Query(store="values", **chosen, **paged), {(key, None, n): value for n, key, _, value in changes})


@quickly
@given(writes, key_choices, paging, spans)
def test_windows(changes, chosen, paged, span):
    copies = filled("windows", changes, lambda store, key, time, value: store.put(key, value, time))
    expected = {(key, time, n): value for n, key, time, value in changes if span[0] <= time <= span[1]}
    check(copies, Query(store="windows", from_time=span[0], to_time=span[1], **chosen, **paged), expected)


@quickly
@given(writes, key_choices, paging, spans)
def test_sessions(changes, chosen, paged, span):
    copies = filled("sessions", changes, lambda store, key, at, value: store.put(Windowed(key, at, at + MINUTE), value))
    expected = {(key, time, n): value for n, key, time, value in changes if span[0] - MINUTE <= time <= span[1]}
    check(copies, Query(store="sessions", from_time=span[0], to_time=span[1], **chosen, **paged), expected)


@quickly
@given(writes, key_choices, paging, st.none() | times)
def test_versions(changes, chosen, paged, as_of):
    copies = filled("versions", changes, lambda store, key, time, value: store.put(key, value, time))
    in_force = [
        change for change in sorted(changes, key=lambda change: change[2]) if as_of is None or change[2] <= as_of
    ]
    expected = {(key, None, n): value for n, key, _, value in in_force}
    check(copies, Query(store="versions", as_of=as_of, **chosen, **paged), expected)


def test_a_time_before_the_history_is_an_error_and_not_an_absence():
    day = 24 * 60 * MINUTE
    changes = [(0, "old", 0, 1), (0, "changed", 0, 1), (0, "changed", 2 * day, 2)]
    copies = filled("versions", changes, lambda store, key, time, value: store.put(key, value, time))
    check(copies, Query(store="versions", key="old", as_of=1), {("old", None, 0): 1})
    for key in ("changed", None):
        with pytest.raises(Refused, match=f"reaches back only to {day}"):
            list(pages(copies, Query(store="versions", key=key, as_of=1)))


def test_an_expired_window_is_not_shown():
    changes = [(0, "a", 0, 1), (0, "a", 10 * MINUTE, 2)]
    copies = filled("windows", changes, lambda store, key, time, value: store.put(key, value, time))
    check(copies, Query(store="windows"), {("a", 10 * MINUTE, 0): 2})


def test_large_values_make_short_pages():
    changes = [(n % 3, f"{n:02}", 0, "x" * (PAGE_BYTES // 5)) for n in range(20)]
    copies = filled("values", changes, lambda store, key, _, value: store.put(key, value))
    sizes = [len(page) for page in pages(copies, Query(store="values"))]
    assert (sum(sizes), max(sizes) <= 5) == (20, True)


def test_a_row_that_cannot_be_decoded_is_shown_as_bytes_among_the_rest():
    copies = filled("values", [(0, "c", 0, 1)], lambda store, key, _, value: store.put(key, value))
    copies[1].rollback()
    copies[1].put(b"b", b"\xff", 0)
    copies[1].commit()
    ((bad, good),) = pages(copies, Query(store="values"))
    assert (bad["key"], bad["value"], good["value"]) == ("b", {"base64": "/w=="}, 1)
    assert "cannot read the value of store values" in bad["error"]


@pytest.mark.parametrize("name", ["json", "longs", "doubles", "long-windows"])
@pytest.mark.parametrize(
    ("low", "high"), [(1, 20), (9, 100), (-9, 3), (-10, -2), (0, None), (None, 9), (None, -1), (-1, None), (3, 3)]
)
def test_a_range_of_numbers_holds_the_numbers_between_its_ends(name, low, high):
    numbers = [-100, -10, -9, -1, 0, 1, 3, 9, 10, 20, 100, 1000]
    copies = [LoggedStore(SCHEMAS[name], TaskDisk(Path("unused"), MemoryBudget())) for _ in range(3)]
    for number in numbers:
        window = [0] if name == "long-windows" else []
        copies[number % 3].view().put(float(number) if name == "doubles" else number, "value", *window)
    for copy in copies:
        copy.commit()
    ends = {end: str(number) for end, number in (("from_key", low), ("to_key", high)) if number is not None}

    def found(**options):
        with mock.patch.object(rows, "MOST_EXAMINED", 2):
            return [row["key"] for page in pages(copies, Query(store=name, limit=2, **ends, **options)) for row in page]

    assert sorted(found()) == [n for n in numbers if (low is None or low <= n) and (high is None or n <= high)]
    assert found(reverse=True) == found()[::-1]


def test_a_binary_key_is_found_as_it_is_shown():
    binary = [b"", b"text", b'{"base64":"YQ=="}', b"a", b"\xfe\xff", b"\xfe\xff\x00", b"\xff", b"\xff\xff"]
    copies = filled("binary", [], lambda *_: None)
    for number, key in enumerate(binary):
        copies[0].view().put(key, number)
    copies[0].commit()

    def found(**parameters):
        return [row["value"] for page in pages(copies, Query(store="binary", **parameters)) for row in page]

    (page,) = pages(copies, Query(store="binary"))
    shown = {row["value"]: row["key"] if isinstance(row["key"], str) else json.dumps(row["key"]) for row in page}
    assert [found(key=shown[number]) for number in range(8)] == [[number] for number in range(8)]
    assert (found(prefix=shown[4]), found(prefix=shown[6])) == ([4, 5], [6, 7])
    assert found(from_key=shown[5], to_key=shown[6]) == [5, 6]


@pytest.mark.parametrize("time", [" 60000", "60000\t", " 1970-01-01T00:01Z ", "1970-01-01T01:01 01:00 "])
def test_space_around_a_time_is_passed_over(time):
    assert Query.parse("windows", [("from_time", time)]).from_time == MINUTE


def test_a_range_of_numbers_that_runs_backwards_is_refused():
    with pytest.raises(Refused, match="from_key is above to_key"):
        rows.select(SCHEMAS["json"], Query(store="json", from_key="10", to_key="9"))


def test_a_row_of_untyped_json_is_shown_with_all_its_digits(capsys):
    store = LoggedStore(SCHEMAS["values"], TaskDisk(Path("unused"), MemoryBudget()))
    store.put(b"a", b'{\n  "amount": 1.234567890123456789\n}', 0)
    store.commit()

    ((_, row),) = rows.read_part(store, Query(store="values"), Source(partition=0, offset=0), 1).rows
    print_rows([read_json(row)], as_json=True)

    assert b'"value":{"amount":1.234567890123456789}' in row
    assert '"value": {"amount": 1.234567890123456789}' in capsys.readouterr().out
