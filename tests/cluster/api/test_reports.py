"""Faults reported against other operators, replayed. The rest are in tests/unit/operator/test_reports.py."""

import json

import pytest

from tests.harness.cluster.programs import ProgramError
from tests.harness.operator import stream_app
from tests.harness.waiting import wait_for_value, wait_until

OURS = {"component": "tailrace"}
CHILDREN = "statefulsets,services,configmaps,poddisruptionbudgets,secrets,persistentvolumeclaims,pods"


def test_a_new_app_does_not_look_ready_before_an_operator_has_seen_it(team):
    """strimzi/strimzi-kafka-operator#9278. Flux and Argo CD compare these two numbers."""
    created = json.loads(team.kubectl("create", "-f-", "--output=json", input=json.dumps(stream_app("app"))))
    assert (created["metadata"]["generation"], created["status"]) == (1, {"observedGeneration": -1})


def test_a_name_that_would_overflow_a_pods_label_is_refused_and_the_longest_works(operator, team):
    """GoogleCloudPlatform/flink-on-k8s-operator#402"""
    with pytest.raises(ProgramError, match="at most 52"):
        team.apply("a" * 53)
    team.apply("a" * 52)
    team.wait_for("pod", "a" * 52 + "-0")


def test_a_fixed_storage_class_is_reported_in_status_and_cannot_be_swapped(operator, team):
    """strimzi/strimzi-kafka-operator#8725"""
    team.apply(storage={"storageClassName": "fixed"})
    team.bind_claim("state-app-0")
    with pytest.raises(ProgramError, match="storageClassName cannot change"):
        team.apply(storage={"storageClassName": "other"})
    team.apply(storage={"storageClassName": "fixed", "size": "20Gi"})
    assert "state-app-0 cannot grow" in team.wait_for_condition("Degraded", "VolumeNotExpandable")["message"]


def test_what_others_add_to_a_child_stays_and_nothing_is_written_at_rest(operator, team):
    """strimzi/strimzi-kafka-operator#4035"""
    team.apply(resources={"limits": {"cpu": "1000m", "memory": "1024Mi"}}, env=[{"name": "EMPTY", "value": ""}])
    team.wait_for("pod", "app-0")
    team.kubectl("annotate", "service/app", "statefulset/app", "pvc/state-app-0", "other=kept")
    team.server.patch("service", "app", {"spec": {"selector": {"tailrace.dev/app": "wrong"}}}, team.flag)
    team.server.patch("streamapp", "app", {"spec": {"replicas": 2}}, team.flag)
    team.wait_for("service", holds=lambda service: service["spec"]["selector"]["tailrace.dev/app"] == "app")
    team.wait_for("streamapp", holds=lambda app: app["status"]["replicas"] == 2)
    team.wait_for_condition("Ready", "Starting")
    team.wait_for("statefulset", holds=lambda found: found["status"]["replicas"] == 2)
    for kind, name in (("service", "app"), ("statefulset", "app"), ("pvc", "state-app-0")):
        assert team.get(kind, name)["metadata"]["annotations"]["other"] == "kept"

    def passes():
        return operator.metric("tailrace_streamapp_reconciles_total", namespace=team.name)

    def versions():
        written = team.server.list("streamapps,statefulsets,services,configmaps,events", team.flag)
        return [body["metadata"]["resourceVersion"] for body in written if body.get("source", OURS) == OURS]

    at_rest = versions()
    for number in range(3):
        before = passes()
        team.kubectl("annotate", "pod/app-0", f"nudge{number}=x")
        wait_until(lambda before=before: passes() > before)
    assert versions() == at_rest


def test_volumes_outlive_the_app_and_a_new_one_of_that_name_gets_them(operator, team):
    """cloudnative-pg/cloudnative-pg#8442"""
    team.apply()
    claim = team.wait_for("pvc", "state-app-0")
    team.kubectl("delete", "streamapp/app")
    wait_for_value(lambda: team.names(CHILDREN), ["state-app-0"])
    team.apply()
    volumes = team.wait_for("pod", "app-0")["spec"]["volumes"]
    assert {"name": "state", "persistentVolumeClaim": {"claimName": "state-app-0"}} in volumes
    assert team.get("pvc", "state-app-0")["metadata"]["uid"] == claim["metadata"]["uid"]


def test_the_parents_labels_and_annotations_reach_no_child(operator, team):
    """Altinity/clickhouse-operator#1272"""
    app = stream_app("app", team.name)
    app["metadata"] |= {"labels": {"app.kubernetes.io/instance": "tracked"}, "annotations": {"argo": "tracked"}}
    team.server.apply(app)
    team.wait_for("pod", "app-0")
    team.wait_for("service", "app-queries")
    children = team.server.list(CHILDREN, team.flag)
    assert len(children) == 9
    assert "tracked" not in json.dumps(children)


def test_a_lone_pod_can_be_drained_and_the_budget_can_be_switched_off(operator, team):
    """cloudnative-pg/cloudnative-pg#10566"""
    team.apply(replicas=1)
    team.run_pods("app-0")
    team.wait_for("pdb", holds=lambda budget: budget["status"]["disruptionsAllowed"] == 1)
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "app-0"}})
    path = f"/api/v1/namespaces/{team.name}/pods/app-0/eviction"
    assert "Success" in team.kubectl("create", f"--raw={path}", "-f-", input=eviction)
    team.apply(replicas=1, disruptionBudget=False)
    wait_for_value(lambda: team.names("pdb"), [])


def test_deleting_the_namespace_needs_no_events_jobs_or_status(operator, team):
    """apache/flink-kubernetes-operator#817"""
    team.apply(deletionPolicy={"topics": "Delete", "volumes": "Delete", "deadlineSeconds": 3600})
    team.wait_for("streamapp", holds=lambda app: "finalizers" in app["metadata"])
    team.kubectl("patch", "streamapp/app", "--subresource=status", "--type=merge", '--patch={"status": null}')
    team.server.kubectl("delete", "namespace", team.name, "--wait=false")
    wait_for_value(lambda: team.names("streamapps"), [])


def test_applying_a_manifest_with_no_count_leaves_the_autoscalers_count_alone(operator, team):
    """bakdata/streams-bootstrap#260"""
    team.apply()
    team.kubectl("scale", "streamapp/app", "--replicas=3")
    team.apply(image="example/app:2")
    team.wait_for("streamapp", holds=lambda app: app["status"].get("updatedReplicas") is not None)
    team.kubectl("replace", "-f-", input=json.dumps(stream_app("app", image="example/app:3")))
    team.wait_for("statefulset", holds=lambda found: "app:3" in json.dumps(found["spec"]))
    assert team.get("statefulset")["spec"]["replicas"] == 3
