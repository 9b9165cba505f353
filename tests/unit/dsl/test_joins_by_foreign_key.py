"""However its subscriptions and answers race, a foreign-key join ends as the relational join of its two tables."""

import os
import random

import pytest

from tailrace import StreamsBuilder, TailraceError
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import as_one_batch, ms, pairs, pipe


def joined(how="join", left=None, on=lambda _key, row: row["to"], **right):
    builder = StreamsBuilder()
    rows = builder.table("in") if left is None else left(builder)
    join = getattr(rows, how)
    join(builder.table("right", **right), lambda row, other: [row, other], on=on, name="j").to_stream().to("out")
    return builder


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("how", ["join", "left_join"])
@pytest.mark.slow
def test_it_ends_as_the_relational_join(how, seed):
    chance, left, right = random.Random(seed), {}, {}
    with TopologyTestDriver(joined(how), partitions={"in": 2, "right": 3}) as driver:
        for time in range(300):
            if chance.random() < 0.7:
                key, row = chance.choice("abcdef"), {"to": chance.choice([*"wxyz", None]), "n": chance.randrange(2)}
                left[key] = None if chance.random() < 0.25 else row
                driver.input("in").write(key, left[key], time)
            else:
                key = chance.choice("xyz")
                right[key] = chance.choice([None, time])
                driver.input("right").write(key, right[key], time)
            if chance.random() < 0.3:
                driver.process(chance.choice([1, 3, 10]))
                driver.commit()
            if time % 20 == 19:
                driver.settle()
                expected = {key: [row, right.get(row["to"])] for key, row in left.items() if row is not None}
                matched = {key: pair for key, pair in expected.items() if pair[1] is not None}
                assert dict(driver.store("j").all()) == (matched if how == "join" else expected)
            if time == 150:
                driver.restart()


@pytest.mark.parametrize(
    "updates",
    [
        [None, {"to": "nowhere"}],
        [{"to": "nowhere"}, {"to": "nowhere", "n": 2}],
        [{"to": None}, {"to": None, "n": 2}],
    ],
)
def test_a_retraction_that_is_overtaken_still_retracts(updates):
    with TopologyTestDriver(joined()) as driver:
        pipe(driver, "x=1", "right")
        driver.input("in").pipe("a", {"to": "x"})
        for row in updates:
            driver.input("in").write("a", row)
        driver.process()
        driver.settle()
        assert pairs(driver) == [("a", [{"to": "x"}, 1]), ("a", None)]


def test_a_row_whose_value_has_no_bytes_is_a_match():
    with TopologyTestDriver(joined(value=str)) as driver:
        driver.input("right").pipe("x", "")
        driver.input("in").pipe("a", {"to": "x"})
        assert pairs(driver) == [("a", [{"to": "x"}, ""])]


def test_a_table_joins_itself():
    builder = StreamsBuilder()
    staff = builder.table("in")
    staff.join(staff, lambda _boss, top: top, on=lambda _name, boss: boss, name="two-up")
    with TopologyTestDriver(builder, partitions=3) as driver:
        as_one_batch(driver, 'ann="bob" bob="cy" cy="di"')
        assert dict(driver.store("two-up").all()) == {"ann": "cy", "bob": "di"}


def test_a_right_row_that_expires_retracts_its_results():
    with TopologyTestDriver(joined(ttl=ms(10))) as driver:
        pipe(driver, "x=1@0", "right")
        driver.input("in").pipe("a", {"to": "x"}, 1)
        pipe(driver, "y=1@10", "right")
        assert pairs(driver) == [("a", [{"to": "x"}, 1]), ("a", None)]


class Salted:
    """As a serde that encrypts, it never gives the same bytes twice."""

    def serialize(self, text):
        return os.urandom(8) + text.encode()

    def deserialize(self, data):
        return data[8:].decode()


def test_a_stored_left_table_may_have_a_serde_whose_bytes_vary():
    with TopologyTestDriver(joined(left=lambda b: b.table("in", value=Salted()), on=lambda _key, row: row)) as driver:
        driver.input("in").pipe("a", "x")
        driver.restart()
        pipe(driver, "x=1", "right")
        assert pairs(driver) == [("a", ["x", 1])]


def test_an_unstored_one_is_an_error_and_not_a_silent_loss():
    builder = joined(left=lambda b: b.table("in").map_values(str, value=Salted()), on=lambda _key, row: row)
    with TopologyTestDriver(builder) as driver:
        pipe(driver, "x=1", "right")
        with pytest.raises(TailraceError, match="give its last step a name="):
            driver.input("in").pipe("a", "x")
