"""A revision is blamed only for its own faults."""

import random

import pytest

from tailrace.spec.status import Reason
from tailrace_operator.plan.blame import RULES
from tests.harness.planner_world import World, ail, leave_pending, park

UPGRADE = {"soakSeconds": 10, "deadlineSeconds": 20}
OWN = {
    *("InvalidConfig", "ImportFailed", "InvalidTopology", "IncompatibleTopology", "PlanTooNew", "StateUnusable"),
    *("RecordFailed", "Stalled", "NoProgress", "ThreadDied", "WorkerCrashed"),
}
ONLY_WARNINGS = {"LateRecords", "RecordsLeftOut", "StandbysMissing", "DiskNearlyFull", "LimitsTooLow"}


def is_new(pod):
    return pod["spec"]["containers"][0]["image"] != "good:1"


def nothing(*_):
    pass


def upgrading(stage, replicas=2, **change):
    """`stage` is the phase in which it is left."""
    world = World(replicas=replicas, upgrade=UPGRADE).settle()
    world.edit(**{"image": "good:2", **change})
    return world.until(lambda: world.phase == stage)


def reasons(world):
    return [event.reason for event in world.events]


def assert_waits_and_then_succeeds(world, fault=None):
    world.run(480, step=8)
    assert "RollingBack" not in reasons(world)
    assert world.status["degradedReasons"] == [*filter(None, [fault]), "RolloutWaiting"]
    assert not world.condition("Stable")[0]
    writes = world.status_writes
    assert world.run(60, step=20).status_writes == writes

    world.touch_up = world.touch_up_status = nothing
    assert set(world.settle().images) == {"good:2"}
    assert "RollingBack" not in reasons(world)


def test_every_reason_that_a_pod_can_give_has_been_thought_about():
    assert set(Reason) - OWN - ONLY_WARNINGS == RULES.keys() & set(Reason)


@pytest.mark.parametrize(("stage", "replicas"), [("Rolling", 1), ("Rolling", 3), ("Soaking", 2)])
@pytest.mark.slow
def test_the_deadline_waits_while_kafka_is_down(stage, replicas):
    world = upgrading(stage, replicas)
    world.touch_up = lambda _, report: ail(report, "BrokerUnreachable")
    assert_waits_and_then_succeeds(world, "BrokerUnreachable")


@pytest.mark.parametrize(("stage", "change"), [("Rolling", {}), ("Soaking", {"resources": {"requests": {"cpu": 2}}})])
@pytest.mark.slow
def test_the_deadline_waits_while_a_drain_leaves_a_pod_pending(stage, change):
    world = upgrading(stage, **change)
    world._evict(world.objects["Pod", "app-0"])
    world.touch_up_status = lambda pod, status: leave_pending(status) if pod["metadata"]["name"] == "app-0" else None
    assert_waits_and_then_succeeds(world, "Unschedulable")


@pytest.mark.parametrize("reason", sorted(RULES.keys() & set(Reason) - {"KeysMisplaced"}))
@pytest.mark.slow
def test_a_revision_that_has_worked_is_not_blamed_for(reason):
    world = upgrading("Soaking", replicas=1)
    world.touch_up = lambda _, report: ail(report, reason)
    assert_waits_and_then_succeeds(world, reason)


def test_a_producers_open_transaction_fails_no_rollout():
    world = upgrading("Rolling")
    world.touch_up = lambda pod, report: ail(report, "OpenTransaction", ready=True) if is_new(pod) else None
    assert_waits_and_then_succeeds(world, "OpenTransaction")


@pytest.mark.parametrize(("cause", "phase"), [(["ServiceUnavailable"], "Soaking"), ([], "RolledBack")])
def test_a_stall_is_the_revisions_fault_unless_something_else_explains_it(cause, phase):
    world = upgrading("Soaking", replicas=1)
    world.touch_up = lambda pod, report: [ail(report, each) for each in [*cause, "NoProgress"] if is_new(pod)]
    assert world.run(90, step=3).phase == phase


@pytest.mark.slow
def test_a_pause_fails_no_rollout():
    world = upgrading("Soaking")
    world.lag, world.touch_up = 600, lambda _, report: setattr(report.workers[0], "state", "paused")
    assert_waits_and_then_succeeds(world)


@pytest.mark.parametrize(("reason", "phase"), [(None, "Soaking"), ("ReadinessGatesNotReady", "RolledBack")])
@pytest.mark.slow
def test_a_lost_node_is_not_the_revisions_fault_but_its_readiness_gate_is(reason, phase):
    world = upgrading("Soaking", replicas=1)
    conditions = [{"type": "Ready", "status": "False", "reason": reason}, {"type": "ContainersReady", "status": "True"}]
    world.touch_up_status = lambda pod, status: status.update(conditions=conditions) if is_new(pod) else None
    assert world.run(90, step=3).phase == phase


@pytest.mark.parametrize(
    ("reason", "replicas", "change"),
    [
        ("BrokerUnreachable", 1, {"kafka": {"bootstrapServers": "kafak:9092"}}),
        ("AuthenticationFailed", 1, {"config": {"security.protocol": "SSL"}}),
        ("AuthenticationFailed", 2, {}),  # as with an image that has no certificates
        ("TopicMissing", 1, {}),
        ("KeysMisplaced", 1, {}),
        ("AddedByALaterRelease", 1, {}),
    ],
)
@pytest.mark.slow
def test_a_revision_that_brings_such_a_fault_with_it_is_rolled_back(reason, replicas, change):
    world = upgrading("Rolling", replicas, **change)
    world.touch_up = lambda pod, report: ail(report, reason) if is_new(pod) else None
    world.until(lambda: world.phase == "RolledBack", limit=60)
    assert f"It has {reason}." in world.message("Degraded")
    assert world.run(120, step=10).images == ["good:1"] * replicas


def test_a_revision_that_only_some_nodes_have_room_for_is_rolled_back():
    world = upgrading("Rolling", resources={"requests": {"cpu": 64}})
    world.touch_up_status = lambda pod, status: (
        leave_pending(status) if is_new(pod) and pod["metadata"]["name"] == "app-0" else None
    )
    assert "no node fits" in world.until(lambda: world.phase == "RolledBack", limit=60).message("Degraded")


def test_an_outside_fault_covers_for_no_fault_of_the_revisions_own():
    world = upgrading("Rolling", image="poisoned:2")
    world.touch_up = lambda _, report: ail(report, "OpenTransaction", ready=True)
    world.until(lambda: world.phase == "RolledBack", limit=60)


@pytest.mark.parametrize("fault", [park, lambda report: ail(report, "TopicMissing")], ids=["record", "topic"])
@pytest.mark.slow
def test_a_revision_is_tried_again_if_the_rollback_meets_the_same_fault(fault):
    world = upgrading("Rolling", replicas=1)
    world.touch_up = lambda _, report: fault(report)
    world.run(120, step=2)
    assert (world.images, "tried again" in world.message("Degraded")) == (["good:1"], True)
    world.touch_up = nothing
    assert world.settle().images == ["good:2"]


@pytest.mark.slow
def test_a_fault_that_comes_after_the_rollback_is_no_reason_to_try_again():
    world = upgrading("Rolling", replicas=1)
    world.touch_up = lambda pod, report: ail(report, "TopicMissing") if is_new(pod) else None
    world.until(lambda: world.phase == "RolledBack").touch_up = lambda _, report: ail(report, "TopicMissing")
    world.run(10).touch_up = nothing
    assert (world.run(30).phase, world.images) == ("RolledBack", ["good:1"])


@pytest.mark.slow
def test_a_fault_with_which_every_pod_starts_causes_only_a_few_tries():
    world = upgrading("Rolling", replicas=1)
    world.touch_up = lambda pod, report: (
        ail(report, "TopicMissing") if is_new(pod) or world._age(pod, "creationTimestamp") < 8 else None
    )
    assert (world.run(400, step=2).phase, reasons(world).count("RollingBack")) == ("RolledBack", 4)


class Weather:
    """Faults that have nothing to do with any revision, each of which may outlast the deadline."""

    KINDS = ("kafka", "drain", "transaction", "pause", "volume", "api server", "operator")

    def __init__(self, world, chance):
        self.world, self.chance, self.faults = world, chance, {}
        world.touch_up, world.touch_up_status = self._on_report, self._on_status

    def step(self):
        world, chance = self.world, self.chance
        self.faults = {fault: left - 1 for fault, left in self.faults.items() if left > 0}
        if chance.random() < 0.08:
            kind, name = chance.choice(self.KINDS), f"app-{chance.randrange(world.spec['replicas'])}"
            self.faults[kind, name] = chance.choice([2, 8, 30])
            if kind in ("drain", "volume") and ("Pod", name) in world.objects:
                world._evict(world.objects["Pod", name])
        if self.has("operator"):
            world.watching_since = world.now
        else:
            world.reconcile(crash_after=1 if self.has("api server") else None)  # only the status gets written
        world.tick(2)

    def has(self, kind, pod=None):
        return any(each == kind and (pod is None or name == pod["metadata"]["name"]) for each, name in self.faults)

    def _on_report(self, pod, report):
        if self.has("pause", pod):
            report.workers[0].state = "paused"
        if self.has("transaction", pod):
            ail(report, "OpenTransaction", ready=True)
        if self.has("kafka"):
            ail(report, "BrokerUnreachable")

    def _on_status(self, pod, status):
        if self.has("drain", pod):
            leave_pending(status)
        elif self.has("volume", pod) and self.world.status["rollout"].get("hasStarted"):
            creating = {"state": {"waiting": {"reason": "ContainerCreating"}}}
            status |= {"phase": "Pending", "conditions": [], "containerStatuses": [creating]}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_whatever_else_goes_wrong_a_good_revision_becomes_stable_and_a_bad_one_does_not(seed):
    chance = random.Random(seed)
    image = chance.choice(["good:2", "good:2", "good:2", "crashing:2", "missing:2", "poisoned:2"])
    world = World(replicas=chance.randint(1, 3), upgrade=UPGRADE).settle()
    stable, weather = world.status["stableRevision"], Weather(world, chance)
    for step in range(110):
        if step == 10:
            world.edit(image=image)
        weather.step()
    weather.faults.clear()

    if image == "good:2":
        assert "RollingBack" not in reasons(world)
        assert set(world.settle().images) == {image}
    else:
        world.until(lambda: world.phase == "RolledBack", limit=120)
        assert (set(world.run(40, step=4).images), world.status["stableRevision"]) == ({"good:1"}, stable)
