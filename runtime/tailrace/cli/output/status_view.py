"""An app's pods, as text."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

from msgspec.structs import astuple
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tailrace.cli.output.terminal import duration, plural, printable, table
from tailrace.config.memory import MIB
from tailrace.spec.status import (
    Holdup,
    PodStatus,
    Problem,
    Restoration,
    Role,
    Severity,
    State,
    Task,
    TaskState,
    WorkerStatus,
    known_sum,
)

_COLOURS: dict[str, str] = {State.RUNNING: "green", State.FAILED: "red", TaskState.PARKED: "red"}


def render(pods: Sequence[PodStatus], *more: Table) -> RenderableType:
    tables = [each for each in (_tasks(pods), drops(pods), *more) if each.row_count]
    return Group(headline(pods), *tables, *waits(pods), *staleness(pods), *map(problem_line, problems(pods)))


def headline(pods: Sequence[PodStatus]) -> Text:
    order = list(map(str, State))
    state = min((pod.state for pod in pods), key=lambda state: order.index(state) if state in order else 0)
    is_whole = sum(len(pod.active_tasks) for pod in pods) >= max(pod.task_count or 0 for pod in pods)
    lag = known_sum(pod.lag for pod in pods) if is_whole else None
    facts = [plural(sum(len(pod.workers) for pod in pods), "worker"), f"lag {'unknown' if lag is None else f'{lag:,}'}"]
    if is_whole and (rate := live_rate(pods)) is not None:
        facts.append(f"{plural(round(rate), 'record')}/s")
    return Text.assemble((printable(pods[0].application_id or ""), "bold"), "  ", _state(state), "  ", ", ".join(facts))


def live_rate(pods: Sequence[PodStatus]) -> float | None:
    """Records a second in all, unless some pod's share is unknown or old."""
    rates = [pod.input_rate for pod in pods if pod.input_rate is not None]
    is_stale = any(worker.stale is not None for pod in pods for worker in pod.workers)
    return sum(rates) if rates and len(rates) == len(pods) and not is_stale else None


def problems(pods: Sequence[PodStatus]) -> list[Problem]:
    return list(dict.fromkeys(problem for pod in pods for problem in pod.problems))


def drops(pods: Sequence[PodStatus]) -> Table:
    """What each step has dropped since the workers started, most first."""
    counts: Counter[tuple[str, str]] = Counter()
    for worker in (worker for pod in pods for worker in pod.workers):
        for step, dropped in worker.counters.drops.items():
            counts.update({(step, reason): count for reason, count in dropped.by_reason.items()})
    return table(("Dropped by", "Reason", "Records"), ((*place, count) for place, count in counts.most_common()))


def memory(pods: Sequence[PodStatus]) -> Table:
    """Each pod's workers together, in MiB."""
    headings = ("Memory, MiB", "Fetches", "Write buffer", "Caches", "RocksDB", "In-memory stores", "Rest")
    rows = []
    for pod in pods:
        if uses := [astuple(worker.memory) for worker in pod.workers if worker.memory is not None]:
            sums = (known_sum(sizes) for sizes in zip(*uses, strict=True))
            rows.append(
                (pod.pod or pod.endpoint or "", *(None if size is None else round(size / MIB) for size in sums))
            )
    return table(headings, rows)


def waits(pods: Sequence[PodStatus]) -> list[Text]:
    """A line for each task that others wait for."""
    return [
        Text.assemble(
            (f"Waiting for {duration(holdup.seconds)}: ", "yellow"),
            printable(str(holdup)),
            no_wrap=False,
            overflow="fold",
        )
        for holdup in Holdup.among(task for pod in pods for task in pod.tasks)
    ]


def staleness(pods: Sequence[PodStatus]) -> list[Text]:
    """A line for each cause of figures that are not live. A silent worker has a problem that says so."""
    workers = [worker for pod in pods for worker in pod.workers if not worker.is_silent]
    causes = {worker.stale.message: worker.stale.seconds for worker in workers if worker.stale is not None}
    return [
        Text.assemble((f"For {duration(seconds)}: ", "yellow"), printable(message), no_wrap=False, overflow="fold")
        for message, seconds in causes.items()
    ]


def _tasks(pods: Sequence[PodStatus]) -> Table:
    """A column that would say nothing is left out, since a terminal may be narrow."""
    is_timed = any(task.event_time_lag_seconds is not None for pod in pods for task in pod.tasks)
    headings = ("Pod", "Task", "Role", "State", "Lag", "Behind", "Reading")
    shown = (len(pods) > 1, True, True, True, True, is_timed, True)
    rows = (
        (pod.pod or pod.endpoint, task.id, task.role, _task_state(task, worker), *_progress(task))
        for pod in pods
        for worker in pod.workers
        for task in worker.tasks
    )
    return table(compress(headings, shown), (compress(row, shown) for row in rows))


def _task_state(task: Task, worker: WorkerStatus) -> Text:
    if worker.is_silent:
        return _state("unknown")
    return _state(task.state if task.waiting is None else f"waits for {task.waiting.task}")


def _state(state: str) -> Text:
    return Text(printable(state), _COLOURS.get(state, "yellow"))


def _progress(task: Task) -> tuple[int | None, str | None, str]:
    """Its lag in offsets and in event time, and what it reads."""
    if task.restoration is not None:
        return task.restoration.left, "", _restoring(task.restoration)
    if task.role != Role.ACTIVE:
        return task.changelog_lag, "", "changelogs"
    lag = known_sum(source.lag for source in task.inputs) if task.inputs else None
    behind = None if task.event_time_lag_seconds is None else duration(task.event_time_lag_seconds)
    return lag, behind, ", ".join(f"{source.topic}/{source.partition}" for source in task.inputs)


def _restoring(restoration: Restoration) -> str:
    done = "" if restoration.fraction is None else f", {restoration.fraction:.0%} done"
    left = "" if restoration.seconds_left is None else f", {restoration.seconds_left:,.0f} s left"
    return f"changelogs{done}{left}"


def problem_line(problem: Problem) -> Text:
    colour = "red" if problem.severity == Severity.ERROR else "yellow"
    parts = (f"{printable(problem.reason)}: ", colour), printable(problem.message)
    return Text.assemble(*parts, no_wrap=False, overflow="fold")  # a live view would cut the remedy off
