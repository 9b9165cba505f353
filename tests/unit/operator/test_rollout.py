import random
from datetime import timedelta

import pytest

from tailrace.spec.status import Lock, Problem, Restoration, Task
from tailrace_operator.plan.actions import Apply
from tests.harness.planner_world import World, park, refuse


def image_of(pod):
    return pod["spec"]["containers"][0]["image"]


def test_pods_are_replaced_one_at_a_time_and_only_when_nothing_is_restoring():
    world = World(replicas=3).settle()
    world.restore_seconds = 8
    world.edit(image="good:2")
    world.settle()
    assert [name for name, _ in world.deleted_pods] == ["app-2", "app-1", "app-0"]
    for _, pods in world.deleted_pods:
        assert [pod.ready and not pod.restoring for pod in pods.values()] == [True] * 3
    assert world.status["stableRevision"] == world.status["revision"]


@pytest.mark.parametrize(
    ("disturb", "reason"),
    [
        (lambda worker: worker.tasks.append(Task(id="0_9", role="standby", state="restoring")), "app-0 is restoring"),
        (lambda worker: setattr(worker, "global_restoration", Restoration(left=9)), "app-0 is restoring"),
        (lambda worker: setattr(worker, "settled", False), "tasks are moving"),
    ],
)
def test_a_roll_waits_for_standbys_and_moving_tasks(disturb, reason):
    world = World(replicas=2).settle()
    world.touch_up = lambda _, report: disturb(report.workers[0])
    world.run(1).edit(image="good:2")
    assert world.run(30).deleted_pods == []
    assert reason in world.message("Progressing")


def test_a_roll_waits_for_a_pod_that_does_not_answer():
    world = World(replicas=2).settle()
    world.silent = {"app-0"}
    world.run(1).edit(image="good:2")
    assert world.run(30).deleted_pods == []
    assert "lag" not in world.status


def test_a_short_broker_outage_does_not_turn_a_roll_into_a_mass_restart():
    world = World(replicas=3).settle()

    def cut_off(_, report):
        report.ready, report.problems = False, [Problem(reason="BrokerUnreachable", message="No broker answers.")]

    world.touch_up = cut_off
    world.run(1).edit(image="good:2")
    assert world.run(20).deleted_pods == []
    assert len(world.run(15).deleted_pods) == 3  # the change may be the remedy


def test_a_parked_task_does_not_block_the_fix_for_it():
    world = World(replicas=3, image="poisoned:1").run(20)
    assert world.condition("Degraded") == (True, "RecordFailed")
    assert "ValueError at app.py:12 on lines/3@1042" in world.message("Degraded")
    world.edit(image="good:2")
    assert world.settle().images == ["good:2"] * 3


def test_edited_source_rolls_and_a_rollback_brings_the_old_files_back():
    world = World(replicas=2, source={"configMap": "code"}, upgrade={"soakSeconds": 5, "deadlineSeconds": 20})
    assert world.run(1).condition("Degraded") == (True, "SourceMissing")
    assert world.objects == {}
    world.source = {"data": {"app.py": "good"}}
    world.settle()

    def code_of(pod):
        (name,) = (volume["configMap"]["name"] for volume in pod["spec"]["volumes"] if volume["name"] == "source")
        return world.objects["ConfigMap", name]["data"]["app.py"]

    world.touch_up = lambda pod, report: park(report) if code_of(pod) == "bad" else None
    world.source = {"data": {"app.py": "bad"}}
    world.until(lambda: world.phase == "RolledBack")
    assert [code_of(pod) for pod in world.all("Pod")] == ["good", "good"]


def test_losing_the_source_disturbs_no_pod_and_stops_no_scaling():
    world = World(source={"configMap": "code"})
    world.source = {"data": {"app.py": ""}}
    world.settle().source = None
    world.edit(replicas=2)
    world.run(20)
    assert (world.deleted_pods, world.status["readyReplicas"]) == ([], 2)
    assert world.condition("Degraded") == (True, "SourceMissing")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image", "cause"),
    [("crashing:2", "ImportError: no module"), ("missing:2", "no such image"), ("poisoned:2", "lines/3@1042")],
)
def test_a_failing_revision_is_rolled_back_and_not_retried_until_the_spec_changes(image, cause):
    world = World(replicas=3, upgrade={"soakSeconds": 10, "deadlineSeconds": 60}).settle()
    world.edit(image=image)
    world.until(lambda: world.phase == "RolledBack")
    assert world.images == ["good:1"] * 3
    assert world.condition("Degraded") == (True, "RolledBack")
    assert not world.condition("Ready")[0]
    assert cause in world.message("Degraded")
    assert world.spec["image"] == image

    world.edit(replicas=4)
    world.run(600, step=10)
    assert world.images == ["good:1"] * 4
    assert [name for name, _ in world.deleted_pods] == ["app-2", "app-2"]

    world.edit(image="good:3")
    assert world.settle().images == ["good:3"] * 4


def test_a_revision_that_fails_during_its_soak_is_rolled_back():
    world = World(replicas=2, upgrade={"soakSeconds": 30, "deadlineSeconds": 20}).settle()
    world.edit(image="good:2")
    world.run(1).until(lambda: world.phase == "Soaking").run(20)
    assert world.condition("Ready")[0]
    world.touch_up = lambda pod, report: park(report) if image_of(pod) == "good:2" else None
    assert world.until(lambda: world.phase == "RolledBack").images == ["good:1"] * 2


def test_a_restart_during_the_soak_starts_it_again():
    world = World(upgrade={"soakSeconds": 30})
    world.until(lambda: world.phase == "Soaking").run(20)
    world.touch_up = lambda _, report: setattr(report.workers[0], "restarts", 1)
    assert world.run(25).phase == "Soaking"
    assert world.run(10).phase == "Stable"


def test_an_idle_revision_is_neither_stable_nor_failed_until_it_commits():
    world = World(upgrade={"soakSeconds": 10, "deadlineSeconds": 10})
    world.commits = 0
    writes = world.run(60).status_writes
    world.run(3600, step=60)
    assert (world.phase, world.condition("Ready")[0], world.status_writes) == ("Soaking", True, writes)
    world.commits = 1
    assert world.run(2).phase == "Stable"


def test_a_revision_that_commits_nothing_while_records_wait_is_rolled_back():
    world = World(upgrade={"soakSeconds": 10, "deadlineSeconds": 10}).settle()
    world.commits, world.lag = 0, 600
    world.edit(image="good:2")
    world.until(lambda: world.phase == "RolledBack", limit=60)
    assert "committed nothing" in world.message("Degraded")


def test_the_deadline_pauses_while_restoration_makes_progress_and_runs_when_it_stalls():
    world = World(upgrade={"soakSeconds": 5, "deadlineSeconds": 20}).settle()
    world.restore_seconds = 100
    world.edit(image="good:2")
    world.until(lambda: world.status.get("restoration", {}).get("percent", 0) >= 50)
    assert world.status["restoration"] == {"percent": 50, "remainingRecords": 300, "secondsLeft": 50, "summary": "50%"}
    assert world.settle().images == ["good:2"]

    def stall(pod, report):
        for task in report.tasks if image_of(pod) == "good:3" else ():
            task.restoration = Restoration(done=5, left=95)

    world.touch_up = stall
    world.edit(image="good:3")
    world.until(lambda: world.phase == "RollingBack", limit=40)


def test_an_operator_outage_does_not_count_towards_the_deadline():
    world = World(replicas=3, upgrade={"soakSeconds": 5, "deadlineSeconds": 30}).settle()
    world.edit(image="good:2")
    world.until(lambda: world.status["updatedReplicas"] == 1 and len(world.deleted_pods) == 2)
    world.now += timedelta(hours=1)
    world.watching_since = world.now
    assert world.settle().images == ["good:2"] * 3


def test_a_first_revision_that_fails_says_so_and_may_still_recover():
    world = World(upgrade={"soakSeconds": 5, "deadlineSeconds": 10})
    world.down = {"app-0"}
    assert world.run(30).condition("Degraded") == (True, "RolloutFailed")
    world.down = set()
    assert world.run(3).condition("Ready")[0]
    assert world.settle().condition("Degraded") == (False, "Healthy")


def test_a_template_that_the_api_server_refuses_is_reported_and_rolled_back():
    world = World(upgrade={"soakSeconds": 5, "deadlineSeconds": 10}).settle()

    def is_bad(action):
        return action.body["kind"] == "StatefulSet" and "bad:2" in str(action.body)

    world.refuse = lambda action: "image: invalid" if isinstance(action, Apply) and is_bad(action) else None
    world.edit(image="bad:2")
    assert world.run(3).condition("Degraded") == (True, "Refused")
    world.until(lambda: world.phase == "RolledBack")
    assert (world.deleted_pods, "image: invalid" in world.message("Degraded")) == ([], True)


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_topology_that_would_lose_state_is_held_until_that_is_allowed(replicas):
    world = World(replicas=replicas).settle()
    world.edit(image="renamed:2")
    world.run(60)
    assert world.condition("Degraded") == (True, "UpgradeHeld")
    assert "The store counts is removed." in world.message("Degraded")
    assert (world.images, world.status["readyReplicas"]) == (["good:1"] * replicas, replicas)

    world.edit(upgrade={"soakSeconds": 10, "allowStateLoss": True})
    assert world.settle().images == ["renamed:2"] * replicas


def test_allowing_state_loss_restarts_refused_pods_that_have_nothing_to_go_back_to():
    world = World(replicas=2, image="renamed:1").run(20)
    assert world.condition("Degraded") == (True, "IncompatibleTopology")
    world.edit(upgrade={"soakSeconds": 10, "allowStateLoss": True})
    assert world.settle().status["readyReplicas"] == 2


def test_a_rollback_never_has_leave_to_lose_state_and_is_held_if_it_would():
    world = World(replicas=2, upgrade={"soakSeconds": 20, "deadlineSeconds": 10, "allowStateLoss": True}).settle()
    world.edit(image="good:2")
    world.run(1).until(lambda: world.phase == "Soaking")
    old_arguments = []

    def after_the_switch(pod, report):
        if image_of(pod) == "good:2":
            park(report)
        else:
            old_arguments.extend(pod["spec"]["containers"][0]["args"])
            refuse(report)

    world.touch_up = after_the_switch
    world.until(lambda: world.phase == "RollbackHeld").run(60)
    assert "run" in old_arguments
    assert "tailrace.allow.state.loss=true" not in old_arguments
    assert (world.images, world.condition("Degraded")) == (["good:2"] * 2, (True, "RollbackHeld"))


def test_only_the_revisions_that_may_be_needed_are_kept():
    world = World().settle()
    for version in range(2, 6):
        world.edit(image=f"good:{version}")
        world.settle()
    kept = (world.status["revision"], world.status["rollout"]["previousRevision"])
    assert set(world.names("ConfigMap")) == {f"app-{revision}" for revision in kept}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_any_edits_and_operator_crashes_end_at_rest_and_never_cost_two_working_pods(seed):
    chance = random.Random(seed)
    world = World(replicas=3, upgrade={"soakSeconds": 5, "deadlineSeconds": 30}).settle()
    edits = [
        lambda: {"image": f"{chance.choice(['good', 'good', 'crashing', 'missing', 'renamed'])}:{chance.random()}"},
        lambda: {"replicas": chance.randint(1, 5)},
        lambda: {"storage": {"size": f"{chance.randint(5, 30)}Gi"}},
        lambda: {"suspend": chance.random() < 0.3},
        lambda: {"restartNonce": chance.randrange(100)},
    ]
    for _ in range(300):
        if chance.random() < 0.06:
            world.edit(**chance.choice(edits)())
        world.reconcile(crash_after=chance.choice([None, None, 0, 1, 2, 3]))
        if chance.random() < 0.7:
            world.tick()
    world.edit(image="good:last", suspend=None)
    assert world.settle().images == ["good:last"] * world.spec["replicas"]

    for name, pods in world.deleted_pods:
        assert not pods[name].ready or all(pod.ready for pod in pods.values())
    world.run(15).done.clear()
    writes = world.status_writes
    assert (world.run(600, step=30).done, world.status_writes) == ([], writes)


def test_a_standing_rollback_hides_no_later_failure():
    world = World().settle()
    world.edit(image="crashing:2")
    world.until(lambda: world.phase == "RolledBack").touch_up = lambda _, report: park(report)
    assert world.run(12).condition("Degraded") == (True, "RolledBack")
    assert "lines/3@1042" in world.message("Degraded")


def test_a_webhook_that_rewrites_the_stateful_set_blocks_neither_readiness_nor_a_roll():
    world = World(replicas=2).settle()

    def rewrite():
        container = world.stateful_set["spec"]["template"]["spec"]["containers"][0]
        container["terminationMessagePolicy"] = "File"
        return world.phase == "Stable" and world.condition("Ready")[0]

    world.edit(image="good:2")
    assert world.until(rewrite, limit=60).images == ["good:2"] * 2


@pytest.mark.parametrize("has_reported", [True, False])
def test_withdrawing_leave_to_lose_state_first_replaces_the_pod_that_could_still_use_it(has_reported):
    world = World(replicas=3).settle()

    def before_the_switch(pod, report):
        report.workers[0].lock = Lock(fingerprint=image_of(pod), plan_fingerprint="good:1")

    world.touch_up = before_the_switch
    world.edit(image="renamed:2", upgrade={"soakSeconds": 10, "allowStateLoss": True})
    world.until(lambda: "renamed:2" in world.images and (not has_reported or world.observe().pods[2].ready))
    world.edit(upgrade={"soakSeconds": 10})
    world.run(60)
    assert {name for name, _ in world.deleted_pods} == {"app-2"}
    assert (world.images, world.phase) == (["good:1"] * 3, "Held")
    assert "StateLossWithdrawn" in [event.reason for event in world.events]


def test_withdrawing_it_once_the_new_topology_has_taken_over_restarts_nothing():
    world = World(replicas=2).settle()
    world.touch_up = lambda _, report: setattr(report.workers[0], "lock", Lock(fingerprint="f", plan_fingerprint="f"))
    world.edit(image="renamed:2", upgrade={"soakSeconds": 10, "allowStateLoss": True})
    world.run(1).until(lambda: world.phase == "Soaking").deleted_pods.clear()
    world.edit(upgrade={"soakSeconds": 10})
    assert world.settle().deleted_pods == []


def test_an_outage_that_the_new_pods_share_replaces_the_old_ones_one_at_a_time():
    world = World(replicas=4).settle()
    world.edit(image="good:2")
    world.until(lambda: "good:2" in world.images)

    def cut_off(_, report):
        report.ready, report.problems = False, [Problem(reason="BrokerUnreachable", message="No broker answers.")]

    world.touch_up = cut_off
    assert len(world.run(45).deleted_pods) == 2
    assert len(world.run(30).deleted_pods) == 3
    world.touch_up = lambda pod, report: None
    assert world.settle().images == ["good:2"] * 4


def test_a_held_upgrade_goes_back_to_what_ran_even_if_that_had_failed_its_soak():
    world = World(replicas=2, upgrade={"soakSeconds": 10, "deadlineSeconds": 20, "autoRollback": False}).settle()
    world.edit(image="good:2")
    world.until(lambda: world.phase == "Soaking").touch_up = lambda _, report: park(report)
    world.until(lambda: world.phase == "Failed").touch_up = lambda *_: None
    world.edit(image="renamed:3")
    assert (world.run(60, step=2).phase, world.images) == ("Held", ["good:2"] * 2)


def test_a_rollback_is_finished_although_a_record_fails_on_both_revisions():
    world = World(replicas=3, upgrade={"soakSeconds": 10, "deadlineSeconds": 20}).settle()
    world.edit(image="good:2")
    world.until(lambda: world.phase == "Soaking")
    world.touch_up = lambda pod, report: park(report) if pod["metadata"]["name"] == "app-1" else None
    assert world.until(lambda: world.phase == "RolledBack").images == ["good:1"] * 3


def test_evictions_during_a_long_soak_roll_nothing_back():
    world = World(replicas=2).settle()
    world.edit(image="good:2", upgrade={"soakSeconds": 3600})
    world.until(lambda: world.phase == "Soaking")
    for pod in world.all("Pod"):
        world.run(3000, step=500)._evict(pod)
        world.run(15)
    assert (world.phase, world.images) == ("Soaking", ["good:2"] * 2)


def test_a_scale_in_that_comes_first_does_not_use_up_the_deadline():
    world = World(replicas=8, upgrade={"soakSeconds": 1}).settle()
    world.edit(image="good:2", replicas=2, upgrade={"soakSeconds": 1, "deadlineSeconds": 20})
    assert world.until(lambda: world.phase != "Rolling").settle().images == ["good:2"] * 2


def test_a_refused_revision_is_rolled_back_although_a_scale_in_waits_behind_it():
    world = World(replicas=3).settle()
    world.refuse = lambda action: (
        "no" if action.body["kind"] == "StatefulSet" and "good:2" in str(action.body) else None
    )
    world.edit(image="good:2", replicas=2, upgrade={"deadlineSeconds": 20})
    assert world.until(lambda: world.phase == "RolledBack").images == ["good:1"] * 2
