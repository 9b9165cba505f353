"""What becomes of two rows whose keys turn out to be one."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from tailrace.engine.moves.move import Move
from tailrace.errors import SerdeError, UnavailableError
from tailrace.processors.aggregations.rules import Counting, Reducing, Regrouping
from tailrace.records import DELETE
from tailrace.state import StoreSchema
from tailrace.state.held import UnmatchedLayout


def merged_value(move: Move, store: StoreSchema, key: bytes, values: Sequence[bytes]) -> bytes | None:
    """`values` come oldest first. Totals are added up, and of a table's rows the latest stays."""
    if isinstance(layout := store.layout, UnmatchedLayout):
        side, items = layout.lane(values[0]), (item for value in values for item in layout.items(value))
        return reduce(lambda so_far, item: layout.appended(so_far, side, item), items, None)
    operator = move.blueprint.key_groups.writers(store.name)[0].operator
    rule = getattr(operator, "rule", None)
    if rule is None and not move.blueprint.key_groups.is_a_processors(store.name):
        return values[-1]
    if (merge := _merger(operator, rule, store, key)) is None:
        move.refuse(
            f"store {store.name} has two rows for one key, and nothing says how to make one of them",
            "Reset the application to work them out again. Or set upgrade.allowStateLoss (tailrace.allow.state.loss), "
            "which keeps the later of each such pair, and all the other rows.",
        )
        return values[-1]
    total, *others = map(store.values.decode, values)
    try:
        for other in others:
            total = other if total is DELETE else merge(total, other)
    except UnavailableError:
        raise
    except Exception as error:
        raise SerdeError(f"its function raised {type(error).__name__}: {error}") from error
    return None if total is DELETE else store.values.encode(total)


def _merger(operator: object, rule: object, store: StoreSchema, key: bytes) -> Callable[[Any, Any], Any] | None:
    rule = rule.adder if isinstance(rule, Regrouping) else rule
    if isinstance(rule, Counting):
        return lambda one, other: one + other
    if isinstance(rule, Reducing):
        return rule.reducer
    merger = getattr(operator, "merger", None)
    return None if merger is None else partial(merger, store.keys.decode(key))
