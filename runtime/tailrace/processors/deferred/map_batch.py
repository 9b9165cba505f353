"""`map_batch`: one call for many values. A batch that fails is halved until the rows to blame stand alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tailrace.errors import ProcessingError, UnavailableError
from tailrace.processors.context import Forward
from tailrace.processors.copying import private_copy
from tailrace.processors.deferred.deferral import WaitingRecords
from tailrace.processors.operator import Operator
from tailrace.processors.step import Step


@dataclass
class MapBatch(Operator):
    function: Callable[[list[Any]], Sequence[Any]]
    size: int
    wait_ms: int

    stateless = defers = passes_key = passes_original = True

    def bind(self, step: Step) -> Forward:
        return _Batch(step, self).take


class _Batch(WaitingRecords):
    def __init__(self, step: Step, operator: MapBatch) -> None:
        super().__init__(step)
        self._operator = operator
        self._call = step.own(operator.function)

    def take(self, key: Any, value: Any, timestamp: int) -> None:
        self.hold(key, value, timestamp)
        if self.pending >= self._operator.size:
            self.drain()

    def poll(self) -> None:
        if self.waiting and self._clocks.monotonic >= self.waiting[0].since + self._operator.wait_ms:
            self.drain()

    def drain(self) -> None:
        if self.waiting:
            self._settle(self.pending)

    def _settle(self, count: int) -> None:
        """The first `count` waiting records."""
        # If the call fails, its halves need the values as they were.
        values = [private_copy(record.value) for record in islice(self.waiting, count)]
        given = tuple(values)  # the function may change its list
        try:
            results = list(self._call(values))
            if len(results) != count:
                raise MisalignedBatchError(f"map_batch's function was given {count} values and returned {len(results)}")
        except Exception as error:
            if count == 1 or isinstance(error, MisalignedBatchError | UnavailableError):
                self.deliver(error=error)  # which raises it
            self._settle(count // 2)
            self._settle(count - count // 2)
            return
        for value, result in zip(given, results, strict=True):
            self.deliver(result, is_value=result is value)


class MisalignedBatchError(ProcessingError):
    """Results no longer line up with their records. No row is to blame, so none is skipped for it."""
