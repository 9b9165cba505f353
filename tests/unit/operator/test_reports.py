"""Faults reported against other operators, replayed against ours. The rest are in tests/cluster/api/test_reports.py."""

import pytest

from tailrace_operator.plan.actions import Grow
from tests.harness.planner_world import World, park


def test_a_pod_stuck_on_a_bad_image_is_replaced_as_soon_as_a_good_one_is_applied():
    """kubernetes/kubernetes#67250"""
    world = World(replicas=3, upgrade={"soakSeconds": 10, "autoRollback": False}).settle()
    world.edit(image="missing:2")
    world.run(30)
    assert world.images == ["good:1", "good:1", "missing:2"]

    world.edit(image="good:3")
    world.run(2)
    assert [name for name, _ in world.deleted_pods] == ["app-2", "app-2"]
    assert world.settle().images == ["good:3"] * 3


def test_no_healthy_pod_is_touched_while_another_is_down():
    """kubernetes/kubernetes#96218"""
    world = World(replicas=3).settle()
    world.down = {"app-0"}
    world.run(1).edit(image="good:2")
    world.run(200)
    assert {name for name, _ in world.deleted_pods} == {"app-0"}
    assert "app-0 is not ready" in world.message("Progressing")

    world.down = set()
    assert world.settle().images == ["good:2"] * 3


def test_scaling_and_policy_fields_restart_nothing():
    """numaproj/numaflow#3523"""
    world = World(replicas=2).settle()
    revision = world.status["revision"]
    for edit in (
        {"replicas": 3},
        {"autoscaling": {"minReplicas": 3, "maxReplicas": 4}},
        {"autoscaling": {"minReplicas": 4, "maxReplicas": 6}},
        {"upgrade": {"allowStateLoss": True, "deadlineSeconds": 5}},
        {"deletionPolicy": {"volumes": "Delete"}, "disruptionBudget": False, "storage": {"size": "20Gi"}},
    ):
        world.edit(**edit)
        world.run(20)
    assert world.deleted_pods == []
    assert (world.status["revision"], world.status["readyReplicas"]) == (revision, 4)


def test_a_claim_grown_by_hand_is_left_alone():
    """strimzi/strimzi-kafka-operator#11910"""
    world = World(replicas=2).settle()
    claim = world.all("PersistentVolumeClaim")[0]
    claim["spec"]["resources"]["requests"]["storage"] = claim["status"]["capacity"]["storage"] = "1Ti"
    world.edit(image="good:2", storage={"size": "20Gi"})
    world.settle()
    assert [action.name for action in world.done if isinstance(action, Grow)] == ["state-app-1"]
    assert world.images == ["good:2"] * 2


def test_changed_credentials_cause_one_safe_roll():
    """strimzi/strimzi-kafka-operator#5524"""
    sasl = {"mechanism": "PLAIN", "username": "app", "secret": "first"}
    world = World(replicas=3, kafka={"bootstrapServers": "kafka:9092", "sasl": sasl}).settle()
    started_before = {pod["metadata"]["uid"] for pod in world.all("Pod")}

    def notice(pod, report):
        report.credentials_changed = pod["metadata"]["uid"] in started_before

    world.touch_up = notice
    world.run(100)
    assert [name for name, _ in world.deleted_pods] == ["app-2", "app-1", "app-0"]
    assert [note.reason for note in world.events[-3:]] == ["CredentialsChanged"] * 3

    world.edit(kafka={"bootstrapServers": "kafka:9092", "sasl": sasl | {"secret": "second"}})
    world.settle()
    assert len(world.deleted_pods) == 6
    assert all(pod.ready for _, pods in world.deleted_pods for pod in pods.values())


def test_a_new_operator_restarts_nothing(monkeypatch):
    """cloudnative-pg/cloudnative-pg#5950"""
    world = World(replicas=2, image=None).settle()
    world.runtime_image = "runtime:2"
    monkeypatch.setattr("tailrace_operator.objects.pod.GRACE_SECONDS", 77)
    world.done.clear()
    assert world.run(60).done == []

    world.edit(replicas=3)
    assert world.settle().images == ["runtime:1"] * 3
    world.edit(restartNonce="now")
    assert world.settle().images == ["runtime:2"] * 3


def test_a_restart_asked_for_during_a_restart_is_served():
    """strimzi/strimzi-kafka-operator#13165"""
    world = World(replicas=3).settle()
    world.edit(restartNonce="first")
    world.until(lambda: world.status["updatedReplicas"] == 2)
    asked = world.now.isoformat()
    world.edit(restartNonce=2)
    world.settle()
    assert all(pod["metadata"]["creationTimestamp"] > asked for pod in world.all("Pod"))
    assert (world.spec["restartNonce"], world.status["restartNonce"]) == (2, "2")

    world.deleted_pods.clear()
    world.edit(restartNonce=None)  # as when a manifest without it replaces the object
    assert world.run(30).deleted_pods == []


def test_an_app_that_never_started_can_be_deleted():
    """lyft/flinkk8soperator#58"""
    world = World(image="missing:1", deletionPolicy={"topics": "Delete", "volumes": "Delete", "deadlineSeconds": 60})
    world.run(10).delete()
    assert world.run(55).resource["metadata"]["finalizers"] != []
    assert world.run(7).resource["metadata"]["finalizers"] == []
    assert world.events[-1].reason == "CleanUpFailed"
    assert world.all("Job") == world.all("PersistentVolumeClaim") == []


def test_zero_lag_under_traffic_is_no_reason_to_scale_in():
    """numaproj/numaflow#1960"""
    world = World(replicas=3, autoscaling={"maxReplicas": 6, "windowSeconds": 10, "scaleInDelaySeconds": 10})
    world.lag, world.busy = 0, 0.65
    world.settle().run(120)
    assert (world.status["replicas"], world.status["autoscaling"]["reason"]) == (3, "Steady")


@pytest.mark.slow
def test_a_bottleneck_elsewhere_does_not_scale_to_the_maximum():
    """numaproj/numaflow#136"""
    world = World(autoscaling={"maxReplicas": 6, "windowSeconds": 10})
    world.lag, world.busy = 60_000_000, 1.0  # and the rate stays what it is, however many pods there are
    world.run(300)
    assert (world.status["replicas"], world.status["autoscaling"]["reason"]) == (2, "Ineffective")


def test_resuming_restores_the_count():
    """numaproj/numaflow#2331"""
    world = World(replicas=3).settle()
    world.edit(replicas=None, suspend=True)
    world.run(1000, step=10)
    assert (world.all("Pod"), world.condition("Ready")) == ([], (False, "Suspended"))
    assert len(world.all("PersistentVolumeClaim")) == 3

    world.edit(suspend=None)
    assert world.settle().status["readyReplicas"] == 3


def test_trouble_that_is_over_leaves_the_status_with_no_event_to_prompt_it():
    """numaproj/numaflow#2853"""
    world = World().settle()

    def fail(_, report):
        park(report)
        report.workers[0].restarts = 5

    world.touch_up = fail
    assert world.run(2).condition("Degraded") == (True, "RecordFailed")
    world.touch_up = lambda _, report: setattr(report.workers[0], "restarts", 5)
    assert world.run(2).condition("Degraded") == (False, "Healthy")
    assert world.events[-1].reason == "Recovered"
