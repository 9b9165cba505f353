"""`kubectl drain` and the cluster autoscaler refuse a pod with an emptyDir."""

import pytest

from tailrace.spec.scratch import delete_earlier_scratch
from tailrace_operator.plan.actions import Patch
from tests.harness.planner_world import World

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


def pod_of(**spec):
    (pod,) = World(**spec).run(1).all("Pod")
    return pod["spec"]


def mount_at_tmp(pod):
    (mount,) = (each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == "/tmp")
    return mount


def test_a_pod_has_no_empty_dir_and_keeps_its_temporary_files_on_its_volume():
    pod = pod_of()
    assert [volume for volume in pod["volumes"] if "emptyDir" in volume] == []
    assert mount_at_tmp(pod) == {"name": "state", "mountPath": "/tmp", "subPathExpr": "@tmp-$(TAILRACE_POD_UID)"}
    assert "TAILRACE_POD_UID" in [each["name"] for each in pod["containers"][0]["env"]]


@pytest.mark.parametrize(
    ("override", "volume"),
    [
        ({"volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]}, "tmp"),
        ({"containers": [{"name": "shipper", "volumeMounts": [{"name": "tmp", "mountPath": "/in"}]}]}, "tmp"),
        (
            {
                "volumes": [{"name": "mine", "emptyDir": {}}],
                "containers": [{"name": "app", "volumeMounts": [{"name": "mine", "mountPath": "/tmp"}]}],
            },
            "mine",
        ),
    ],
)
def test_a_pod_template_that_says_what_tmp_is_keeps_its_meaning(override, volume):
    pod = pod_of(podTemplate={"spec": override})
    assert mount_at_tmp(pod) == {"name": volume, "mountPath": "/tmp"}
    assert [each["name"] for each in pod["volumes"] if "emptyDir" in each] == [volume]


@pytest.mark.parametrize(("uid", "left"), [("b", ["@tmp-b", "app"]), ("", ["@tmp-a", "@tmp-b", "app"])])
def test_a_pod_deletes_only_the_temporary_files_of_earlier_pods(tmp_path, monkeypatch, uid, left):
    for name in ("@tmp-a", "@tmp-b", "app"):
        (tmp_path / name / "inner").mkdir(parents=True)
    monkeypatch.setenv("TAILRACE_POD_UID", uid)
    delete_earlier_scratch(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == left


def test_pods_that_an_earlier_operator_made_are_marked_for_the_autoscaler_and_not_restarted(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("tailrace_operator.objects.scratch.move_to_state_volume", lambda *_: None)
        earlier.setattr("tailrace_operator.plan.planner._Pass._allow_eviction", lambda _: [])
        world = World(replicas=2).settle()
    world.done.clear()
    assert [(type(action), action.name) for action in world.run(30).done] == [(Patch, "app-0"), (Patch, "app-1")]
    assert [pod["metadata"]["annotations"][SAFE_TO_EVICT] for pod in world.all("Pod")] == ["tmp", "tmp"]

    world.edit(restartNonce=1)
    assert "emptyDir" not in str(world.settle().all("Pod"))
    assert SAFE_TO_EVICT not in str(world.all("Pod"))
