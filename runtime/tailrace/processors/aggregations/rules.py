"""How a record changes a total.

Each rule is stated once, as the code that it writes. Plain and time-windowed aggregations take that code into their
own loops, and sessions and sliding windows compile it into a function, so all of them run the same lines.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Final, TypeAlias

from tailrace.errors import ProcessingError
from tailrace.processors.code import Code
from tailrace.processors.copying import private_copy, share_parts
from tailrace.processors.step import Step
from tailrace.records import DELETE

Update: TypeAlias = Callable[[Any, Any, Any], Any]
"""From a key, a value and a total to the next total. `None` is no total, both before and after."""
Seen: TypeAlias = Callable[[str], None]
"""Writes the code that looks at the variable with a next total, before that is copied."""


def unseen(_total: str) -> None:
    pass


class UpdateRule:
    uses_value = True
    """Whether it shows the record's value to a user's function."""

    def write(self, step: Step, code: Code, key: str, value: str, total: str, seen: Seen = unseen) -> None:
        """Writes the code that takes a record into the variable `total`, where `None` stands for no row."""
        raise NotImplementedError

    def function(self, step: Step, seen: Callable[[Code, str], None] | None = None) -> Update:
        code = Code(step, "key, value, total")
        self.write(step, code, "key", "value", "total", unseen if seen is None else partial(seen, code))
        code.line("return total")
        return code.build()

    def starter(self) -> Callable[[], Any] | None:
        """What makes an empty total, if the rule has such a thing."""
        return None


@dataclass(frozen=True)
class Aggregating(UpdateRule):
    initializer: Callable[[], Any]
    aggregator: Callable[[Any, Any, Any], Any]

    def write(self, step: Step, code: Code, key: str, value: str, total: str, seen: Seen = unseen) -> None:
        with code.block(f"if {total} is None"):
            code.line(f"{total} = {code.constant('initializer', self.starter())}()")
        code.line(f"{total} = {code.constant('aggregator', self.aggregator)}({key}, {value}, {total})")
        seen(total)
        _accept(step, code, value, total)

    def starter(self) -> Callable[[], Any]:
        initializer = self.initializer
        return (lambda: private_copy(initializer())) if self._repeats_itself else initializer

    @cached_property
    def _repeats_itself(self) -> bool:
        """Whether the initializer gives out one object, or part of one, for every key to change."""
        try:
            return share_parts(self.initializer(), self.initializer())
        except Exception:  # the first record will meet this too, where `on_error` has its say
            return True


@dataclass(frozen=True)
class Reducing(UpdateRule):
    """The first value is the first total."""

    reducer: Callable[[Any, Any], Any]

    def write(self, step: Step, code: Code, key: str, value: str, total: str, seen: Seen = unseen) -> None:
        with code.block(f"if {total} is None"):
            seen(value)
            # The value may be an object that the user's code keeps, and the reducer may change its total in place.
            code.line(f"{total} = None if {value} is {code.constant('delete', DELETE)} else {code.copy(value)}")
        with code.block("else"):
            code.line(f"{total} = {code.constant('reducer', self.reducer)}({total}, {value})")
            seen(total)
            _accept(step, code, value, total)


@dataclass(frozen=True)
class Counting(UpdateRule):
    amount: int | None
    """What each record adds, or `None` if its value says."""

    uses_value = False

    def write(self, step: Step, code: Code, key: str, value: str, total: str, seen: Seen = unseen) -> None:
        amount = value if self.amount is None else self.amount
        code.line(f"{total} = {amount} if {total} is None else {total} + {amount}")


COUNT: Final = Counting(1)
UNCOUNT: Final = Counting(-1)
SUM: Final = Counting(None)


@dataclass
class Regrouping(UpdateRule):
    """Takes a `Change`: first the subtractor, unless the group has no total, and then the adder."""

    adder: UpdateRule
    subtractor: UpdateRule

    def __post_init__(self) -> None:
        self.uses_value = self.adder.uses_value

    def write(self, step: Step, code: Code, key: str, value: str, total: str, seen: Seen = unseen) -> None:
        old, new = code.assign("removed", f"{value}.old"), code.assign("added", f"{value}.new")
        with code.block(f"if {old} is not None and {total} is not None"):
            self.subtractor.write(step, code, key, old, total)
        with code.block(f"if {new} is not None"):
            self.adder.write(step, code, key, new, total)


def _accept(step: Step, code: Code, value: str, total: str) -> None:
    """Writes the code that looks at what a user's function has returned."""
    with code.block(f"if {total} is None or {total} is {code.constant('delete', DELETE)}"):
        code.line(f"{total} = {code.constant('no_total', _no_total)}({total})")
    # A folded total is kept as it is until the commit, and the next update may change it in place.
    if step.traits.folds and step.traits.borrows_value:
        with code.block(f"if {total} is {value}"):
            code.line(f"{total} = {code.copy(total)}")


def _no_total(returned: object) -> None:
    if returned is None:
        raise ProcessingError("the aggregator returned None: return the total, or DELETE to remove the row")
