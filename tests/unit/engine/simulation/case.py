"""One schedule, as plain data. Its repr is Python, so a failure can be pasted into a test."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple


class Step(NamedTuple):
    """An entry of `operators.OPERATORS`. Options that are left out take their first choice."""

    operator: str
    options: dict


class Input(NamedTuple):
    """A record for the main topic or, if it is a `side` one, for every other topic that the topology reads."""

    key: str | None
    n: int | None
    tick: int
    side: bool = False
    flaw: str | None = None
    """One of `program.FLAWS`."""


class Event(NamedTuple):
    """An entry of `faults.FAULTS`, after which some more records are sent and the workers are stepped."""

    fault: str
    options: dict
    send: int = 0
    steps: int = 0


@dataclass(frozen=True, repr=False)
class Case:
    pipelines: tuple[tuple[Step, ...], ...]
    inputs: tuple[Input, ...]
    events: tuple[Event, ...] = ()
    source: tuple[str, ...] = ()
    """The options of the main topic's source, from `program.SOURCE_OPTIONS`."""
    properties: dict = field(default_factory=dict)
    on_error: str = "skip"
    partitions: int = 1
    workers: int = 1
    rocksdb: bool = False
    turn_bytes: int | None = None
    """If it is small, releases go out a result or two to a commit."""
    seed: int = 0
    """Decides who is stepped when, and how fast the clock moves."""

    @property
    def exactly_once(self):
        return self.properties.get("processing.guarantee") != "at_least_once"

    def __repr__(self):
        def shown(value):
            if isinstance(value, tuple) and value and isinstance(value[0], tuple):
                return "(\n" + "".join(f"        {item!r},\n" for item in value) + "    )"
            return repr(value)

        return (
            "Case(\n" + "".join(f"    {each.name}={shown(getattr(self, each.name))},\n" for each in fields(self)) + ")"
        )
