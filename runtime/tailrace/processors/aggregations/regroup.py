"""Aggregating a table by another key: an update takes the old row out of its group, and adds the new one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailrace.processors.context import Forward
from tailrace.processors.operator import Operator
from tailrace.processors.stateless import as_pair
from tailrace.processors.step import Step
from tailrace.processors.tables import SUPERSEDED
from tailrace.serdes.changes import Change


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
