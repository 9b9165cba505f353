"""A backlog on three partitions, taken in the ways that must not show in its results."""

import pytest

from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING

PARTITIONS = 3
POISON = "poison"

every_pace = pytest.mark.parametrize(
    ("config", "per_commit"),
    [({}, None), (FOLDING, None), (FOLDING, 1), (FOLDING, 4)],
    ids=["written through", "folded", "a commit each", "a commit in four"],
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
