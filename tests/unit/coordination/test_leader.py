import pytest
from msgspec.structs import replace

from tailrace.coordination import edits
from tailrace.coordination.formats import (
    Copy,
    Identity,
    Layout,
    Offer,
    Reset,
    Saved,
    SavedOffset,
    Skip,
    Verdict,
    encode,
)
from tailrace.coordination.leader import DeleteTopics, Fence, OpenLog, ReadOffsets, ReadPlan, WritePlan
from tests.unit.coordination.office import END, V1, V2, Office


def test_at_rest_nothing_is_written():
    office = Office("a", "b", "c", standby_replicas=1)
    office.now += 3600
    assert office.act() == []


def test_a_revoked_task_is_granted_only_after_a_report_of_that_plan_without_it():
    office = Office("a", layout=replace(V1, stateful=()))
    office.join("b", office.plan.layout)
    office.act()
    kept, revoking = office.member("a").active, office.plan.number
    for plan, active in ((revoking - 1, kept), (revoking, tuple(V1.task_ids()))):
        office.report("a", plan=plan, active=active)
        office.act()
        assert office.loads == {"a": 2, "b": 0}
    office.report("a", plan=revoking, active=kept)
    office.act()
    assert (office.loads, office.fenced) == ({"a": 2, "b": 2}, [])


def test_a_revocation_that_is_not_answered_ends_in_a_fence():
    office = Office("a", layout=replace(V1, stateful=()))
    office.join("b", office.plan.layout)
    office.act()
    office.now = 29
    assert office.act() == []
    assert office.leader.deadline(29) == 30
    office.now = 30
    assert [type(action) for action in office.act()] == [Fence, WritePlan]
    assert (office.loads, office.plan.fenced) == ({"b": 4}, ("a-1",))


def test_a_retiring_leader_finishes_the_hand_overs_under_way_and_starts_none():
    office = Office("a", layout=replace(V1, stateful=()))
    office.join("b", office.plan.layout)
    office.act()
    office.leader.retire()
    office.join("c", office.plan.layout)
    office.join("d", office.plan.layout)
    office.settle()
    assert (office.loads["a"], sum(office.loads.values())) == (2, 4)


def test_a_suspects_tasks_go_to_caught_up_standbys_at_once():
    office = Office("a", "b", standby_replicas=1)
    office.leader.roster.suspects = frozenset({"a-1"})
    assert office.act()[0] == Fence(("a-1",))
    assert office.loads == {"b": 4}


def test_with_no_other_copy_tasks_wait_for_their_disk_until_the_session_timeout():
    office = Office("a", "b")
    office.vanish("a")
    office.act()
    assert office.loads == {"b": 2}
    assert len(office.member("b").standby) == 2
    office.now = office.leader.deadline(9)
    office.act()
    assert (office.now, office.loads) == (10, {"b": 4})


def test_a_restarted_worker_gets_its_tasks_back_at_once_and_its_predecessor_is_fenced():
    office = Office("a", "b")
    tasks, late = office.member("a").active, office.reports["a"]
    office.join("a", incarnation="a-2", copies=tuple(Copy(task, END) for task in tasks))
    office.act()
    office.leader.roster.note_report(late, office.now)
    office.act()
    assert (office.member("a").incarnation, office.member("a").active, office.fenced) == ("a-2", tasks, ["a-1"])


def test_a_new_leader_leaves_alone_a_member_that_it_has_not_heard_from():
    old = Office("a", "b")
    leader = Office(plan=replace(old.plan, members=()))
    leader.plan = replace(old.plan, number=99)
    leader.leader.saw_plan(leader.plan)
    leader.leader.roster.group = frozenset("ab")
    leader.leader.roster.note_report(old.reports["a"], 0)
    leader.act()
    assert (leader.plan.members, leader.fenced) == (old.plan.members, [])


def test_a_member_list_that_was_never_read_is_not_an_empty_one():
    office = Office("a")
    office.leader.roster.group = None
    assert office.act() == []


def test_a_plan_from_elsewhere_or_a_failure_makes_the_leader_open_and_then_read():
    office = Office("a")
    office.plan = edits.with_skips(office.plan, [Skip("input", 0, 7)], {"input": "id"})
    office.leader.saw_plan(office.plan)
    assert office.act() == [OpenLog(), ReadPlan()]
    office.leader.failed()
    assert office.act() == [OpenLog(), ReadPlan()]
    office.join("b")
    office.settle()
    assert office.plan.skips == (Skip("input", 0, 7),)


def test_the_leader_keeps_off_the_log_during_a_reset_even_if_its_read_is_overtaken():
    office = Office("a")
    started = edits.begin_reset(office.plan, Reset("r", "earliest", "clear", "started"))
    office.leader.saw_plan(started)
    assert office.act() == []
    office.plan = edits.finish_reset(started, Saved(), 0)
    office.leader.saw_plan(office.plan)
    office.leader.succeeded(ReadPlan(), 0, started)
    assert office.act()[:2] == [OpenLog(), ReadPlan()]


def test_a_reset_that_replaces_an_interrupted_clearing_one_clears_too():
    plan = Office("a").plan
    interrupted = edits.begin_reset(plan, Reset("first", "earliest", "clear", "started"))
    done = edits.finish_reset(edits.begin_reset(interrupted, Reset("second", "latest", "keep", "started")), Saved(), 0)
    assert (done.epoch, done.topics, done.unfinished_reset) == (plan.epoch + 1, {}, None)
    assert [reset.id for reset in done.resets] == ["first", "second"]


def test_a_worker_with_tasks_from_a_deleted_plan_is_fenced_before_they_are_granted():
    office = Office()
    office.join("a", epoch=1, active=tuple(V1.task_ids()))
    office.join("b")
    assert office.act()[0] == Fence(("a-1",))


def test_offsets_are_saved_when_the_last_worker_stops_and_restored_with_the_next_grant():
    office = Office("a")
    office.report("a", consumed={"input": (0, 1)})
    office.act()
    office.group_offsets = saved = Saved(
        (SavedOffset("input", 0, 5, "clock"), SavedOffset("input", 1, 9)), {"input": "id"}
    )
    office.report("a", phase="stopped", active=())
    office.act()
    assert (office.plan.members, office.plan.saved) == ((), saved)
    office.join("b")
    (write,) = office.act()
    assert (write.restore, write.plan.saved, write.plan.consumed) == (saved, Saved(), {"input": (0, 1)})


@pytest.mark.parametrize("reported", [{}, {"input": (0,)}])
def test_offsets_are_saved_even_of_inputs_that_no_report_has_named_yet(reported):
    office = Office("a")
    office.report("a", consumed=reported)
    office.act()
    office.group_offsets = Saved((SavedOffset("input", 3, 5),), {"input": "id"})
    office.report("a", phase="stopped", active=())
    assert ReadOffsets({"input": (0, 1, 2, 3)}) in office.act()
    assert office.plan.saved == office.group_offsets
    office.join("b")
    office.act()
    assert office.plan.consumed == {"input": (*reported.get("input", ()), 3)}


def test_a_leader_that_is_leaving_does_not_wake_a_stopped_application():
    office = Office("a")
    office.group_offsets = Saved((SavedOffset("input", 0, 5),), {"input": "id"})
    office.report("a", phase="stopped", active=())
    office.act()
    assert office.leader.retire() == office.plan.number
    office.join("b")
    assert office.act() == []
    assert office.plan.saved == office.group_offsets


def test_an_input_that_is_no_longer_read_is_still_known_to_have_been():
    office = Office("a", layout=replace(V1, partitions={"input": 4, "dropped": 4, "repartition": 4}))
    offer = replace(office.reports["a"].offer, topics={"changelog": "id-1", "repartition": "id-2"})
    office.report("a", offer=offer, consumed={"input": (0,), "dropped": (1,), "repartition": (2,)})
    office.act()
    office.report("a", phase="stopped", active=())
    office.join("b", V2)
    office.settle()
    assert (office.plan.layout, office.plan.consumed) == (V2, {"input": (0,), "dropped": (1,)})


def test_a_topic_id_once_recorded_is_kept():
    office = Office("a")
    office.report("a", offer=Offer(office.plan.epoch, V1, {"changelog": "id-2", "other": "id-3"}))
    office.act()
    assert office.plan.topics == {"changelog": "id-1", "other": "id-3"}


def grow(office):
    grown = replace(office.plan.layout, tasks={0: 6}, partitions={"input": 6})
    office.report("a", offer=Offer(office.plan.epoch, grown))
    office.settle()


def test_new_partitions_extend_a_stateless_application():
    office = Office("a", "b", layout=replace(V1, stateful=()))
    grow(office)
    assert (office.loads, office.plan.layout.partitions) == ({"a": 3, "b": 3}, {"input": 6})


def test_new_partitions_stop_a_stateful_application():
    office = Office("a", "b")
    grow(office)
    assert (office.loads, office.plan.layout) == ({"a": 0, "b": 0}, V1)
    assert "input has 6 partitions, and the state was built on 4" in office.plan.halted


def test_another_owner_gets_nothing_until_the_first_has_no_worker():
    office = Office("a")
    office.join("b", owner="team/other")
    office.settle()
    assert (office.plan.owner, office.loads) == ("", {"a": 4})
    office.vanish("a")
    office.settle()
    assert office.plan.owner == ""  # it may only be restarting
    office.now += 10
    office.settle()
    assert (office.plan.owner, office.loads) == ("team/other", {"b": 4})


def test_a_new_topology_warms_up_and_takes_over_at_half_the_pods_for_good():
    office = Office("a", "b")
    office.join("c", V2)
    office.settle()
    assert (office.plan.layout, len(office.member("c").standby)) == (V1, 4)
    office.join("d", V2)
    office.act()
    assert office.loads == {"a": 2, "b": 2, "c": 0, "d": 0}  # d has not caught up
    office.settle()
    assert (office.plan.layout, office.loads) == (V2, {"a": 0, "b": 0, "c": 2, "d": 2})

    for worker in "ab":
        office.report(worker, verdict=Verdict("v2"))
    office.report("c", phase="draining")
    office.settle()
    assert office.plan.layout == V2
    office.report("d", phase="draining")
    office.settle()
    assert (office.plan.layout, office.plan.retired, office.fenced) == (V1, ("v2",), [])


@pytest.mark.parametrize("verdict", [None, Verdict("v0"), Verdict("v1", objections=("No.",))])
def test_a_topology_that_has_not_passed_the_check_never_takes_over(verdict):
    office = Office("a")
    office.join("b", V2, verdict=verdict)
    office.vanish("a")
    office.now += 60
    office.settle()
    assert (office.plan.layout, office.loads, office.member("b").standby) == (V1, {"b": 0}, ())


def test_a_lossy_switch_deletes_only_recorded_topics_once_nothing_runs_and_voids_the_disks():
    office = Office("a")
    epoch = office.plan.epoch
    office.join("b", V2, verdict=Verdict("v1", discards=("changelog", "someone-elses")))
    office.settle()
    at = office.actions.index(DeleteTopics({"changelog": "id-1"}))
    assert not any(member.active or member.revoked for member in office.actions[at - 1].plan.members)
    assert (office.plan.layout, office.plan.topics, office.plan.discarding) == (V2, {}, ())
    assert office.plan.epoch > epoch


def test_a_plan_for_a_thousand_tasks_on_a_hundred_workers_fits_in_one_record():
    layout = Layout("v1", {}, dict.fromkeys(range(10), 100), stateful=tuple(range(10)))
    names = [f"{number:032}" for number in range(100)]
    office = Office(*names, layout=layout, standby_replicas=2)
    assert set(office.loads.values()) == {10}
    assert sum(len(member.standby) for member in office.plan.members) == 2000
    assert len(encode(office.plan)) < 100_000  # a tenth of Kafka's default limit


def test_a_revision_is_proven_only_by_joining_alone_and_only_until_another_runs():
    office = Office()

    def start(worker, revision):
        office.join(worker, identity=Identity(worker, f"pod-{worker}", revision=revision))
        office.settle()
        return office.plan.revisions

    assert start("a1", "A") == ("A",)
    assert start("b1", "B") == start("a2", "A") == ()
    office.vanish("b1")
    office.now += 60
    office.settle()
    assert office.plan.revisions == ()  # no worker of A has seen B's last writes
    assert start("a3", "A") == ("A",)


def test_a_verdict_that_rests_on_empty_topics_counts_only_for_a_plan_under_which_nothing_ran():
    office = Office("a")
    office.join("b", V2, verdict=Verdict("v1", as_of=0))
    office.settle()
    assert (office.plan.layout, office.plan.is_idle) == (V1, True)
    office.report("b", verdict=Verdict("v1", as_of=office.plan.number))
    office.settle()
    assert (office.plan.layout, office.loads) == (V2, {"a": 0, "b": 4})


def test_the_plan_holds_the_lock_of_the_last_worker_to_be_found_fit_for_as_long_as_it_runs():
    office, newer = Office("a"), replace(V1, lock={"nested": "tip"})
    office.report("a", verdict=Verdict("v1"))
    office.join("unchecked", replace(V1, lock={"nested": "paid"}), verdict=None)
    office.settle()
    assert office.plan.layout == V1
    office.join("b", newer)
    office.settle()
    assert (office.plan.layout, office.plan.retired) == (newer, ())
    office.vanish("b")
    office.now += 60
    office.settle()
    assert office.plan.layout == V1
