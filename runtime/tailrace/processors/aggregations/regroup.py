"""Aggregating a table by another key: an update takes the old row out of its group, and adds the new one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from tailrace.processors.aggregations.totals import Combine, Combiner, settled
from tailrace.processors.context import Forward
from tailrace.processors.operator import Operator
from tailrace.processors.stateless import as_pair
from tailrace.processors.step import Step
from tailrace.processors.tables import SUPERSEDED
from tailrace.records import DELETE
from tailrace.serdes.changes import Change

UNCOUNT: Final = Combiner(int, lambda _key, _value, total: total - 1)


@dataclass
class Regroup(Operator):
    """Gives a `Change` for each group that an update touches. A pair with a `None` in it is in no group."""

    selector: Callable[[Any, Any], tuple[Any, Any]]

    stateless = takes_changes = True

    def bind(self, step: Step) -> Forward:
        selector, forward = self.selector, step.forward()

        def place(key: Any, row: Any) -> tuple[Any, Any]:
            group, value = (None, None) if row is None else as_pair(selector(key, row))
            return (None, None) if group is None or value is None else (group, value)

        def regroup(key: Any, new: Any, old: Any, timestamp: int) -> None:
            if old is SUPERSEDED:
                step.drop("out_of_order")
                return
            (new_group, added), (old_group, removed) = place(key, new), place(key, old)
            # 1 and True are equal, but are different keys once written.
            if old_group is not None and type(old_group) is type(new_group) and old_group == new_group:
                forward(new_group, Change(added, removed), timestamp)
                return
            if old_group is not None:
                forward(old_group, Change(None, removed), timestamp)
            if new_group is not None:
                forward(new_group, Change(added, None), timestamp)
            elif new is not None:
                step.drop("null_key")

        return regroup


class ChangeCombiner(Combiner):
    """Takes a `Change`: first the subtractor, unless the group has no total, and then the adder."""

    def __init__(self, adder: Combiner, subtractor: Combiner) -> None:
        super().__init__(adder.initializer, adder.aggregator)
        vars(self).update(adder=adder, subtractor=subtractor)

    adder: Combiner
    subtractor: Combiner

    @property
    def uses_value(self) -> bool:
        return self.adder.uses_value

    def functions(self) -> tuple[Callable[[Any, Any], Any], Combine]:
        (start, add), (_, subtract) = self.adder.functions(), self.subtractor.functions()

        def first(key: Any, change: Change) -> Any:
            return DELETE if change.new is None else start(key, change.new)

        def combine(key: Any, change: Change, total: Any) -> Any:
            if change.old is not None:
                total = settled(subtract(key, change.old, total))
                if total is None:
                    return first(key, change)
            return total if change.new is None else add(key, change.new, total)

        return first, combine
