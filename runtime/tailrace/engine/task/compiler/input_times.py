"""The two times that an input's loop keeps in variables of its own, and writes back when it ends."""

from __future__ import annotations

from tailrace.engine.task.partition_group import RecordQueue
from tailrace.engine.task.timekeeper import InputTime
from tailrace.processors.clocks import Clock
from tailrace.processors.code import Code
from tailrace.processors.own_headers import sort_time_in


class LatestTime:
    """The input's time, in `latest`. A `judge` says how far a record moves it, and without one its timestamp does."""

    def __init__(self, code: Code, clock: Clock | RecordQueue, judge: InputTime | None) -> None:
        self._code, self._clock = code, code.constant("input", clock)
        self._judge = None if judge is None else code.constant("judge", judge)

    def before_loop(self) -> None:
        self._code.line(f"latest = {self._clock}.time")
        if self._judge is not None:
            self._code.line(f"trusted, clocks.limit = {self._judge}.trusted, {self._judge}.limit")

    def of_record(self) -> str:
        """The variable that says how far the record moves the clocks."""
        code = self._code
        if self._judge is None:
            return "timestamp"
        time = code.assign("time", "timestamp")
        with code.block("if timestamp > trusted"):
            code.line(f"{time} = {self._judge}.time_of(message, timestamp, latest)")
            code.line(f"trusted = {self._judge}.trusted")
        return time

    def after_record(self, time: str) -> None:
        with self._code.block(f"if {time} > latest"):
            self._code.line(f"latest = {time}")

    def after_loop(self) -> None:
        self._code.line(f"{self._clock}.time = latest")


class SortTime:
    """That of a record's results in an ordered topic: the latest time that its input has had.

    On a repartition, that is the latest of the sort times that its records came with.
    """

    def __init__(self, code: Code, queue: RecordQueue, *, is_repartition: bool) -> None:
        self._code, self._queue, self._is_repartition = code, code.constant("queue", queue), is_repartition
        self._replayed_from = queue.replayed_from

    def before_loop(self) -> None:
        self._code.line(f"sort_time = {self._queue}.sort_time")

    def before_record(self, time: str) -> None:
        code = self._code
        if self._is_repartition:
            sent_with = code.constant("sort_time_in", sort_time_in)
            time = code.assign("time", f"{sent_with}(headers, {time}) if headers else {time}")
        if self._replayed_from > 0:
            time = code.assign("time", f"{time} if message.offset() >= {self._replayed_from} else sort_time")
        code.line(f"in_hand.sort_time = {time} if {time} > sort_time else sort_time")

    def after_record(self) -> None:
        self._code.line("sort_time = in_hand.sort_time")

    def after_loop(self) -> None:
        self._code.line(f"{self._queue}.sort_time = sort_time")
