"""What the next plan should say. This is all policy: whatever it wishes, `leader` grants only what is safe."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from tailrace.coordination.assignor import Candidate, Placement, assign
from tailrace.coordination.formats import Layout, Member, Plan, Report
from tailrace.coordination.roster import Settings
from tailrace.topology import TaskId

HISTORY = 8  # how many fingerprints a plan remembers


@dataclass(slots=True)
class Wishes:
    """By worker id."""

    fingerprints: dict[str, str] = field(default_factory=dict)
    active: defaultdict[str, set[TaskId]] = field(default_factory=lambda: defaultdict(set))
    standby: defaultdict[str, set[TaskId]] = field(default_factory=lambda: defaultdict(set))


@dataclass(frozen=True, slots=True)
class _Cohort:
    """The workers that are fit to run one topology."""

    layout: Layout
    reports: list[Report]

    @property
    def pods(self) -> set[str]:
        return {report.identity.pod for report in self.reports if report.phase == "running"}


def revise(
    plan: Plan, present: Sequence[Report], expected: Sequence[Report], settings: Settings
) -> tuple[Plan, Wishes]:
    """Bring all but the members up to date, and say who should run what.

    `plan.members` must be the incarnations that still count, with the tasks that they may still hold.
    """
    plan = _settle_owner(plan, present, expected)
    present = [report for report in present if report.identity.owner == plan.owner]
    plan = _record_consumed(plan, present)
    if plan.discarding:
        return plan, Wishes()
    admitted = _without_strangers(plan, present)
    cohorts = _cohorts(plan, admitted)
    if plan.layout is None:
        if not cohorts:
            return plan, Wishes()
        plan = replace(plan, layout=max(cohorts.values(), key=lambda cohort: len(cohort.reports)).layout)
        cohorts = _cohorts(plan, admitted)
    plan = _record_offers(plan, cohorts.values())
    assert plan.layout is not None
    wishes = Wishes({r.identity.worker: fingerprint for fingerprint, c in cohorts.items() for r in c.reports})
    if plan.halted is not None:
        return plan, wishes

    current = _Cohort(plan.layout, cohorts.pop(plan.layout.fingerprint, _Cohort(plan.layout, [])).reports)
    expected = [r for r in expected if r.offer is not None and _offers(r, plan.layout) and r.offer.epoch == plan.epoch]
    warm = [cohort for cohort in cohorts.values() if _warm_up(plan, cohort, settings, wishes)]
    successor = _successor(plan, current, list(cohorts.values()), warm, bool(expected) or bool(_unheard(plan, present)))
    if successor is None:
        if not plan.moving:
            _run(plan, current, present, expected, settings, wishes)
    elif plan.is_idle and all(r.verdict is None or r.verdict.as_of in (None, plan.number) for r in successor.reports):
        return revise(_switch(plan, successor), present, (), settings)
    return plan, wishes


def _settle_owner(plan: Plan, present: Sequence[Report], expected: Sequence[Report]) -> Plan:
    owners = [report.identity.owner for report in present]
    if plan.members or not owners or plan.owner in (*owners, *(report.identity.owner for report in expected)):
        return plan
    return replace(plan, owner=Counter(owners).most_common(1)[0][0])


def _without_strangers(plan: Plan, present: Sequence[Report]) -> list[Report]:
    """Of two programs that share an application id by mistake, the one that was admitted first goes on."""
    members = [member for member in plan.members if member.fingerprint is not None]
    known = {member.incarnation for member in members}
    admitted, kept = [member.identity for member in members if not member.draining], []
    for report in present:
        if report.incarnation in known or not any(map(report.identity.is_stranger_to, admitted)):
            kept.append(report)
            admitted += [report.identity] if report.incarnation not in known and report.offer is not None else []
    return kept


def _record_consumed(plan: Plan, present: Iterable[Report]) -> Plan:
    consumed = dict(plan.consumed)
    for report in present:
        if report.epoch == plan.epoch:
            for topic, partitions in report.consumed.items():
                consumed[topic] = tuple(sorted({*consumed.get(topic, ()), *partitions}))
    return replace(plan, consumed=consumed)


def _offers(report: Report, layout: Layout) -> bool:
    return report.offer is not None and report.offer.layout.fingerprint == layout.fingerprint


def _cohorts(plan: Plan, present: Iterable[Report]) -> dict[str, _Cohort]:
    cohorts: dict[str, _Cohort] = {}
    for report in present:
        offer, verdict = report.offer, report.verdict
        if offer is None or offer.epoch != plan.epoch:
            continue
        if (
            plan.layout is None
            or _offers(report, plan.layout)
            or (verdict is not None and verdict.against == plan.layout.fingerprint and not verdict.objections)
        ):
            cohorts.setdefault(offer.layout.fingerprint, _Cohort(offer.layout, [])).reports.append(report)
    return cohorts


def _record_offers(plan: Plan, cohorts: Iterable[_Cohort]) -> Plan:
    """Record topic ids and partition counts when they are first seen. Only a reset forgets them."""
    assert plan.layout is not None
    layout, topics, halted = plan.layout, plan.topics, None
    reports = [report for cohort in cohorts for report in cohort.reports]
    first_counts = layout.partitions | plan.first_counts
    global_starts: dict[str, tuple[int, ...]] = {}
    for report in reports:
        assert report.offer is not None
        global_starts |= {id: plan.global_starts.get(id, starts) for id, starts in report.offer.global_starts.items()}
        offered = report.offer.layout
        topics = report.offer.topics | topics
        for topic, count in offered.partitions.items():
            if layout.stateful and count != (pinned := layout.partitions.get(topic, count)):
                halted = (
                    f"Topic {topic} has {count} partitions, and the state was built on {pinned}, so keys would no "
                    f"longer meet their state. {growth_advice(pinned)}"
                )
        if _offers(report, layout) and halted is None:
            layout = _extended(layout, offered)
    current = [report for report in reports if _offers(report, layout)]
    layout = replace(layout, lock=_latest_lock(plan, current))
    plan = replace(plan, layout=layout, topics=topics, revisions=_proven(plan, current), halted=halted)
    first_counts = dict.fromkeys(layout.partitions, 0) | first_counts  # a topic that has come to match a pattern
    return replace(plan, first_counts=first_counts, global_starts=global_starts or plan.global_starts)


def growth_advice(pinned: int) -> str:
    return (
        "To build the state again, add .repartition() where the topology reads it, so that each key's old and new "
        "records meet, and run `tailrace reset`. Or reset to a time after the change, or read from a topic with "
        f"{pinned} partitions."
    )


def _latest_lock(plan: Plan, reports: Sequence[Report]) -> dict[str, Any]:
    """Locks with one fingerprint can differ in nested fields, and each upgrade must be compared with the last.

    So the plan takes the lock of a worker that has been found fit: as it joins, or once nobody runs the plan's own.
    """
    assert plan.layout is not None
    held, fingerprint = plan.layout.lock, plan.layout.fingerprint
    members = {member.incarnation for member in plan.members if member.fingerprint == fingerprint}
    offered = [(report, report.offer.layout.lock) for report in reports if report.offer is not None]
    is_in_use = any(lock == held for _, lock in offered)
    for report, lock in offered:
        is_checked = report.verdict is not None and report.verdict.against == fingerprint
        if is_checked and lock != held and (report.incarnation not in members or not is_in_use):
            return lock
    return held


def _proven(plan: Plan, reports: Sequence[Report]) -> tuple[str, ...]:
    """A revision is proven by joining while no other runs, and only until another does, which may write anything."""
    assert plan.layout is not None
    members = [member for member in plan.members if member.fingerprint == plan.layout.fingerprint]
    in_use = {member.identity.revision for member in members} | {report.identity.revision for report in reports}
    joining = {report.incarnation for report in reports} - {member.incarnation for member in members}
    if joining and len(in_use) == 1:
        return tuple(revision for revision in in_use if revision is not None)
    return plan.revisions[-1:] if in_use <= set(plan.revisions[-1:]) else ()


def _extended(layout: Layout, offered: Layout) -> Layout:
    if offered.partitions == layout.partitions and offered.tasks == layout.tasks:
        return layout
    return replace(
        layout,
        tasks={sub: max(count, layout.tasks.get(sub, 0)) for sub, count in offered.tasks.items()},
        partitions=dict(Counter(layout.partitions) | Counter(offered.partitions)),
    )


def _unheard(plan: Plan, present: Iterable[Report]) -> list[Member]:
    """Members whose reports a new leader has not seen yet. They are left as they are."""
    heard = {report.incarnation for report in present}
    return [member for member in plan.members if member.incarnation not in heard]


def _place(plan: Plan, cohort: _Cohort, tasks: Sequence[TaskId], settings: Settings) -> Placement:
    members = {m.incarnation: m for m in plan.members if m.fingerprint == cohort.layout.fingerprint}
    candidates = []
    for report in cohort.reports:
        member = members.get(report.incarnation)
        copies = report.copies if report.epoch == plan.epoch else ()
        candidates.append(
            Candidate(
                id=report.identity.worker,
                pod=report.identity.pod,
                zone=report.identity.zone,
                draining=report.phase != "running",
                active=frozenset(() if member is None else member.active),
                standby=frozenset(() if member is None else member.standby),
                caught_up=settings.caught_up(copies),
                positions={copy.task: copy.position for copy in copies},
            )
        )
    return assign(
        tasks,
        cohort.layout.stateful,
        candidates,
        standby_replicas=settings.standby_replicas,
        acceptable_lag=settings.acceptable_lag,
        max_warmups=settings.max_warmups,
    )


def _warm_up(plan: Plan, cohort: _Cohort, settings: Settings, wishes: Wishes) -> bool:
    """Have a waiting topology's workers follow the tasks that they would run, and tell whether they have caught up."""
    placement = _place(plan, cohort, cohort.layout.task_ids(), settings)
    for task, worker in placement.active.items():
        if task.subtopology in cohort.layout.stateful:
            for follower in (worker, *placement.standby.get(task, ())):
                wishes.standby[follower].add(task)
    return all(wishes.standby[r.identity.worker] <= settings.caught_up(r.copies) for r in cohort.reports)


def _successor(
    plan: Plan, current: _Cohort, waiting: Sequence[_Cohort], warm: Sequence[_Cohort], others_remain: bool
) -> _Cohort | None:
    for cohort in sorted(waiting, key=lambda cohort: -len(cohort.pods)):
        if not cohort.pods:
            break
        if not current.reports and not others_remain:
            return cohort
        if cohort in warm:
            # A switch at half the pods leaves the old topology with the other half, which must not win it back.
            if cohort.layout.fingerprint in plan.retired:
                if not current.pods and not others_remain:
                    return cohort
            elif len(cohort.pods) >= len(current.pods):
                return cohort
    return None


def _switch(plan: Plan, successor: _Cohort) -> Plan:
    assert plan.layout is not None
    layout = successor.layout
    retired = [each for each in (*plan.retired, plan.layout.fingerprint) if each != layout.fingerprint]
    discards = {topic for r in successor.reports if r.verdict is not None for topic in r.verdict.discards}
    # A user's topic is remembered when it is no longer read: the state has its records, and it may be read again.
    forgotten = plan.topics.keys() - layout.partitions.keys()
    left_behind = {
        topic: replace(each, is_behind=True) for topic, each in plan.placements.items() if topic in forgotten
    }
    return replace(
        plan,
        layout=layout,
        retired=tuple(retired[-HISTORY:]),
        revisions=(),
        discarding=tuple(sorted(discards & plan.topics.keys())),
        consumed={topic: partitions for topic, partitions in plan.consumed.items() if topic not in forgotten},
        placements=plan.placements | left_behind,
    )


def _run(
    plan: Plan,
    cohort: _Cohort,
    present: Sequence[Report],
    expected: Sequence[Report],
    settings: Settings,
    wishes: Wishes,
) -> None:
    out_of_reach = {task for member in _unheard(plan, present) for task in member.active}
    tasks = [task for task in cohort.layout.task_ids() if task not in out_of_reach]
    placement = _place(plan, cohort, tasks, settings)
    running = {task for member in plan.members for task in member.active}
    awaited = _better_off_waiting(cohort.reports, expected, settings) - running
    _prefer_last_copies(placement, cohort.reports)
    _prefer_clocks(placement, cohort.reports)
    for task, worker in placement.active.items():
        (wishes.standby if task in awaited else wishes.active)[worker].add(task)
    for task, followers in placement.standby.items():
        for follower in followers:
            wishes.standby[follower].add(task)


def _prefer_last_copies(placement: Placement, reports: Sequence[Report]) -> None:
    """A task that cannot be restored where it is placed goes to the disk that has most of it, which may repair it."""
    for stuck in reports:
        for task in (task for task in stuck.unrestorable if placement.active.get(task) == stuck.identity.worker):
            own = max((copy.position for copy in stuck.copies if copy.task == task), default=0)
            further = [
                (copy.position, report.identity.worker)
                for report in reports
                for copy in report.copies
                if copy.task == task and copy.position > own and report.phase == "running"
            ]
            if further:
                _move(placement, task, max(further)[1], reports)


def _prefer_clocks(placement: Placement, reports: Sequence[Report]) -> None:
    """A task that lacks its clocks where it is placed goes to the disk that has them."""
    for stuck in reports:
        for task in (task for task in stuck.clockless if placement.active.get(task) == stuck.identity.worker):
            holders = [
                (copy.position, report.identity.worker)
                for report in reports
                if report.phase == "running" and task not in report.clockless
                for copy in report.copies
                if copy.task == task and task in report.with_clocks
            ]
            if holders:
                _move(placement, task, max(holders)[1], reports)


def _move(placement: Placement, task: TaskId, worker: str, reports: Sequence[Report]) -> None:
    pods = {report.identity.worker: report.identity.pod for report in reports}
    placement.active[task] = worker
    placement.standby[task] = tuple(w for w in placement.standby.get(task, ()) if pods[w] != pods[worker])


def _better_off_waiting(here: Sequence[Report], expected: Sequence[Report], settings: Settings) -> set[TaskId]:
    """Tasks whose only good copy is on the disk of a worker that may be restarting."""

    def furthest(reports: Sequence[Report]) -> Mapping[TaskId, int]:
        copies = sorted((copy for report in reports for copy in report.copies), key=lambda copy: copy.position)
        return {copy.task: copy.position for copy in copies}

    if not expected:
        return set()
    reached = furthest(here)
    behind = {task for task, end in furthest(expected).items() if reached.get(task, 0) + settings.acceptable_lag < end}
    return behind.difference(*(settings.caught_up(report.copies) for report in here))
