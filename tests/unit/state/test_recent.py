"""A buffer that remembers its last commits reads just as the backend would."""

import random

import pytest

from tailrace.state.backend import MemoryBackend
from tailrace.state.budget import MemoryBudget
from tailrace.state.recent import RememberingBuffer


def commit(buffer, rows, size):
    buffer.writes.update(rows)
    buffer.backend.write(buffer.writes)
    buffer.remember(size)
    buffer.clear()


@pytest.mark.parametrize("seed", range(5))
def test_it_never_gives_an_earlier_version_of_a_row(seed):
    rng, keys = random.Random(seed), [bytes([number]) for number in range(8)]
    buffer = RememberingBuffer(MemoryBackend(), MemoryBudget(cache_bytes=200))
    for version in range(200):
        rows = {key: rng.choice((None, b"%d" % version)) for key in rng.sample(keys, 3)}
        commit(buffer, rows, size=rng.choice((10, 40, 90, 150)))
        assert list(map(buffer.get, keys)) == list(map(buffer.backend.get, keys))


def test_it_keeps_what_fits_its_share_of_the_budget_and_gives_that_back():
    budget = MemoryBudget(cache_bytes=200)
    buffer, keys = RememberingBuffer(MemoryBackend(), budget), (b"a", b"b", b"c")
    for key in keys:
        commit(buffer, {key: b"row"}, size=60)
    buffer.backend = MemoryBackend()
    assert list(map(buffer.get, keys)) == [None, b"row", b"row"]
    assert budget.cached_bytes == 120

    RememberingBuffer(MemoryBackend(), budget).remember(1)
    assert budget.bytes_per_cache == 100
    buffer.forget()
    assert (budget.bytes_per_cache, buffer.get(b"c")) == (200, None)
