"""The states of a task that a worker holds, and every move between them. No I/O.

    STANDBY -> RESTORING -> STARTING -> RUNNING -> SUSPENDED or CORRUPTED -> RESTORING ...

A task that is parked at a record is still RUNNING: it keeps its stores and commits its offsets. One whose stores or
offsets cannot be trusted stays in RESTORING, and its state manager says why.
"""

from enum import Enum, auto
from typing import Final


class State(Enum):
    STANDBY = auto()
    """Its stores follow their changelogs, and another worker may be running it."""
    RESTORING = auto()
    """It is this worker's, and its stores are catching up."""
    STARTING = auto()
    """Its stores have caught up, and its offsets and tables are being checked."""
    RUNNING = auto()
    SUSPENDED = auto()
    """It takes no more records. What it has processed is committed, and then it starts over."""
    CORRUPTED = auto()
    """Its disk has failed, so it can neither commit nor roll back. It starts over from its changelogs."""
    CLOSED = auto()


class Event(Enum):
    ASSIGN = auto()
    RESTORED = auto()
    START = auto()
    SUSPEND = auto()
    DISK_FAILED = auto()
    START_OVER = auto()
    REVOKE = auto()
    CLOSE = auto()


_STOPS: Final = {Event.START_OVER: State.RESTORING, Event.REVOKE: State.STANDBY, Event.CLOSE: State.CLOSED}

TRANSITIONS: Final[dict[State, dict[Event, State]]] = {
    State.STANDBY: {Event.ASSIGN: State.RESTORING, Event.START_OVER: State.STANDBY, Event.CLOSE: State.CLOSED},
    State.RESTORING: {Event.RESTORED: State.STARTING, **_STOPS},
    State.STARTING: {Event.START: State.RUNNING, **_STOPS},
    State.RUNNING: {Event.SUSPEND: State.SUSPENDED, Event.DISK_FAILED: State.CORRUPTED, **_STOPS},
    State.SUSPENDED: {Event.SUSPEND: State.SUSPENDED, Event.DISK_FAILED: State.CORRUPTED, **_STOPS},
    State.CORRUPTED: {Event.SUSPEND: State.CORRUPTED, Event.DISK_FAILED: State.CORRUPTED, **_STOPS},
    State.CLOSED: {},
}


class Lifecycle:
    """One task's place in the table."""

    def __init__(self, state: State = State.STANDBY) -> None:
        self.state = state

    def on(self, event: Event) -> None:
        if event not in TRANSITIONS[self.state]:
            raise AssertionError(f"a task in state {self.state.name} has no event {event.name}")
        self.state = TRANSITIONS[self.state][event]

    @property
    def is_active(self) -> bool:
        """Whether this worker is the task's one writer, or is about to be."""
        return self.state not in (State.STANDBY, State.CLOSED)

    @property
    def may_process(self) -> bool:
        return self.state is State.RUNNING

    @property
    def may_commit(self) -> bool:
        """Whether its stores are sound, so that it can also roll back."""
        return self.state in (State.RUNNING, State.SUSPENDED)

    @property
    def must_start_over(self) -> bool:
        return self.state in (State.SUSPENDED, State.CORRUPTED)
