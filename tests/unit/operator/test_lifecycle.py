"""Volumes, resets, deletion, rivals, and what the status says."""

from pathlib import Path

import pytest
import yaml

from tailrace.spec.status import Problem, Waiting
from tailrace_operator import names
from tailrace_operator.plan.actions import Create, Delete, EnsureToken, Grow
from tailrace_operator.plan.rivals import prior_claim
from tailrace_operator.status import AppStatus
from tests.harness.operator import stream_app
from tests.harness.planner_world import World

FIXTURES = Path(__file__).parents[2] / "fixtures"
CLAIM = "PersistentVolumeClaim"
DELETE_ALL = {"topics": "Delete", "volumes": "Delete"}


def requests(world):
    return [claim["spec"]["resources"]["requests"]["storage"] for claim in world.all(CLAIM)]


def job_arguments(world):
    (job,) = world.all("Job")
    return job["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.parametrize("crash_after", [None, 0, 1, 2, 3, 4])
def test_claims_grow_around_running_pods_wherever_the_operator_dies(crash_after):
    world = World(replicas=2).settle()
    pods = [pod["metadata"]["uid"] for pod in world.all("Pod")]
    world.edit(replicas=None, storage={"size": "20Gi"})
    world.reconcile(crash_after=crash_after)
    world.run(5)
    assert (requests(world), world.condition("Progressing")) == (["20Gi"] * 2, (True, "VolumeGrowing"))
    assert [pod["metadata"]["uid"] for pod in world.all("Pod") if "deletionTimestamp" not in pod["metadata"]] == pods

    world.edit(replicas=3)
    assert requests(world.run(2)) == ["20Gi"] * 3


def test_a_file_system_that_grows_only_at_mount_time_gets_one_restart():
    world = World(replicas=2).settle()
    pending = {"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": world.now.isoformat()}
    world.all(CLAIM)[0]["status"]["conditions"] = [pending]
    assert world.run(120, step=10).deleted_pods == []
    assert [name for name, _ in world.run(600, step=10).deleted_pods] == ["app-0"]


def test_a_claim_that_cannot_grow_holds_up_nothing_else():
    world = World().settle()
    world.refuse = lambda action: "the class is fixed" if isinstance(action, Grow) else None
    world.edit(storage={"size": "20Gi"}, image="good:2")
    assert world.settle().images == ["good:2"]
    assert world.condition("Degraded") == (True, "VolumeNotExpandable")


def test_a_nearly_full_disk_degrades_an_app_that_stays_ready():
    world = World().settle()
    warning = Problem(reason="DiskNearlyFull", message="The largest stores are counts (9 GiB).", severity="warning")
    world.touch_up = lambda _, report: report.problems.append(warning)
    assert (world.run(2).condition("Degraded"), world.condition("Ready")[0]) == ((True, "DiskNearlyFull"), True)
    assert world.message("Degraded") == "app-0: The largest stores are counts (9 GiB)."


def test_late_records_degrade_an_app_that_stays_ready_and_hide_no_other_warning():
    world = World().settle()
    warnings = [Problem(reason="LateRecords", message="Step n drops records.", severity="warning")]
    world.touch_up = lambda _, report: report.problems.extend(warnings)
    assert (world.run(2).condition("Degraded"), world.condition("Ready")[0]) == ((True, "LateRecords"), True)

    warnings.append(Problem(reason="DiskNearlyFull", message="The disk is nearly full.", severity="warning"))
    assert world.run(2).condition("Degraded") == (True, "DiskNearlyFull")
    assert "Step n drops records." in world.message("Degraded")


def waiting_for(world, reason):
    """From now on the first two tasks wait for the third."""
    began = world.now

    def touch_up(_pod, report):
        seconds = (world.now - began).total_seconds()
        for task in report.tasks[:2]:
            task.waiting = Waiting(topic="by-page", task="0_2", reason=reason, seconds=seconds)
            task.event_time_lag_seconds = seconds

    world.touch_up = touch_up


def test_a_long_wait_is_in_the_status_and_then_degrades_the_app_and_is_not_written_again():
    world, said = World().settle(), "Tasks 0_0 and 0_1 wait for task 0_2, which has input and commits nothing."
    waiting_for(world, "not_running")
    assert "waiting" not in world.run(9).status
    assert (world.run(15).status["waiting"], world.condition("Degraded")[0]) == ([said], False)
    assert (world.run(60).condition("Degraded"), world.message("Degraded")) == ((True, "TaskWaiting"), said)
    writes = world.status_writes
    assert world.run(60).status_writes == writes

    world.touch_up = lambda *_: None
    assert ("waiting" in world.run(2).status, world.condition("Degraded")[0]) == (False, False)


@pytest.mark.parametrize(("reason", "state"), [("behind", "running"), ("not_running", "restoring")])
def test_a_wait_for_a_backlog_or_a_restoration_never_degrades_an_app(reason, state):
    world = World().settle()
    waiting_for(world, reason)
    waits = world.touch_up

    def touch_up(pod, report):
        waits(pod, report)
        report.tasks[2].state = state

    world.touch_up = touch_up
    assert (len(world.run(90).status["waiting"]), world.condition("Degraded")[0]) == (1, False)


def test_a_reset_stops_the_pods_runs_one_job_and_starts_them_again():
    world = World(replicas=2).settle()
    world.edit(reset={"id": "r1", "to": "latest", "state": "keep"})
    world.until(lambda: world.all("Job"))
    assert world.all("Pod") == []
    assert job_arguments(world)[-3:] == ["--id=r1", "--to=latest", "--state=keep"]
    assert world.run(600, step=10).condition("Ready") == (False, "Resetting")

    world.end_job("Complete")
    assert world.settle().status["reset"] == {"id": "r1", "phase": "Succeeded"}
    del world.objects["Job", world.names("Job")[0]]
    world.edit(image="good:2")
    world.settle()
    assert len([action for action in world.done if isinstance(action, Create)]) == 1


def test_a_failed_reset_keeps_the_app_stopped_says_why_and_runs_again_after_a_change():
    world = World().settle()
    world.edit(reset={"id": 1})
    world.until(lambda: world.all("Job")).end_job("Failed", said="noise\nerror: The broker refused.")
    assert world.run(30).condition("Degraded") == (True, "ResetFailed")
    assert "The broker refused" in world.message("Degraded")
    assert world.stateful_set["spec"]["replicas"] == 0

    world.edit(image="good:2")
    world.run(10).end_job("Complete")
    assert world.settle().images == ["good:2"]


def test_a_reset_lets_a_held_upgrade_try_again():
    world = World().settle()
    world.edit(image="renamed:2")
    world.until(lambda: world.phase == "Held").edit(reset={"id": "fresh"})
    world.until(lambda: world.all("Job"))
    assert world.all("Job")[0]["spec"]["template"]["spec"]["containers"][0]["image"] == "renamed:2"
    world.end_job("Complete")
    assert world.run(3).images == ["renamed:2"]


def test_by_default_there_is_no_finalizer_and_deletion_does_nothing():
    world = World().settle()
    assert "finalizers" not in world.resource["metadata"]
    world.delete()
    assert world.reconcile().actions == []


def test_topics_are_deleted_after_the_pods_stop_and_claims_after_that():
    world = World(replicas=2, deletionPolicy=DELETE_ALL).settle()
    strangers = {
        "state-app-backup": names.labels("app"),
        "state-app-7": {**names.labels("app"), names.COMPONENT_LABEL: "other"},
    }
    for name, labels in strangers.items():
        world.objects[CLAIM, name] = {"kind": CLAIM, "metadata": {"name": name, "uid": name, "labels": labels}}
    world.delete()
    world.until(lambda: world.all("Job")).run(5)
    assert (world.all("Pod"), len(world.all(CLAIM)), job_arguments(world)[0]) == ([], 4, "delete-topics")

    world.end_job("Complete")
    assert world.run(1).resource["metadata"]["finalizers"] == []
    assert (set(world.names(CLAIM)), world.events[-1].reason) == (set(strangers), "CleanedUp")


def test_going_back_to_retain_during_a_deletion_keeps_the_volumes():
    world = World(deletionPolicy=DELETE_ALL).settle()
    world.delete()
    world.until(lambda: world.all("Job")).edit(deletionPolicy=None)
    assert world.run(1).resource["metadata"]["finalizers"] == []
    assert (len(world.all(CLAIM)), world.all("Job")) == (1, [])


def test_pods_that_another_controller_owns_are_never_deleted():
    world = World().settle()
    world.all("Pod")[0]["metadata"]["ownerReferences"] = [{"uid": "someone else", "controller": True}]
    world.edit(image="good:2")
    for _ in range(3):
        world.stateful_set["status"]["observedGeneration"] = world.stateful_set["metadata"]["generation"]
        world.reconcile()
    assert world.status["replicas"] == 0
    assert not any(isinstance(action, Delete) and action.body["kind"] == "Pod" for action in world.done)


def test_the_token_is_made_again_when_a_pod_is_slow_to_start():
    world = World().settle().run(30)
    assert world.reconcile().actions == []
    world.all("Pod")[0]["status"]["containerStatuses"] = [{"state": {"waiting": {"reason": "ContainerCreating"}}}]
    assert [type(action) for action in world.reconcile().actions] == [EnsureToken]


@pytest.mark.parametrize("template", [{"spec": "x"}, {"spec": {"containers": [{}]}}, {"spec": None}, {"metadata": []}])
def test_a_malformed_pod_template_is_named_and_leaves_the_app_running(template):
    world = World().settle()
    world.done.clear()
    world.edit(podTemplate=template)
    assert (world.run(5).condition("Degraded"), world.done, world.status["lag"]) == ((True, "InvalidSpec"), [], 0)
    assert "spec.podTemplate" in world.message("Degraded")


def test_moving_figures_are_written_every_ten_seconds_and_flip_no_condition():
    world = World().settle()
    writes, conditions = world.status_writes, world.status["conditions"]
    for second in range(1, 61):
        world.lag = 6 * second
        world.run(1)
    assert (world.status_writes - writes, world.status["conditions"]) == (6, conditions)
    assert world.status["lag"] > 300


def test_a_status_mangled_by_hand_is_rebuilt_without_a_restart():
    world = World(replicas=2).settle()
    world.resource["status"] = {"rollout": {"phase": 7}}
    assert (world.settle().status["readyReplicas"], world.deleted_pods) == (2, [])


@pytest.mark.parametrize(
    ("ours", "theirs", "is_rival"),
    [
        ("kafka.shared:9092", "PLAINTEXT://Kafka.shared.svc.cluster.local:9092, other:9092", True),
        ("kafka.first", "kafka:9092", True),
        ("kafka:9092", "kafka:9092", False),  # a Service in each of two namespaces
        ("kafka.shared:9092", "kafka.shared:9093", False),
    ],
)
def test_a_rival_has_the_same_id_on_the_same_kafka_and_came_first(ours, theirs, is_rival):
    first = stream_app("a", "first", applicationId="shared", kafka={"bootstrapServers": theirs})
    second = stream_app("b", "second", applicationId="shared", kafka={"bootstrapServers": ours})
    for day, app in enumerate((first, second), 1):
        app["metadata"] |= {"uid": str(-day), "creationTimestamp": f"2026-01-0{day}T00:00:00Z"}
    assert prior_claim(second, [first, second]) == ("first/a" if is_rival else None)
    assert prior_claim(first, [first, second]) is None


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("streamapp-*.yaml")), ids=lambda path: path.stem)
def test_an_app_of_every_release_keeps_its_revision_and_its_memory(path):
    """If the revision changed, upgrading the operator would restart every app."""
    stored = yaml.safe_load(path.read_text())
    assert AppStatus.of(stored).as_json() == stored["status"]
    world = World("orders", **stored["spec"])
    world.resource["status"], world.source = stored["status"], {"data": {"wordcount.py": ""}}
    world.run(1)
    for memory in ("revision", "stableRevision", "rollout", "reset", "desiredReplicas"):
        assert world.status[memory] == stored["status"][memory]


def test_a_reset_that_is_withdrawn_while_its_job_works_is_left_to_end():
    world = World().settle()
    world.edit(reset={"id": "r1"})
    (job,) = world.until(lambda: world.all("Job")).all("Job")
    metadata = {"name": "at-work", "uid": "u", "ownerReferences": [{"uid": job["metadata"]["uid"], "controller": True}]}
    world.objects["Pod", "at-work"] = {"kind": "Pod", "metadata": metadata, "status": {"phase": "Running"}}
    world.edit(reset=None)
    assert (world.run(30).all("Job"), world.status["replicas"], world.condition("Ready")[0]) == ([job], 0, False)

    del world.objects["Pod", "at-work"]
    world.end_job("Complete")
    assert world.settle().all("Job") == []


def test_a_reset_whose_job_cannot_start_degrades_the_app():
    world = World().settle()
    world.edit(reset={"id": 1})
    world.until(lambda: world.all("Job")).hold_job("ImagePullBackOff", "no such image")
    assert world.run(2).condition("Degraded") == (True, "ResetStalled")
    assert "no such image" in world.message("Degraded")


def test_a_volume_in_the_wrong_form_is_left_for_the_api_server_to_explain():
    world = World().settle()
    world.refuse = lambda action: "expected a map" if action.body["kind"] == "StatefulSet" else None
    world.edit(podTemplate={"spec": {"volumes": [{"name": "files", "configMap": "files"}]}})
    assert world.run(3).condition("Degraded") == (True, "Refused")


def test_an_operator_outage_does_not_use_up_the_time_for_a_deletion():
    world = World(deletionPolicy={"volumes": "Delete"}).settle()
    world.delete()
    world.tick(3600)
    world.watching_since = world.now
    assert world.until(lambda: not world.resource["metadata"]["finalizers"]).all("PersistentVolumeClaim") == []
