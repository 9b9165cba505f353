"""A backlog on three partitions, taken in the ways that must not show in its results."""

import pytest

from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING

PARTITIONS = 3
POISON = "poison"


def one_quick(cases):
    """Parameters of which only the first is among the quick tests."""
    first, *others = cases
    return [first, *(pytest.param(case, marks=pytest.mark.slow) for case in others)]


every_pace = pytest.mark.parametrize(
    ("config", "per_commit"),
    [
        pytest.param(FOLDING, None, id="folded"),
        pytest.param({}, None, id="written through", marks=pytest.mark.slow),
        pytest.param(FOLDING, 1, id="a commit each", marks=pytest.mark.slow),
        pytest.param(FOLDING, 4, id="a commit in four", marks=pytest.mark.slow),
    ],
)


def with_aborts(stream):
    """The stream, in which a record with the key `POISON` fails once it has produced, and so aborts the transaction."""
    stream.filter(lambda key, _value: key == POISON).to("aborted")
    return stream.peek(_refuse_poison)


def _refuse_poison(key, _value):
    if key == POISON:
        raise ValueError(POISON)


def open_driver(builder, config):
    return TopologyTestDriver(builder, {"errors.dead.letter.queue.topic.name": "dead", **config}, PARTITIONS)


def poison(driver, timestamp=0, topic="in"):
    for partition in range(PARTITIONS):
        driver.input(topic).write(POISON, b"1", timestamp, partition=partition)


def take_all(driver, per_commit):
    while driver.process(per_commit):
        driver.commit()
    driver.commit()
    driver.settle()
