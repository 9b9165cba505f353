"""A pipeline under construction, with what the manual promises about its records."""

from dataclasses import dataclass, replace
from datetime import timedelta
from enum import Enum
from typing import Any

from tests.unit.engine.simulation.values import field, has_fields

TICK = timedelta(seconds=10)
"""The unit of event time. A case spans some minutes, so that stores drop whole segments."""
TICK_MS = 10_000
FOREVER = 10_000 * TICK
REJECTED = "rejected"
"""What the reference run gives in place of a result that fails by itself."""


class Promise(Enum):
    """How a flow's records compare with those of the reference run."""

    ORDER = "the same records in the same order"
    BAG = "the same records in any order"
    LAST = "the same last value for each key"
    LAST_NONZERO = "the same, but a total of 0 may be absent, since only an update in passing made its row"
    AT_MOST = "the same counts or, once a disk may have been lost, counts that are no higher"
    AT_LEAST = "the same records and, once a task has started again, perhaps more"
    UNTIL_RESTART = "the same records, unless a task has started again"


@dataclass(frozen=True)
class Flow:
    it: Any
    """The KStream or KTable, or None once the pipeline has written its own outputs."""
    promise: Promise = Promise.ORDER
    is_table: bool = False
    is_windowed: bool = False
    is_versioned: bool = False
    is_closed: bool = False
    """Its windows are given once, as they close."""
    fails_alone: bool = False
    """It comes straight from an aggregation, a `suppress` or timers, whose results each fail by themselves."""
    may_fold: bool = False
    asked_to_fold: bool = False
    in_first_task: bool = True
    """No repartition lies behind it, so it can meet another input in an order that is certain."""
    has_own_task: bool = False
    """Nothing else in its task goes by time or order, so a second input may arrive at any pace."""
    has_state: bool = False
    has_input_keys: bool = True
    has_steps: bool = False
    is_finished: bool = False
    """No step may follow."""

    def then(self, it, **changes):
        return replace(self, it=it, **{"fails_alone": False, "has_steps": True} | changes)

    def then_stateful(self, it, **changes):
        """Nothing is ever folded before a step with state."""
        return self.then(it, **{"has_state": True, "may_fold": False, "asked_to_fold": False} | changes)

    def then_table(self, it, cache, **changes):
        folding = {"may_fold": cache is not False, "asked_to_fold": cache is True}
        promise = Promise.LAST if self.promise is Promise.BAG else self.promise
        return self.then_stateful(
            it, **{"is_table": True, "is_versioned": False, "promise": promise} | folding | changes
        )

    def moved(self, partitions):
        """Behind a repartition, order is certain only if one task feeds it."""
        promise = Promise.BAG if self.is_ordered and partitions > 1 else self.promise
        return replace(self, promise=promise, in_first_task=False, has_own_task=False)

    @property
    def is_ordered(self):
        return self.promise is Promise.ORDER


class BadRecord(Exception):
    pass


def number(value):
    """Every function reads values through this, so a "deep" record fails in whichever meets it first."""
    if not has_fields(value):
        return value or 0
    if field(value, "flaw") == "deep":
        raise BadRecord("deep")
    return field(value, "n")


def mixed(*values):
    """A value that changes with each of these, and with their order."""
    total = 0
    for value in values:
        total = (total * 31 + (-1 if value is None else number(value))) % 1009
    return {"n": total}
