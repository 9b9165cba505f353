import itertools

import pytest
from msgspec.structs import replace

from tailrace.coordination.assignment import Holdings
from tailrace.coordination.follower import Follower
from tailrace.coordination.formats import Copy, Identity, Member, Offer, Plan, Reset, Revocation, Verdict
from tailrace.coordination.roster import Settings
from tailrace.topology import TaskId
from tests.unit.coordination.office import V1, V2

TASK = TaskId(0, 0)
ME = Identity("a", "pod-a")
MINE = Member(ME, "app-a-0", "v1", active=(TASK,))
OTHER = Member(Identity("b", "pod-b"), "app-b-0", "v1")
PLAN = Plan(version=1, number=5, epoch=1, layout=V1, members=(MINE,))


def follower(plan=PLAN, identity=ME, **settings):
    ids = map(str, itertools.count())
    made = Follower("app", identity, "v1", V1.lock, Settings(**settings), ids.__next__)
    made.opened(made.begin_incarnation(), 0)
    made.saw_plan(plan)
    return made


def working():
    made = follower()
    made.offered(Offer(1, V1))
    made.held(Holdings(made.assignment, frozenset({TASK}), (Copy(TASK, 0, 50_000),)))
    assert made.report_due(0).active == (TASK,)
    return made


def test_an_incarnation_is_reported_only_once_it_is_open_and_inherits_no_task():
    worker = working()
    incarnation = worker.begin_incarnation()
    assert worker.report_due(9) is None
    given_up = worker.report_due(10)
    assert (given_up.incarnation, given_up.phase) == ("app-a-0", "stopped")
    worker.opened(incarnation, 100)
    report = worker.report_due(100)
    assert (report.incarnation, report.plan, report.active) == ("app-a-1", 0, ())
    assert (worker.assignment.active, worker.assignment.fenced) == (frozenset(), False)


def test_a_plan_is_acknowledged_only_once_the_data_loop_has_acted_on_it():
    worker = working()
    worker.saw_plan(replace(PLAN, number=6, members=(replace(MINE, active=()),)))
    assert worker.report_due(10).plan == 5
    worker.held(Holdings(worker.assignment))
    assert worker.report_due(10).plan == 6


@pytest.mark.parametrize("change", [{"members": ()}, {"fenced": ("app-a-0",)}])
def test_a_worker_learns_from_the_plan_that_it_was_fenced(change):
    worker = working()
    worker.saw_plan(replace(PLAN, number=6, **change))
    assert (worker.assignment.fenced, worker.assignment.active) == (True, frozenset())


def test_progress_is_reported_periodically_and_catching_up_at_once():
    worker = working()
    worker.held(Holdings(worker.assignment, frozenset({TASK}), (Copy(TASK, 10, 49_990),)))
    assert worker.report_due(4.9) is None
    assert worker.report_due(5) is not None
    worker.held(Holdings(worker.assignment, frozenset({TASK}), (Copy(TASK, 45_000, 5_000),)))
    assert worker.report_due(5.01) is not None


def test_the_first_report_waits_a_little_for_the_disks_contents():
    worker = follower()
    assert worker.report_due(1) is None
    assert worker.report_due(2).offer is None


def test_only_inputs_that_the_plan_lacks_are_reported():
    worker = follower(replace(PLAN, consumed={"input": (0,)}))
    worker.held(Holdings(worker.assignment, consumed=frozenset({("input", 0), ("input", 1)})))
    assert worker.report_due(10).consumed == {"input": (1,)}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"owner": "team/other"}, "OwnedByAnother"),
        ({"resets": (Reset("r", "earliest", "clear", "started"),)}, "Resetting"),
        ({"discarding": ("changelog",)}, "Resetting"),
        ({"halted": "Topic input has grown."}, "PartitionsChanged"),
    ],
)
def test_a_refused_worker_runs_nothing(change, reason):
    assignment = follower(replace(PLAN, **change)).assignment
    assert (assignment.refusal.reason, assignment.active) == (reason, frozenset())


def test_another_topology_gets_no_assignment_until_it_is_checked_and_a_reset_voids_the_verdict():
    plan = replace(PLAN, layout=V2)
    worker = follower(plan)
    assert (worker.assignment, worker.plan_to_check()) == (None, plan)
    worker.checked(Verdict("v2", objections=("Store counts is removed.",)), plan)
    assert "Store counts is removed." in worker.assignment.refusal.message
    assert worker.plan_to_check() is None
    worker.saw_plan(replace(plan, epoch=2))
    assert worker.assignment.refusal is None
    assert worker.plan_to_check() is not None


def test_a_new_revision_of_the_same_topology_is_checked_and_a_known_one_is_not():
    plan = replace(PLAN, revisions=("old",))
    assert follower(plan, replace(ME, revision="new")).plan_to_check() == plan
    assert follower(plan, replace(ME, revision="old")).plan_to_check() is None


@pytest.mark.parametrize(
    ("other", "expected"),
    [(OTHER, True), (replace(OTHER, draining=True), False), (replace(OTHER, fingerprint=None), False)],
)
def test_a_drain_is_worth_waiting_for_only_if_another_worker_could_take_over(other, expected):
    assert follower(replace(PLAN, members=(MINE, other))).assignment.has_successor is expected


def test_more_standbys_than_other_pods_is_a_warning():
    assignment = follower(standby_replicas=1).assignment
    assert assignment.active == {TASK}
    assert "takes 2 pods, and 1 is running" in assignment.warnings[0]
    assert follower(replace(PLAN, members=(MINE, OTHER)), standby_replicas=1).assignment.warnings == ()


def test_a_leader_leaves_only_once_no_task_is_between_two_workers():
    moving = follower(replace(PLAN, members=(replace(OTHER, revoked=(Revocation(TASK, 5),)),)))
    assert (moving.may_leave(leading=True), moving.may_leave(leading=False)) == (False, True)
    assert follower(replace(PLAN, members=(OTHER,))).may_leave(leading=True)


def test_only_the_first_survivor_evicts():
    third = Member(Identity("c", "pod-c"), "app-c-0")
    plan = replace(PLAN, members=(MINE, OTHER, third))
    assert follower(plan, OTHER.identity).to_evict({"app-a-0"}) == [MINE]
    assert follower(plan, third.identity).to_evict({"app-a-0"}) == []
    assert follower(plan, third.identity).to_evict({"app-a-0", "app-b-0"}) == [MINE, OTHER]


def test_a_revision_is_checked_again_once_another_has_run():
    plan = replace(PLAN, revisions=("old", "new"))
    assert follower(plan, replace(ME, revision="old")).plan_to_check() == plan


def test_a_verdict_that_rests_on_empty_topics_is_renewed_once_nothing_runs():
    worker = follower(replace(PLAN, layout=V2))
    worker.checked(Verdict("v2", as_of=0), worker.plan)
    assert worker.plan_to_check() is None
    worker.saw_plan(idle := replace(PLAN, layout=V2, number=6, members=(OTHER,)))
    assert worker.plan_to_check() == idle
    worker.checked(Verdict("v2", as_of=6), idle)
    assert worker.plan_to_check() is None


def test_other_nested_fields_under_the_same_fingerprint_are_checked_with_or_without_a_revision():
    plan = replace(PLAN, layout=replace(V1, lock={"nested": "cents"}))
    worker = follower(plan)
    assert (worker.assignment, worker.plan_to_check(), worker.is_at_work) == (None, plan, False)


def test_a_worker_is_checked_again_when_the_lock_changes_and_keeps_its_verdict_meanwhile():
    worker = working()
    worker.saw_plan(newer := replace(PLAN, number=6, layout=replace(V1, lock={"nested": "paid"})))
    assert (worker.plan_to_check(), worker.is_at_work, worker.assignment.active) == (newer, True, {TASK})
    worker.checked(Verdict("v1", objections=("Field paid is gone.",)), newer)
    assert (worker.plan_to_check(), worker.assignment.active) == (None, frozenset())
    worker.saw_plan(back := replace(PLAN, number=7))
    assert (worker.plan_to_check(), worker.assignment.active) == (back, frozenset())
