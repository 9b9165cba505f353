"""What a node is made of.

Records pass between nodes as plain calls: `forward(key, value, timestamp)` on a stream, and
`forward(key, new, old, timestamp)` on a table. Their headers stay with the record in hand.
"""

from __future__ import annotations

from collections.abc import Sequence

from tailrace.processors.code import Code, Names, Next
from tailrace.processors.context import Forward
from tailrace.processors.step import Step
from tailrace.state.layout import Layout


class Operator:
    """A description, shared by all tasks. `bind` gives each task its own function, which holds its own state."""

    stateless = False
    """Whether its result for a record depends on that record alone."""
    sees_each_update = True
    """Whether its results, or its effects, would show that a key's earlier updates were folded into its last."""
    forwards_updates = True
    """False for an aggregation that gives only final results, so that no step can tell whether it folds."""
    uses_value = True
    """False if it neither shows a record's value to a user's function nor keeps it for one."""
    only_reads = False
    """Whether it is certain to leave a value of untyped JSON as it is, though it uses it."""
    passes_original = False
    """Whether its `forward` looks in `in_hand.original` for the bytes that a value was read from."""
    passes_key = False
    """Whether it gives results only for the record in hand, and under its key."""
    passes_value = True
    """False if its results have nothing of its input's value, as with a count."""
    makes_value = False
    """Whether it forwards the very object that a user's function has returned, which the program may still hold."""
    defers = False
    """Whether its results come later than its inputs."""
    releases = False
    """Whether one record can have it give any number of results from its stores, as a job of `pieces.py`."""
    takes_changes = False
    gives_changes = False
    """Whether its input, and its output, are a table's."""
    joins_null_keys = False
    """Whether it has a use for a record with no key, which the repartitions before it must then let through."""
    sums_weights = False
    """Whether it counts its records by their weights, so that they may be counted ahead of a repartition."""
    longest_call_ms = 0
    """How long it may wait on one record, if it sets a limit."""

    @property
    def holds_ms(self) -> int:
        """How far behind its clock a result that it has yet to release can be dated."""
        return 0

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        """Whether a record with no timestamp would give a wrong result, given the layouts of the step's stores."""
        return False

    def bind(self, step: Step) -> Forward:
        raise NotImplementedError

    def side_outputs(self) -> tuple[Operator, ...]:
        """The sinks that it writes to by itself, which are not nodes."""
        return ()


class InlineOperator(Operator):
    """A step that is written into its caller's code, so that a chain of them costs no calls of ours."""

    stateless = True

    def prepare(self, step: Step) -> object:
        """Called once for each task, as `inline` may be called several times. The result is `step.prepared`."""
        return None

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        raise NotImplementedError
