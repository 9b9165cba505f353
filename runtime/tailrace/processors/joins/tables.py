"""Table-table joins by primary key. An update of either side is joined with the other's newest row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailrace.processors.context import Forward
from tailrace.processors.lookups import NO_ROW, Lookup, Read
from tailrace.processors.operator import Operator
from tailrace.processors.step import Step
from tailrace.processors.tables import SUPERSEDED
from tailrace.state.cache import Row
from tailrace.times import NEVER


@dataclass(frozen=True)
class TableJoin(Lookup):
    """The join itself, which is also how its result is looked up if that has no store."""

    left: Lookup
    right: Lookup
    joiner: Callable[[Any, Any], Any]
    keeps_left: bool
    keeps_right: bool
    """Whether a row of that side gives a result even with no partner."""

    @property
    def stores(self) -> tuple[str, ...]:
        return (*self.left.stores, *self.right.stores)

    def combiner(self) -> Callable[[Any, Any], Any]:
        """From the two sides' values to the result's, with `None` for no row."""
        joiner, keeps_left, keeps_right = self.joiner, self.keeps_left, self.keeps_right

        def combine(left: Any, right: Any) -> Any:
            if left is None:
                return joiner(None, right) if keeps_right and right is not None else None
            return joiner(left, right) if keeps_left or right is not None else None

        return combine

    def bind(self, step: Step) -> Read:
        read_left, read_right, combine = self.left.bind(step), self.right.bind(step), self.combiner()

        def read(key: Any, _as_of: int) -> Row:
            left, right = read_left(key, NEVER), read_right(key, NEVER)
            value = combine(left.value, right.value)
            return NO_ROW if value is None else Row(value, max(left.timestamp, right.timestamp), None)

        return read


@dataclass
class TableJoinSide(Operator):
    join: TableJoin
    is_left: bool
    gives_old: bool = False

    takes_changes = gives_changes = makes_value = passes_original = True

    def bind(self, step: Step) -> Forward:
        join, gives_old, forward, drops = self.join, self.gives_old, step.forward(), step.drops
        table = join.right if self.is_left else join.left
        read, offer = table.bind(step), table.offerer(step)
        needs_partner = not (join.keeps_left if self.is_left else join.keeps_right)
        is_inner = not (join.keeps_left or join.keeps_right)
        in_order = join.combiner()
        combine = in_order if self.is_left else lambda right, left: in_order(left, right)

        def update(key: Any, new: Any, old: Any, timestamp: int) -> None:
            if old is SUPERSEDED:
                step.drop("out_of_order")
                return
            partner = read(key, NEVER)
            other = partner.value
            if other is None and (needs_partner or (new is None and old is None)):
                drops.unmatched += is_inner and new is not None
                return
            was = combine(old, read(key, NEVER).value) if gives_old else None  # read again, as the joiner may change it
            joined = combine(new, other)
            if joined is other and offer is not None:
                offer(other, partner.data)
            forward(key, joined, was, max(timestamp, partner.timestamp))

        return update
