"""A pod's verdicts, from its workers' statuses. Nothing here does any I/O."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from tailrace.config.memory import MIB
from tailrace.logs import redact
from tailrace.spec.status import Disk, PodStatus, Problem, Reason, Severity, StaleReason, State, WorkerStatus

RATE_WINDOW_SECONDS = 15.0
NEARLY_FULL = 0.85
_ORDER: list[str] = list(State)


def summarize(identity: PodStatus, workers: Sequence[WorkerStatus], own_problems: Iterable[Problem]) -> PodStatus:
    """`identity` with the workers, and the state, probes and problems that follow from them."""
    found = dict.fromkeys([*own_problems, *(problem for worker in workers for problem in worker.problems)])
    problems = sorted(map(_redacted, found), key=lambda problem: problem.severity != Severity.ERROR)
    alive = not any(map(is_deadly, problems))
    # A held loop's rates still count: the autoscaler needs them where every record takes seconds.
    if any(worker.stale is not None and worker.stale.reason != StaleReason.HELD for worker in workers):
        identity = msgspec.structs.replace(identity, input_rate=None, busy_fraction=None)
    return msgspec.structs.replace(
        identity,
        state=min((worker.state for worker in workers), key=_ORDER.index, default=State.FAILED),
        plan_version=max((w.plan_version for w in workers if w.plan_version is not None), default=None),
        alive=alive,
        ready=alive and bool(workers) and all(w.state in (State.RUNNING, State.PAUSED) for w in workers),
        problems=problems,
        workers=[msgspec.structs.replace(w, problems=[_redacted(p) for p in w.problems]) for w in workers],
    )


def is_deadly(problem: Problem) -> bool:
    """Whether restarting the pod is the remedy. It is not for a slow restoration, a bad record or an absent broker."""
    return problem.severity == Severity.ERROR and problem.reason in (Reason.STALLED, Reason.THREAD_DIED)


def largest_stores(workers: Iterable[WorkerStatus], count: int = 5) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for worker in workers:
        for store in (*worker.global_stores, *(store for task in worker.tasks for store in task.stores)):
            if store.bytes is not None:
                sizes[store.name] = sizes.get(store.name, 0) + store.bytes
    return dict(sorted(sizes.items(), key=lambda item: -item[1])[:count])


def disk_problems(disk: Disk | None) -> list[Problem]:
    if disk is None or disk.used_fraction < NEARLY_FULL:
        return []
    stores = ", ".join(f"{name} ({size / MIB:,.0f} MiB)" for name, size in disk.largest_stores.items())
    advice = (f" The largest stores are {stores}." if stores else "") + " Grow the volume, or keep less state."
    if disk.available_bytes < min(16 * MIB, disk.capacity_bytes / 50):
        return [Problem(reason=Reason.DISK_FULL, message=f"The state directory's volume is full.{advice}")]
    message = f"The state directory's volume is {disk.used_fraction:.0%} full.{advice}"
    return [Problem(reason=Reason.DISK_NEARLY_FULL, message=message, severity=Severity.WARNING)]


class _Reading(NamedTuple):
    pid: int | None
    counted_at: float
    records: int
    busy_seconds: float


class Rates:
    """The input rate and busy fraction over the last few seconds; unknown until there are readings to compare."""

    def __init__(self) -> None:
        self.input_rate: float | None = None
        self.busy_fraction: float | None = None
        self._history: deque[tuple[float, list[_Reading]]] = deque()

    def observe(self, at: float, workers: Sequence[WorkerStatus]) -> None:
        self.input_rate = self.busy_fraction = None
        history = self._history
        latest = [
            _Reading(w.pid, w.counted_at / 1000, sum(w.counters.records_in.values()), w.counters.busy_seconds)
            for w in workers
            if w.counted_at is not None and w.plan is not None
        ]
        if history and [old.pid for old in history[0][1]] != [new.pid for new in latest]:
            history.clear()  # a new process counts from zero
        history.append((at, latest))
        while len(history) > 2 and at - history[1][0] >= RATE_WINDOW_SECONDS:
            history.popleft()
        spans = [(old, new, new.counted_at - old.counted_at) for old, new in zip(history[0][1], latest, strict=True)]
        if spans and len(spans) == len(workers) and all(seconds > 0 for _, _, seconds in spans):
            self.input_rate = sum((new.records - old.records) / seconds for old, new, seconds in spans)
            busy = [min(1.0, (new.busy_seconds - old.busy_seconds) / seconds) for old, new, seconds in spans]
            self.busy_fraction = sum(busy) / len(busy)


def _redacted(problem: Problem) -> Problem:
    return msgspec.structs.replace(problem, message=redact(problem.message))
