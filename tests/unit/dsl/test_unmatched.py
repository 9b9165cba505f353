"""An inner join counts the records that it finds no row for, apart from what is dropped."""

from datetime import timedelta

import pytest

from tailrace import StreamsBuilder
from tailrace.testing import TopologyTestDriver

TEXT = {"key": str, "value": str}


def pair(left, right):
    return f"{left}+{right}"


def with_a_table(builder, kind):
    return getattr(builder.stream("left", **TEXT), kind)(builder.table("right", **TEXT), pair, name="meet")


def with_a_global_table(builder, kind):
    rows = builder.global_table("right", **TEXT)
    return getattr(builder.stream("left", **TEXT), kind)(rows, pair, on=lambda key, _: key, name="meet")


def with_grace(builder, kind):
    rows = builder.table("right", versioned=timedelta(hours=1), **TEXT)
    return getattr(builder.stream("left", **TEXT), kind)(rows, pair, grace=timedelta(0), name="meet")


def of_two_tables(builder, kind):
    return getattr(builder.table("left", **TEXT), kind)(builder.table("right", **TEXT), pair, name="meet").to_stream()


def by_a_foreign_key(builder, kind):
    join = getattr(builder.table("left", **TEXT), kind)
    return join(builder.table("right", **TEXT), pair, on=lambda key, _: key, name="meet").to_stream()


@pytest.mark.parametrize("kind", ["join", "left_join"])
@pytest.mark.parametrize("program", [with_a_table, with_a_global_table, with_grace, of_two_tables, by_a_foreign_key])
def test_an_inner_join_counts_them_and_a_left_join_has_none(program, kind):
    builder = StreamsBuilder()
    program(builder, kind).to("out", **TEXT)
    with TopologyTestDriver(builder, partitions=2) as driver:
        driver.input("right").pipe("known", "row", timestamp=1)
        before = sum(driver.unmatched.values())  # between two tables, a right row can lack a partner too
        for key in ("known", "stranger", "another"):
            driver.input("left").pipe(key, "record", timestamp=2)
        assert sum(driver.unmatched.values()) - before == (2 if kind == "join" else 0)
        assert bool(driver.unmatched) == (kind == "join")
        assert driver.dropped == {}


def test_a_record_counts_once_though_an_abort_replays_it():
    builder = StreamsBuilder(on_error="skip")
    joined = with_a_table(builder, "join")
    joined.to("seen", **TEXT)
    joined.map_values(int).to("out", value=int)
    with TopologyTestDriver(builder) as driver:
        driver.input("right").pipe("known", "row")
        for key in ("stranger", None, "known"):
            driver.input("left").write(key, "record")
        driver.process()
        driver.settle()
        assert (driver.unmatched, driver.dropped) == ({"meet": 1}, {"null_key": 1, "skipped": 1})
