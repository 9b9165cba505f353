import pytest

from tailrace.coordination.lease import Lease
from tailrace.coordination.roster import Settings


@pytest.mark.parametrize(("session", "heartbeat", "tasks_move_after"), [(10, 0.1, 9.9), (10, 6, 4), (200, 0.1, 30)])
def test_it_ends_before_the_tasks_can_move(session, heartbeat, tasks_move_after):
    lease = Lease(Settings(session_timeout=session), heartbeat)
    assert not lease.holds(100)
    lease.log_ended_at(0, asked_at=100)
    assert lease.holds(100 + tasks_move_after / 2)
    assert not lease.holds(100 + tasks_move_after * 0.8)


def test_a_thawed_worker_must_first_read_the_plans_that_it_missed():
    lease = Lease(Settings(), 0.1)
    lease.read_up_to(4)
    lease.log_ended_at(8, asked_at=100)
    lease.read_up_to(6)
    assert not lease.holds(100)
    lease.read_up_to(8)
    assert lease.holds(100)
