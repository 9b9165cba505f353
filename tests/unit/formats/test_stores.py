"""The bytes in stores and changelogs: they come back equal, sort as scans assume, and a stranger's are refused."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import JoinWindows, Processor, SerdeError, SessionWindows, StateError, StreamsBuilder, TimeWindows
from tailrace.state import MemoryBudget, TaskState
from tailrace.state.due import index_key
from tailrace.state.held import GraceLayout, Held, UnmatchedLayout
from tailrace.state.join_side import JoinSide, pack_suffix
from tailrace.state.keys import ROWS, after_prefix
from tailrace.state.session import END_AND_START, SessionLayout, bounds_of
from tailrace.state.subscriptions import SubscriptionLayout
from tailrace.state.window import WindowLayout, window_suffix
from tailrace.testing import TopologyTestDriver
from tailrace.testing.memory.log import Message
from tailrace.topology import Blueprint
from tests.harness.driving import ms, pipe
from tests.harness.strategies import BYTES, LONGS, PARTITIONS, TIMES, damaged, examples

few = examples(30)
_MAYBE = st.none() | BYTES
_HEADERS = st.lists(st.tuples(st.text(max_size=3), _MAYBE), max_size=2)


@few
@given(BYTES, BYTES)
def test_the_range_of_a_prefix_holds_just_the_keys_that_start_with_it(prefix, other):
    for key in (other, prefix + other, prefix[:-1] + other):
        assert (ROWS + prefix <= ROWS + key < after_prefix(ROWS + prefix)) == key.startswith(prefix)


@few
@given(st.lists(st.tuples(TIMES, BYTES), max_size=5))
def test_the_index_sorts_by_due_time_and_then_key(entries):
    assert sorted(entries, key=lambda entry: index_key(*entry)) == sorted(entries)


@few
@given(st.lists(st.tuples(BYTES, TIMES, TIMES), min_size=1, max_size=5))
def test_windows_and_sessions_sort_by_segment_key_and_time(rows):
    for layout, suffix in [
        (WindowLayout(10, 10), lambda start, _: window_suffix(start)),
        (SessionLayout(10), END_AND_START.pack),
    ]:
        local = {layout.row_key(key + suffix(time, other)): (key, time, other) for key, time, other in rows}
        for row_key, (key, time, other) in local.items():
            assert (layout.user_key(row_key), layout.time_of(row_key)) == (key, time)
            assert row_key.endswith(suffix(time, other))
            assert isinstance(layout, WindowLayout) or bounds_of(row_key) == (other, time)
        places = [(time >> layout.segment_bits, key, time) for _, (key, time, _) in sorted(local.items())]
        assert places == sorted(places)


@few
@given(st.builds(Held, LONGS, LONGS, st.text(max_size=5), PARTITIONS, _HEADERS, _MAYBE, _MAYBE, _MAYBE, LONGS))
def test_a_held_record_comes_back_equal_or_not_at_all(held):
    data = held.to_bytes()

    assert Held.from_bytes(data) == held
    for length in range(len(data)):
        with pytest.raises(SerdeError):
            Held.from_bytes(data[:length])


@few
@given(TIMES, BYTES, BYTES, st.integers(0, 1), st.lists(BYTES, min_size=1, max_size=3))
def test_the_keys_and_lists_of_joins_come_apart_again(time, key, other, side, values):
    waiting, unmatched, listed = GraceLayout.key(time, key, 2**40 + 1), UnmatchedLayout.key(time, side, key), None
    for value in values:
        listed = UnmatchedLayout.appended(listed, side, value)

    assert (GraceLayout.user_key(waiting), GraceLayout().due(waiting, b"", 0)) == (key, time)
    assert (UnmatchedLayout.side_and_user_key(unmatched), UnmatchedLayout().due(unmatched, b"", 0)) == (
        (side, key),
        time,
    )
    assert (list(UnmatchedLayout.items(listed)), UnmatchedLayout().lane(listed)) == (values, side)
    assert (SubscriptionLayout.prefix(other) + key).startswith(SubscriptionLayout.prefix(key)) == (other == key)


class Alarm(Processor):
    def process(self, record):
        self.context.set_timer(record.key, record.value, clock="stream" if record.value % 2 else "wall")

    def on_timer(self, key, timestamp):
        raise AssertionError


class Word:
    """A user's serde, whose errors are not ours."""

    def serialize(self, word):
        return word.encode()

    def deserialize(self, data):
        return data.decode("ascii")


def first(left, _right):
    return left


def every_layout():
    builder, memory = StreamsBuilder(), {"store": "memory"}
    stream, rows = builder.stream("in", key=Word()), builder.table("rows", versioned=ms(900), name="rows", **memory)
    counts = stream.group_by_key().count(name="counts", ttl=ms(900), **memory)
    counts.suppress(ms(900), name="calm", **memory).to_stream()
    stream.group_by_key().windowed_by(TimeWindows(ms(10), grace=ms(0))).count(name="windows", emit="close", **memory)
    stream.group_by_key().windowed_by(TimeWindows(ms(10), grace=ms(0))).count(name="plain", **memory)
    stream.group_by_key().windowed_by(SessionWindows(ms(10), grace=ms(0))).count(name="sessions", **memory)
    stream.left_join(builder.stream("other"), first, JoinWindows(ms(900), grace=ms(0)), name="pair", **memory)
    stream.join(rows, first, grace=ms(800), name="patient", **memory)
    counts.join(rows, first, on=lambda key, _count: key, name="foreign", **memory)
    stream.process(Alarm, name="alarm")
    return builder.build()


BLUEPRINT = Blueprint(every_layout(), "test")


@pytest.fixture(scope="module")
def changelogs():
    with TopologyTestDriver(every_layout()) as driver:
        pipe(driver, "a=1@1", "rows")
        pipe(driver, "z=1@1", "other")
        pipe(driver, "a=1001@2 bc=1002@3")
        return {name: driver.output(store.changelog).read(raw=True) for name, store in BLUEPRINT.stores.items()}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    state = TaskState(tmp_path_factory.mktemp("state"), tuple(BLUEPRINT.stores.values()), MemoryBudget())
    yield state.stores
    state.close()


@pytest.mark.parametrize("name", BLUEPRINT.stores)
@examples(20)
@given(data=st.data())
def test_a_damaged_changelog_record_is_taken_or_refused_by_name(changelogs, opened, name, data):
    record = data.draw(st.sampled_from(changelogs[name]))
    keys, values = st.just(record.key), st.just(record.value)
    schema, store = BLUEPRINT.stores[name], opened[name]
    schema.decode_changelog(record.key, record.value)

    for key, value in [(data.draw(damaged(keys)), record.value), (record.key, data.draw(damaged(values))), (b"", b"")]:
        with suppress(SerdeError):
            schema.decode_changelog(key, value)
        position = (store.position or 0) + 1
        try:
            store.restore([Message("t", 0, key, value, record.timestamp, None)], position)
        except StateError as error:
            assert schema.changelog in str(error)
            assert ((store.position or 0), list(store.scan(b"", b"\xff"))) == (
                position - 1,
                list(store.committed.scan(b"", b"\xff")),
            )


def test_a_list_whose_sizes_lead_backwards_is_refused():
    schema = BLUEPRINT.stores["pair-left-shared-join-store"]

    with pytest.raises(SerdeError):
        schema.decode_changelog(UnmatchedLayout.key(1, 1, b"a"), bytes.fromhex("01 00000001 fffffffc 01"))


@few
@given(st.lists(st.tuples(st.sampled_from([b"", b"a", b"a\0"]), st.integers(0, 9), BYTES | st.just(bytes(600)))))
def test_a_side_of_a_join_finds_what_it_was_given_in_or_past_its_bundles(opened, records):
    store = opened["pair-outer-other-join-store"]
    store.wipe()
    store.attach(lambda _changes: None, fold=True, largest_record=10**6)
    side = JoinSide(store)
    for number, (key, time, value) in enumerate(records):
        store.put(key + pack_suffix(time, number), value, time)

    for wanted in (b"", b"a", b"a\0"):
        expected = [(time, n, value) for n, (key, time, value) in enumerate(records) if key == wanted and time >= 2]
        assert side.find(wanted, 2, 9) == sorted(expected)


def test_any_timer_is_restored_for_its_own_clock_and_time():
    fired = []

    class Noting(Alarm):
        def on_timer(self, key, timestamp):
            fired.append(timestamp)

    builder = StreamsBuilder()
    builder.stream("in").process(Noting, name="alarm")

    @examples(4)
    @given(st.lists(st.integers(1, 2**45), min_size=3, max_size=6))
    def holds(times):
        fired.clear()
        with TopologyTestDriver(builder) as driver:
            pipe(driver, " ".join(f"k{number}={time}" for number, time in enumerate(times)))
            driver.restart()
            driver.advance_wall_clock(ms(2**45))
            pipe(driver, f"last={2**46 + 1}@{2**45}")
        assert fired == sorted(times, key=lambda time: (time % 2, time))

    holds()
