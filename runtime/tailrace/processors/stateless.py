"""The steps that look at one record at a time."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, Final

from tailrace.errors import ProcessingError
from tailrace.processors.code import Code, Names, Next
from tailrace.processors.operator import InlineOperator
from tailrace.processors.read_only import only_reads
from tailrace.processors.step import Step

MAX_FAN_OUT: Final = 1_000_000
"""How many results one record may give. They share one transaction, so an endless generator must end in an error."""


def _call(code: Code, function: Callable[..., Any], *arguments: str) -> str:
    return f"{code.constant('function', function)}({', '.join(arguments)})"


class Pass(InlineOperator):
    """A node with no work of its own, such as a merge."""

    sees_each_update = uses_value = False
    passes_key = True

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        forward(record)


class PassChanges(Pass):
    takes_changes = gives_changes = True


@dataclass
class Filter(InlineOperator):
    predicate: Callable[[Any, Any], object]
    keep: bool = True

    passes_key = True

    def __post_init__(self) -> None:
        self.only_reads = only_reads(self.predicate)

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        test = _call(code, self.predicate, record.key, record.value)
        with code.block(f"if {test}" if self.keep else f"if not {test}"):
            forward(record)


class DropNulls(InlineOperator):
    uses_value = False
    passes_key = True

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        with code.block(f"if {record.value} is not None"):
            forward(record)


@dataclass
class Map(InlineOperator):
    mapper: Callable[[Any, Any], tuple[Any, Any]]

    makes_value = True

    def __post_init__(self) -> None:
        self.only_reads = only_reads(self.mapper)

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        forward(_unpack(code, record, code.assign("pair", _call(code, self.mapper, record.key, record.value))))


@dataclass
class MapValues(InlineOperator):
    mapper: Callable[[Any], Any]

    makes_value = passes_key = True
    sees_each_update = False

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        forward(record.with_value(code.assign("value", _call(code, self.mapper, record.value))))


@dataclass
class SelectKey(InlineOperator):
    selector: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        # A key that is chosen by the value sorts the updates, as a branch does.
        self.sees_each_update = not _ignores_second_argument(self.selector)
        self.only_reads = only_reads(self.selector)

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        forward(record.with_key(code.assign("key", _call(code, self.selector, record.key, record.value))))


@dataclass
class FlatMap(InlineOperator):
    mapper: Callable[[Any, Any], Iterable[tuple[Any, Any]]]

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        pairs = _bounded(code, _call(code, self.mapper, record.key, record.value))
        pair = code.variable("pair")
        with code.loop(f"for {pair} in {pairs}"):
            # The results may share parts, or be one object.
            forward(code.copy_record(_unpack(code, record, pair), value=step.traits.lends_value))


@dataclass
class FlatMapValues(InlineOperator):
    mapper: Callable[[Any], Iterable[Any]]

    passes_key = True

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        values = _bounded(code, _call(code, self.mapper, record.value))
        value, is_immutable = code.variable("value"), code.assign("is_immutable", code.is_immutable(record.key))
        with code.loop(f"for {value} in {values}"):
            result = record.with_value(value)
            forward(code.copy_record(result, value=step.traits.lends_value, key_is_immutable=is_immutable))


@dataclass
class Peek(InlineOperator):
    action: Callable[[Any, Any], object]

    passes_key = True

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        code.line(_call(code, self.action, record.key, record.value))
        forward(record)


@dataclass
class Branch(InlineOperator):
    """Passes on the number of the first predicate that holds, with the record, to its `BranchArm`s."""

    predicates: Sequence[Callable[[Any, Any], object]]

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        arm = code.assign("arm", str(unmatched := len(self.predicates)))
        for number, predicate in enumerate(self.predicates):
            with code.block(f"if {arm} == {unmatched}"):
                tested = code.copy_record(record, value=True)  # a predicate that declines it must leave it as it was
                with code.block(f"if {_call(code, predicate, tested.key, tested.value)}"):
                    code.line(f"{arm} = {number}")
        # The number travels where a table's old value does, so that it also crosses into another function.
        forward(replace(record, old=arm))

    gives_changes = only_reads = passes_key = True


@dataclass
class BranchArm(InlineOperator):
    number: int

    takes_changes = passes_key = True
    uses_value = False

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        with code.block(f"if {record.old} == {self.number}"):
            forward(replace(record, old=None))


class ToStream(InlineOperator):
    takes_changes = passes_key = True
    sees_each_update = uses_value = False

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        forward(replace(record, old=None))


def _ignores_second_argument(function: Callable[..., Any]) -> bool:
    """True only if that is certain: it is a plain function, and none of its instructions names that parameter."""
    if not isinstance(function, FunctionType) or function.__code__.co_argcount < 2:
        return False
    operands = [instruction.argval for instruction in dis.get_instructions(function)]
    names = [name for operand in operands for name in (operand if isinstance(operand, tuple) else [operand])]
    return {function.__code__.co_varnames[1], "locals", "vars"}.isdisjoint(name for name in names if type(name) is str)


def _unpack(code: Code, record: Names, pair: str) -> Names:
    with code.block(f"if type({pair}) is not tuple or len({pair}) != 2"):
        code.line(f"{pair} = {code.constant('as_pair', as_pair)}({pair})")
    key, value = code.variable("key"), code.variable("value")
    code.line(f"{key}, {value} = {pair}")
    return record.with_key(key).with_value(value)


def as_pair(result: object) -> tuple[Any, Any]:
    """Unpacking alone would take a two-letter word or a two-key dict for a pair."""
    if isinstance(result, tuple | list) and len(result) == 2:
        return result[0], result[1]
    size = f" of {len(result)}" if isinstance(result, tuple | list) else ""
    raise ProcessingError(f"expected a (key, value) pair, but the function gave {type(result).__name__}{size}")


def _bounded(code: Code, call: str) -> str:
    results = code.assign("results", call)
    with code.block(f"if type({results}) is not list or len({results}) > {MAX_FAN_OUT}"):
        code.line(f"{results} = {code.constant('limited', _limited)}({results})")
    return results


def _limited(results: Iterable[Any] | None) -> Iterator[Any]:
    if results is None:
        raise ProcessingError("the function returned None: return an empty list for no results")
    too_many = f"one record gave more than {MAX_FAN_OUT:,} results, which is the limit: split the input"
    if isinstance(results, list | tuple | range) and len(results) > MAX_FAN_OUT:
        raise ProcessingError(too_many)
    for count, result in enumerate(results):
        if count == MAX_FAN_OUT:
            raise ProcessingError(too_many)
        yield result
