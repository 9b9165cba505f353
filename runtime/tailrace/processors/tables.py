"""The steps that begin a table, keep its rows in a store, or change them one at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from tailrace.processors.advancing import time_holder
from tailrace.processors.code import Code, Names, Next
from tailrace.processors.context import Forward
from tailrace.processors.expiry import expire_rows
from tailrace.processors.operator import InlineOperator, Operator
from tailrace.processors.originals import Originals, encoder
from tailrace.processors.read_only import only_reads
from tailrace.processors.step import Step
from tailrace.state.key_value import ExpiringLayout
from tailrace.state.layout import Layout
from tailrace.state.versioned import VersionedLayout

SUPERSEDED: Final = object()
"""In place of the old value, for an update of a versioned table that is older than its key's newest version."""


class AsChanges(InlineOperator):
    """Reads a stream as a table that nothing looks up, and whose old values nothing needs."""

    gives_changes = passes_key = True
    sees_each_update = uses_value = False

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        with code.block(f"if {record.key} is None"):
            code.line(f"{code.constant('drop', step.drop)}('null_key')")
        with code.block("else"):
            forward(replace(record, old="None"))


class KeysOnly(AsChanges):
    """Reads a stream as a table of nothing but its keys."""

    passes_value = False

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        with code.block(f"if {record.key} is not None"):
            present = code.assign("value", f"None if {record.value} is None else b''")
            forward(replace(record.with_value(present), old="None"))


@dataclass
class Materialize(Operator):
    """Keeps a table's rows. The old values that it gives are its store's, whatever came with the update."""

    store: str
    takes_changes: bool = False
    gives_old: bool = False
    omits_needless_deletes: bool = False
    """Whether a delete of a row that is not there goes no further. It tells only while it `gives_old`."""

    gives_changes = only_reads = passes_original = passes_key = True

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        return isinstance(stores[0], ExpiringLayout | VersionedLayout)

    def bind(self, step: Step) -> Forward:
        store = step.store(self.store)
        layout = store.schema.layout
        update = self._versions(step, layout) if isinstance(layout, VersionedLayout) else self._rows(step)
        expire_rows(step, store)
        return (lambda key, new, _old, timestamp: update(key, new, timestamp)) if self.takes_changes else update

    def _rows(self, step: Step) -> Forward:
        store, forward = step.store(self.store), step.forward()
        encode, read, write = store.schema.keys.encode_present, store.cache.row, store.cache.write
        gives_old, omits = self.gives_old, self.gives_old and self.omits_needless_deletes
        lend, originals = step.lender(store.schema.values), Originals.of(step.context.in_hand, store.schema.values)

        def update(key: Any, value: Any, timestamp: int) -> None:
            if key is None:
                step.drop("null_key")
                return
            row_key = encode(key)
            old = read(row_key).value if gives_old else None
            if originals is not None and value is not None:
                data, copy = originals.round_trip(value)
                originals.offer(new := lend(write(row_key, copy, timestamp, data)), data)
                forward(key, new, old, timestamp)
            elif not (omits and old is None and value is None):
                forward(key, lend(write(row_key, value, timestamp)), old, timestamp)

        return update

    def _versions(self, step: Step, layout: VersionedLayout) -> Forward:
        store, forward, drops = step.store(self.store), step.forward(), step.drops
        drops.option = "versioned"
        hold_time = time_holder(step, [store])
        assert hold_time is not None
        encode = encoder(Originals.of(step.context.in_hand, store.schema.values), store.encode_value)

        def update(key: Any, value: Any, timestamp: int) -> None:
            if key is None:
                step.drop("null_key")
                return
            drops.records += 1
            if timestamp < layout.horizon(store.local.time):
                step.drop_late(store.local.time - timestamp)
                return
            row_key = store.encode_key(key)
            old = store.cache.row(row_key).value if self.gives_old else None
            hold_time(timestamp)
            is_newest = layout.put(store, row_key, encode(value), timestamp)
            forward(key, value, old if is_newest else SUPERSEDED, timestamp)

        return update


@dataclass
class RowStep(InlineOperator):
    """A function of each row, which never sees a delete. Unless it `gives_old`, it is spared the old values too."""

    function: Callable[..., Any]
    gives_old: bool = False

    takes_changes = gives_changes = passes_key = True

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        forward(self._changed(step, code, record))

    def result(self, function: str, key: str, value: str) -> str:
        """The code for what becomes of a row."""
        raise NotImplementedError

    def _changed(self, step: Step, code: Code, record: Names) -> Names:
        function, superseded = code.constant("function", self.function), code.constant("old", SUPERSEDED)
        key, value, old = record.key, record.value, code.assign("old", str(record.old))
        new = code.assign("value", f"None if {value} is None else {self.result(function, key, value)}")
        with code.block(f"if {old} is not None and {old} is not {superseded}"):
            code.line(f"{old} = {self.result(function, key, old) if self.gives_old else None}")
        return replace(record.with_value(new), old=old)


class MapRows(RowStep):
    makes_value = True
    sees_each_update = False

    def result(self, function: str, key: str, value: str) -> str:
        return f"{function}({value})"


@dataclass
class FilterRows(RowStep):
    """A row that fails becomes a delete, which is left out if the old value shows that there is nothing to delete."""

    keep: bool = True
    versioned: bool = False
    """Every delete in a versioned table is a version, so none is left out."""

    def __post_init__(self) -> None:
        self.only_reads = only_reads(self.function)

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        changed = self._changed(step, code, record)
        if self.versioned or not self.gives_old:
            forward(changed)
            return
        with code.block(f"if {changed.value} is not None or {changed.old} is not None"):
            forward(changed)

    def result(self, function: str, key: str, value: str) -> str:
        return f"({value} if {'' if self.keep else 'not '}{function}({key}, {value}) else None)"
