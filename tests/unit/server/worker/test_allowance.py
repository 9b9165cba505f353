import pytest

from tailrace.server.worker.queries.allowance import SHARE, Allowance


def test_endless_queries_get_their_share_of_a_worker_and_no_more():
    allowance, now = Allowance(), 100.0
    for _ in range(1000):
        now += 0.01
        now += allowance.rest_after(0.01, now)
    assert 10 / (now - 100) == pytest.approx(SHARE, rel=0.01)


def test_a_modest_rate_never_waits():
    allowance = Allowance()
    assert {allowance.rest_after(0.0002, 100 + number / 500) for number in range(1000)} == {0}
