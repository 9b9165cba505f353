"""`count`, `reduce` and `aggregate` on a grouped stream."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tailrace.processors.expiry import expire_rows
from tailrace.processors.operator import Forward, Operator
from tailrace.processors.step import Step
from tailrace.processors.totals import SUM, Combiner, updater
from tailrace.processors.weights import take_weight


@dataclass
class Aggregate(Operator):
    store: str
    combiner: Combiner
    expires_rows: bool = True
    """False for all but one input of a cogroup, which share a store."""

    gives_changes = True

    def bind(self, step: Step) -> Forward:
        store = step.store(self.store)
        update, _ = updater(step, store, self.combiner, step.forward() if step.children else None)
        quick_encode, encode = store.schema.keys.quick_encode, store.schema.keys.encode_present
        if self.expires_rows:
            expire_rows(step, store)

        def aggregate(key: Any, value: Any, timestamp: int) -> None:
            if key is None or value is None:
                step.drop("null_key" if key is None else "null_value")
                return
            try:
                row_key = quick_encode(key)
            except Exception:
                row_key = encode(key)
            update(row_key, key, value, timestamp)

        return aggregate


class WeightedCount(Aggregate):
    """A count behind its own repartition topic, whose writers may have counted ahead."""

    sums_weights = True

    def __init__(self, store: str) -> None:
        super().__init__(store, SUM)

    def bind(self, step: Step) -> Forward:
        add, context = super().bind(step), step.context

        def count(key: Any, value: Any, timestamp: int) -> None:
            weight = 1
            if context.headers:
                weight, context.headers = take_weight(context.headers)
            add(key, None if value is None else weight, timestamp)

        return count
