"""What the conditions say at the moments that matter."""

from datetime import timedelta

import pytest

from tailrace.spec.status import Problem
from tests.harness.planner_world import World, ail, park

LIMITED = {"limits": {"memory": "256Mi"}}


def warnings(world):
    return [event.reason for event in world.events if event.warning]


def test_stable_is_true_only_of_the_revision_that_the_spec_describes():
    world = World().settle()
    assert world.condition("Stable") == (True, "Stable")
    world.edit(image="good:2")
    assert world.run(1).condition("Stable") == (False, "Rolling")
    assert world.until(lambda: world.condition("Ready")[0]).condition("Stable") == (False, "Soaking")
    assert world.settle().condition("Stable") == (True, "Stable")

    world.edit(podTemplate={"spec": []})
    assert world.run(1).condition("Stable") == (False, "InvalidSpec")
    world.edit(podTemplate=None, source={"configMap": "code"})
    assert world.run(1).condition("Stable") == (False, "SourceMissing")
    world.edit(source=None, image="crashing:3")
    assert world.until(lambda: world.phase == "RolledBack").condition("Stable") == (False, "RolledBack")
    assert "ImportError" in world.message("Stable")


def test_a_new_app_whose_topics_come_late_and_stay_empty_is_healthy():
    world = World()
    world.commits, world.touch_up = 0, lambda _, report: ail(report, "TopicMissing")
    assert world.run(400, step=20).status["degradedReasons"] == ["TopicMissing", "RolloutFailed"]
    world.touch_up = lambda *_: None
    assert (world.run(2).condition("Degraded"), world.phase) == ((False, "Healthy"), "Soaking")
    assert world.run(400, step=20).condition("Stable") == (True, "Idle")
    assert "message" not in world.status["rollout"]


def test_a_first_revision_that_commits_nothing_stays_failed_while_records_wait():
    world = World(upgrade={"soakSeconds": 5, "deadlineSeconds": 10})
    world.commits, world.lag = 0, 600
    assert (world.run(90, step=3).phase, warnings(world)) == ("Failed", ["RolloutFailed"])


def test_a_paused_pod_is_named_and_is_no_fault():
    world = World(replicas=2, autoscaling={"maxReplicas": 4, "windowSeconds": 5}).settle()
    world.touch_up = lambda pod, report: (
        pod["metadata"]["name"] == "app-1" and setattr(report.workers[0], "state", "paused")
    )
    world.lag, world.busy = 6_000_000, 1.0
    world.run(20)
    assert (world.condition("Ready"), world.condition("Degraded")) == ((False, "Paused"), (False, "Healthy"))
    assert "app-1" in world.message("Ready")
    assert (world.status["replicas"], world.status["autoscaling"]["message"]) == (2, "app-1 is paused")


def test_the_lag_is_unknown_while_a_pod_cannot_reach_kafka_whatever_that_pod_says():
    world = World().settle()
    assert world.status["lag"] == 0
    world.touch_up = lambda _, report: ail(report, "BrokerUnreachable")
    assert "lag" not in world.run(2).status


def ended(world, reason, code, restarts=5):
    last = {"terminated": {"reason": reason, "exitCode": code, "finishedAt": world.now.isoformat()}}
    return {"restartCount": restarts, "lastState": last}


@pytest.mark.parametrize(
    ("resources", "words"), [(LIMITED, "at its limit of 256Mi: raise"), (None, "with no limit of its own: set")]
)
def test_a_container_that_runs_again_after_running_out_of_memory_is_named_for_an_hour(resources, words):
    world = World(resources=resources).settle()
    killed = ended(world, "OOMKilled", 137)
    world.touch_up_status = lambda _, status: status["containerStatuses"][0].update(killed)
    assert (world.run(2).condition("Degraded"), world.condition("Ready")[0]) == ((True, "OutOfMemory"), True)
    assert f"{words} spec.resources.limits.memory" in world.message("Degraded")
    world.now += timedelta(hours=1)
    assert world.run(1).condition("Degraded") == (False, "Healthy")


@pytest.mark.parametrize(("restarts", "reason"), [(1, "Healthy"), (3, "CrashLoop")])
def test_a_crash_loop_shows_between_its_crashes(restarts, reason):
    world = World().settle()
    crashed = ended(world, "Error", 1, restarts)
    world.touch_up_status = lambda _, status: status["containerStatuses"][0].update(crashed)
    assert world.run(2).condition("Degraded")[1] == reason


@pytest.mark.parametrize("victim", ["container", "worker"])
def test_a_rollback_for_lack_of_memory_says_so(victim):
    world = World().settle()
    world.edit(resources=LIMITED)

    def is_limited(pod):
        return "limits" in pod["spec"]["containers"][0]["resources"]

    def start_again(pod, report):
        report.ready = not is_limited(pod)
        if is_limited(pod) and victim == "worker":
            report.workers[0].restarts = 5
            report.problems = [
                Problem(reason="WorkerCrashed", message="Worker 0 was killed (SIGKILL).", severity="warning")
            ]

    world.touch_up = start_again
    if victim == "container":
        killed = ended(world, "OOMKilled", 137)
        world.touch_up_status = lambda pod, status: is_limited(pod) and status["containerStatuses"][0].update(killed)
    message = world.until(lambda: world.phase == "RolledBack").message("Degraded")
    assert all(part in message for part in ("keeps crashing", "memory", "256Mi")), message


@pytest.mark.parametrize("standbys", [{"standbyReplicas": 1}, {"config": {"num.standby.replicas": 1}}])
def test_a_missing_standby_degrades_no_roll_but_does_an_app_with_too_few_pods(standbys):
    world = World(replicas=2, **standbys)

    def count_pods(_, report):
        if sum(pod.ready for pod in world.observe().pods) < 2:
            ail(report, "StandbysMissing", ready=True, severity="warning")

    world.touch_up = count_pods
    world.settle().edit(image="good:2")
    assert warnings(world.settle()) == []
    world.edit(replicas=1)
    assert world.run(10).condition("Degraded") == (True, "StandbysMissing")


def test_every_reason_for_being_degraded_is_listed():
    world = World(replicas=2).settle()
    world.edit(image="crashing:2")
    world.until(lambda: world.phase == "RolledBack").touch_up = lambda _, report: park(report)
    crashed = ended(world, "Error", 1)
    world.touch_up_status = lambda _, status: status["containerStatuses"][0].update(crashed)
    assert world.run(2).status["degradedReasons"] == ["RolledBack", "RecordFailed", "CrashLoop"]
