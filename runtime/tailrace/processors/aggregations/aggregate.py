"""`count`, `reduce` and `aggregate` on a grouped stream."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.processors.aggregations.rules import SUM, UpdateRule
from tailrace.processors.aggregations.totals import Totals
from tailrace.processors.code import Code, Names, Next
from tailrace.processors.counting_ahead import take_weight
from tailrace.processors.expiry import expire_rows
from tailrace.processors.operator import InlineOperator
from tailrace.processors.own_headers import WEIGHT
from tailrace.processors.step import Step
from tailrace.state.key_value import ExpiringLayout
from tailrace.state.layout import Layout


@dataclass
class Aggregate(InlineOperator):
    store: str
    rule: UpdateRule
    expires_rows: bool = True
    """False for all but one input of a cogroup, which share a store."""

    stateless = False
    gives_changes = passes_original = True

    def __post_init__(self) -> None:
        self.uses_value = self.passes_value = self.rule.uses_value

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        return isinstance(stores[0], ExpiringLayout)

    def prepare(self, step: Step) -> Totals:
        store = step.store(self.store)
        if self.expires_rows:
            expire_rows(step, store)
        return Totals(step, store, self.rule, forwards=True)

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        with code.block(f"if {record.key} is None or {record.value} is None"):
            code.line(f"{code.constant('drop', step.drop)}('null_key' if {record.key} is None else 'null_value')")
        with code.block("else"):
            row_key = code.encode_key(step.store(self.store).schema.keys, record)
            step.prepared.update(code, row_key, self.addend(code, record))

    def addend(self, code: Code, record: Names) -> Names:
        return record


class WeightedCount(Aggregate):
    """A count behind its own repartition topic, whose writers may have counted ahead."""

    sums_weights = True

    def __init__(self, store: str, topic: str) -> None:
        super().__init__(store, SUM)
        self.topic = topic

    def prepare(self, step: Step) -> Totals:
        step.context.in_hand.own_headers[step.application.internal_topic(self.topic)] = WEIGHT
        return super().prepare(step)

    def addend(self, code: Code, record: Names) -> Names:
        weight = code.assign("weight", "1")
        with code.block(f"if in_hand.headers and in_hand.headers[-1][0] == {WEIGHT!r}"):
            code.line(f"{weight}, in_hand.headers = {code.constant('take_weight', take_weight)}(in_hand.headers)")
        return record.with_value(weight)
