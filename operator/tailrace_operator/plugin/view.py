"""A StreamApp and its pods, as text."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from tailrace.cli.output.status_view import drops, live_rate, staleness, waits
from tailrace.cli.output.terminal import plural, printable, table
from tailrace.spec.status import PodStatus, Restoration, Role, Task, TaskState
from tailrace_operator.names import Object
from tailrace_operator.plan.pods import Pod, reports, total_lag
from tailrace_operator.status import AppStatus

_BAR = 20


def render(resource: Object, pods: Sequence[Pod], silent: Mapping[str, str]) -> RenderableType:
    status = AppStatus.of(resource)
    parts: list[RenderableType] = [_headline(resource, status, pods), *_facts(resource, status)]
    if pods:
        parts += ["", table(("Pod", "State", "Revision", "Active", "Standby", "Lag", "Busy", "Disk"), map(_row, pods))]
    restoring = [
        (pod.name, task.id, task.role, _bar(task.restoration), task.restoration.left, _time_left(task.restoration))
        for pod in pods
        for task in ([] if pod.report is None else pod.report.tasks)
        if task.restoration is not None
    ]
    if restoring:
        parts += ["", table(("Restoring", "Task", "As", "Progress", "Records left", "Time left"), restoring)]
    if (dropped := drops(reports(pods))).row_count:
        parts += ["", dropped]
    notes = [pod.describe(problem) for pod in pods for problem in pod.problems]
    notes += [pod.fault for pod in pods if pod.fault is not None and pod.fault not in notes]
    troubles = [_line(note.reason, note.message, "red") for note in notes]
    troubles += [*waits(reports(pods)), *staleness(reports(pods))]
    troubles += [_line("NoAnswer", f"{name}: {why}", "yellow") for name, why in sorted(silent.items())]
    return Group(*parts, *([""] if troubles else []), *troubles)


def _headline(resource: Object, status: AppStatus, pods: Sequence[Pod]) -> Text:
    ready, lag = status.condition("Ready"), total_lag(pods)
    lag = status.lag if lag is None and not any(pod.report for pod in pods) else lag
    rate = None if lag is None else live_rate(reports(pods))
    figures = [
        f"{sum(pod.ready for pod in pods)} of {len(pods)} pods ready",
        f"lag {'unknown' if lag is None else f'{lag:,}'}",
        *([] if rate is None else [f"{plural(round(rate), 'record')}/s"]),
    ]
    state = ("Unknown", "yellow") if ready is None else (ready.reason, "green" if ready.status == "True" else "yellow")
    name = "{namespace}/{name}".format(**resource["metadata"])
    return Text.assemble((name, "bold"), "  ", (printable(state[0]), state[1]), "  ", ", ".join(figures))


def _facts(resource: Object, status: AppStatus) -> Iterator[Text]:
    if status.observed_generation != resource["metadata"]["generation"]:
        yield _line("Waiting", "no operator has seen the latest spec. Does one serve this namespace?", "yellow")
    for name, colour in (("Degraded", "red"), ("Progressing", "yellow")):
        if (condition := status.condition(name)) is not None and condition.status == "True":
            yield _line(name, f"{condition.reason}: {condition.message}", colour)
    if status.rollout is not None:
        stable = status.stable_revision or "none yet"
        yield _line("Revision", f"{status.revision} ({status.rollout.phase}); stable: {stable}")
    if status.autoscaling is not None:
        yield _line("Autoscaling", f"{status.autoscaling.reason}: {status.autoscaling.message}")
    if status.reset is not None:
        yield _line("Reset", f"{status.reset.id} ({status.reset.phase})")


def _line(label: str, message: str, colour: str = "dim") -> Text:
    return Text.assemble((f"{printable(label):<12} ", colour), printable(message))


def _row(pod: Pod) -> tuple[object, ...]:
    report = pod.report or PodStatus()
    state = pod.body.get("status", {}).get("phase", "Pending").lower() if pod.report is None else report.state
    colour = "red" if pod.fault is not None else "green" if pod.ready else "yellow"
    active = [task for task in report.tasks if task.role == Role.ACTIVE]
    copies = [task for task in report.tasks if task.role != Role.ACTIVE]
    known = (pod.name, Text(printable("leaving" if pod.leaving else state), colour), pod.revision)
    if pod.report is None:
        return known
    return (
        *known,
        _tasks(active),
        _tasks(copies),
        report.lag,
        None if report.busy_fraction is None else f"{report.busy_fraction:.0%}",
        None if report.disk is None else f"{report.disk.used_fraction:.0%}",
    )


def _tasks(tasks: Sequence[Task]) -> Text:
    colours: dict[str, str] = {TaskState.PARKED: "red", TaskState.RESTORING: "yellow"}
    return Text(" ").join(Text(printable(task.id), colours.get(task.state, "")) for task in tasks) or Text("-", "dim")


def _bar(restoration: Restoration) -> Text | None:
    if restoration.fraction is None:
        return None
    filled = int(restoration.fraction * _BAR)
    return Text.assemble(("█" * filled, "green"), ("░" * (_BAR - filled), "dim"), f" {restoration.fraction:.0%}")


def _time_left(restoration: Restoration) -> str | None:
    return None if restoration.seconds_left is None else f"{restoration.seconds_left:,.0f} s"
