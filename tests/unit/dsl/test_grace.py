"""The grace: its default, and what it keeps."""

import random
from datetime import timedelta

import pytest

from tailrace import JoinWindows, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows
from tailrace.errors import TopologyError
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.driving import ms, pairs, pipe, values

SECOND, HOUR = timedelta(seconds=1), timedelta(hours=1)


def counted(shape, **options):
    builder = StreamsBuilder()
    counts = builder.stream("in").group_by_key().windowed_by(shape).count(name="n", **options)
    counts.to_stream().to("out")
    return builder


def joined(window, how="left_join"):
    builder = StreamsBuilder()
    join = getattr(builder.stream("in"), how)
    join(builder.stream("right"), lambda left, right: [left, right], window=window, name="j").to("out")
    return builder


@pytest.mark.parametrize(
    ("shape", "last_kept"), [(TimeWindows, 10_009), (SlidingWindows, 10_019), (SessionWindows, 10_019)]
)
def test_a_window_takes_records_for_ten_seconds_unless_told_otherwise(shape, last_kept):
    with TopologyTestDriver(counted(shape(ms(10)))) as driver:
        pipe(driver, f"b@{last_kept} a@9")
        partly = {"partly_late": 1} if shape is SlidingWindows else {}  # its window [0, 10] has closed
        assert driver.dropped == partly
        pipe(driver, f"b@{last_kept + 1} c@9")
        assert driver.dropped == partly | {"late": 1}


def test_so_does_a_join():
    with TopologyTestDriver(joined(JoinWindows(ms(10)))) as driver:
        pipe(driver, "a@5 b@5 c@10015")
        pipe(driver, "a=2@15", "right")
        assert pairs(driver) == [("a", [1, 2])]
        pipe(driver, "c@10016")
        assert pairs(driver) == [("b", [1, None])]


def test_a_join_with_a_table_still_holds_nothing_back():
    builder = StreamsBuilder()
    builder.stream("in").left_join(builder.table("rows", versioned=HOUR), lambda value, _row: value).to("out")
    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@5")
        assert values(driver) == [1]


def test_a_retention_that_leaves_no_room_for_the_default_grace_is_stretched():
    with TopologyTestDriver(counted(TimeWindows(ms(10)), retention=ms(10))) as driver:
        pipe(driver, "a@1 b@10000 a@2")
        assert [count for _, count in driver.store("n").fetch("a")] == [2]

    with pytest.raises(TopologyError, match="at least 10010 ms"):
        counted(TimeWindows(ms(10), grace=10 * SECOND), retention=ms(10))


@pytest.mark.parametrize(
    "make",
    [
        lambda grace: counted(TimeWindows(130 * SECOND, grace=grace), emit="close"),
        lambda grace: counted(TimeWindows(130 * SECOND, grace=grace), retention=131 * SECOND),
        lambda grace: counted(SlidingWindows(43 * SECOND, grace=grace)),
        lambda grace: counted(SessionWindows(65 * SECOND, grace=grace)),
        lambda grace: joined(JoinWindows(65 * SECOND, grace=grace)),
    ],
)
def test_the_default_grace_changes_neither_the_lock_nor_the_rows_on_disk(make):
    """Ten seconds more would take each of these to larger segments, and so have its store rebuilt."""

    def stored(grace):
        blueprint = Blueprint(make(grace).build(), "app")
        return blueprint.lock(), [store.layout.signature for store in blueprint.subtopologies[0].stores]

    assert stored(None) == stored(ms(0))


@pytest.mark.parametrize("how", ["left_join", "outer_join"])
@pytest.mark.parametrize("is_paid", [True, False])
def test_an_order_out_of_order_comes_out_once(how, is_paid):
    with TopologyTestDriver(joined(JoinWindows(10 * SECOND, grace=HOUR), how)) as driver:
        pipe(driver, "other@100000 order@70000")
        driver.restart()
        assert pairs(driver) == []
        pipe(driver, "order=2@75000" if is_paid else "", "right")
        pipe(driver, "other@3680001")
        assert pairs(driver) == [("order", [1, 2 if is_paid else None])]


@pytest.mark.parametrize(("paid_at", "paired", "dropped"), [(20, 1, {}), (19, 0, {"late": 1})])
def test_a_record_whose_partners_have_expired_is_counted_as_late(paid_at, paired, dropped):
    with TopologyTestDriver(joined(JoinWindows(ms(10), grace=ms(5)), "join")) as driver:
        pipe(driver, f"a@{paid_at - 10} b@34")
        pipe(driver, f"a@{paid_at}", "right")
        assert (len(pairs(driver)), driver.dropped) == (paired, dropped)


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(5, 5), (0, 6), (6, 0), (0, 0), (-3, 9), (9, -3)])
def test_disorder_within_the_grace_changes_no_result_of_an_outer_join(before, after):
    chance, grace = random.Random(before), 8
    sent = [(chance.choice(["in", "right"]), chance.choice("ab"), n, 20 + n // 2) for n in range(200)]
    lefts, rights = ([record for record in sent if record[0] == topic] for topic in ("in", "right"))
    found = {(a[2], b[2]) for a in lefts for b in rights if a[1] == b[1] and -before <= b[3] - a[3] <= after}
    paired = {number for pair in found for number in pair}
    found |= {(n, None) if topic == "in" else (None, n) for topic, _, n, _ in sent if n not in paired}

    window = JoinWindows(before=ms(before), after=ms(after), grace=ms(grace))
    with TopologyTestDriver(joined(window, "outer_join")) as driver:
        for topic, key, number, time in sorted(sent, key=lambda each: each[3] + chance.choice([0, grace + 0.5])):
            driver.input(topic).pipe(key, number, time)
        pipe(driver, "end@1000")
        results = list(map(tuple, values(driver)))
        assert (set(results), len(results), driver.dropped) == (found, len(found), {})
