"""Our own errors point at a record by its offset, and quote neither its key nor its value."""

import pytest

from tailrace import ProcessingError, StateError, StreamsBuilder
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, as_one_batch, pipe

CARD = "4111222233334444"


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])
def test_a_total_that_is_too_large_is_found_by_the_offset_that_made_it_so(config):
    builder = StreamsBuilder()
    builder.stream("in").map_values(lambda size: "x" * size).group_by_key().reduce(str.__add__, name="s")

    with TopologyTestDriver(builder, config) as driver, pytest.raises(StateError, match=r"offset 2.*store s") as raised:
        as_one_batch(driver, f"{CARD}=600000 other=1 {CARD}=600000 other=1")

    assert CARD not in str(raised.value)


def test_a_partitioner_that_gives_the_key_itself_is_not_quoted():
    builder = StreamsBuilder()
    builder.stream("in").to("out", partitioner=lambda key, _value, _count: int(key))

    with TopologyTestDriver(builder) as driver, pytest.raises(ProcessingError, match="out of range") as raised:
        pipe(driver, CARD)

    assert CARD not in str(raised.value)
