import pytest

from tailrace.engine.halts import Halt
from tailrace.engine.restore.rules import Keep, Origin, Rebuild, Span, Start, input_start, store_start
from tailrace.spec.status import Reason

SPAN = Span(10, 20)
HERE = Origin(7, "id")


def start(committed, policy=None, consumed_before=False):
    return input_start("orders/0", committed, SPAN, policy, consumed_before=consumed_before)


@pytest.mark.parametrize("committed", [10, 15, 20])
@pytest.mark.parametrize("policy", [None, "earliest", "latest", "none"])
def test_an_offset_within_the_topic_is_used(committed, policy):
    assert start(committed, policy, consumed_before=True) == Start(committed)


def test_offset_zero_is_an_offset():
    assert input_start("t/0", 0, Span(0, 5), "latest", consumed_before=True) == Start(0)


def test_a_new_input_follows_its_policy():
    assert [start(None, policy) for policy in (None, "earliest", "latest")] == [Start(10), Start(10), Start(20)]
    assert start(None, "none").reason == Reason.OFFSETS_LOST


@pytest.mark.parametrize("policy", [None, "earliest", "latest"])
def test_an_expired_offset_stops_the_task_whatever_the_policy(policy):
    halt = start(None, policy, consumed_before=True)
    assert halt.reason == Reason.OFFSETS_LOST
    assert "orders/0" in halt.message
    assert "tailrace reset" in halt.message


@pytest.mark.parametrize(("committed", "gap"), [(5, "Offsets 5 to 9 of orders/0"), (21, "ends at 20")])
def test_an_offset_out_of_range_stops_the_task_or_reports_the_gap(committed, gap):
    assert gap in start(committed).message
    assert isinstance(start(committed, "none"), Halt)
    assert (start(committed, "earliest").offset, start(committed, "latest").offset) == (10, 20)
    assert gap in start(committed, "latest").warning


@pytest.mark.parametrize(
    ("position", "origin", "behind_for_ms", "expected"),
    [
        (None, Origin(None, None), 10**12, Keep),
        (None, HERE, 10**12, Keep),
        (10, HERE, 0, Keep),
        (20, HERE, 10**12, Keep),
        (19, HERE, 10**12, Keep),  # behind by its own commit marker only
        (18, HERE, 1000, Keep),
        (18, HERE, 1001, Rebuild),
        (9, HERE, 0, Rebuild),
        (15, Origin(6, "id"), 0, Rebuild),
        (None, Origin(6, "id"), 0, Rebuild),
        (99, Origin(7, "replaced"), 0, Rebuild),
        (15, Origin(None, None), 0, Rebuild),
        (21, HERE, 0, Halt),
    ],
)
def test_whether_a_disk_can_be_trusted(position, origin, behind_for_ms, expected):
    verdict = store_start(
        "log/0",
        position=position,
        origin=origin,
        expected=HERE,
        span=SPAN,
        whole=True,
        behind_for_ms=behind_for_ms,
        tombstone_retention_ms=1000,
    )
    assert type(verdict) is expected


@pytest.mark.parametrize(
    ("position", "origin", "span", "more", "expected"),
    [
        (None, Origin(None, None), SPAN, {}, Halt),
        (15, HERE, SPAN, {}, Keep),
        (19, HERE, Span(20, 20), {}, Keep),  # all that it lacks is its own commit marker
        (18, HERE, Span(20, 20), {}, Halt),
        (15, HERE, SPAN, {"behind_for_ms": 1001}, Halt),
        (15, HERE, SPAN, {"damage": "a bad block"}, Halt),
        (15, Origin(6, "id"), SPAN, {}, Keep),
        (15, Origin(7, "replaced"), SPAN, {}, Halt),
    ],
)
def test_a_changelog_that_is_not_whole_never_replaces_a_disk(position, origin, span, more, expected):
    known = {"behind_for_ms": 0, "tombstone_retention_ms": 1000, "whole": False} | more
    assert type(store_start("log/0", position=position, origin=origin, expected=HERE, span=span, **known)) is expected
