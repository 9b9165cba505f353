"""The table of a task's states."""

import pytest

from tailrace.engine.task.lifecycle import TRANSITIONS, Event, Lifecycle, State


def reachable(start, *, without=()):
    found, waiting = {start}, [start]
    while waiting:
        fresh = {to for event, to in TRANSITIONS[waiting.pop()].items() if event not in without} - found
        found |= fresh
        waiting += fresh
    return found


def test_every_state_can_be_reached_and_closed():
    assert reachable(State.STANDBY) == set(State)
    assert [state for state in State if Event.CLOSE not in TRANSITIONS[state]] == [State.CLOSED]
    assert reachable(State.CLOSED) == {State.CLOSED}


@pytest.mark.parametrize("needed", [Event.ASSIGN, Event.RESTORED, Event.START])
def test_a_task_processes_only_once_it_is_assigned_restored_and_started(needed):
    assert not any(Lifecycle(state).may_process for state in reachable(State.STANDBY, without=[needed]))


def test_a_task_whose_disk_has_failed_commits_nothing_until_it_has_been_restored():
    assert not any(Lifecycle(state).may_commit for state in reachable(State.CORRUPTED, without=[Event.RESTORED]))


def test_a_move_that_is_not_in_the_table_is_refused():
    lifecycle = Lifecycle()
    with pytest.raises(AssertionError, match="STANDBY has no event START"):
        lifecycle.on(Event.START)
    assert lifecycle.state is State.STANDBY
