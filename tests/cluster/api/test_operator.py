"""The operator against a real API server, with the rights that its chart gives it."""

import base64
import json
import re
from pathlib import Path

import pytest
import yaml

from tailrace.spec.status import Restoration
from tests.harness.cluster.programs import ProgramError
from tests.harness.waiting import wait_for_value, wait_until

ROOT = Path(__file__).parents[3]


def uids(team):
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in team.server.read("pods", team.name)}


def finish_job(team, name):
    times = {"startTime": "2026-01-01T00:00:00Z", "completionTime": "2026-01-01T00:00:01Z"}
    conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
    team.set_status("job", name, {**times, "succeeded": 1, "conditions": conditions})


def test_an_app_becomes_ready_shows_its_lag_and_rolls_one_pod_at_a_time(operator, team):
    team.kubectl("create", "configmap", "code", "--from-literal=wordcount.py=first")
    team.apply(replicas=2, source={"configMap": "code"})
    team.run_pods("app-0", "app-1", lag=21)
    team.kubectl("wait", "--for=condition=Ready", "streamapp/app")
    team.wait_for("streamapp", holds=lambda app: app["status"].get("lag") == 42)
    assert re.search(
        r"READY +STATE +REPLICAS +LAG +RESTORING +AGE\napp +True +Running +2 +42 ", team.kubectl("get", "sapp")
    )
    assert operator.metric("tailrace_streamapp_lag_records", namespace=team.name, streamapp="app") == 42
    assert operator.metric("tailrace_streamapp_condition", namespace=team.name, condition="Ready") == 1
    tokens = {team.wait_for("secret", name)["data"]["token"] for name in ("app-token", "app.query-token")}
    assert [len(base64.b64decode(token)) > 40 for token in tokens] == [True, True]
    assert team.wait_for("service", "app-queries")["spec"]["clusterIP"] != "None"
    scale = json.loads(team.kubectl("get", "streamapp/app", "--subresource=scale", "--output=json"))
    assert len(team.server.list("pods", team.flag, f"--selector={scale['status']['selector']}")) == 2

    before = uids(team)
    team.server.patch("configmap", "code", {"data": {"wordcount.py": "second"}}, team.flag)
    team.server.kubectl("tailrace", "restart", "app", team.flag)
    replaced = team.wait_for("pod", "app-1", lambda pod: pod["metadata"]["uid"] != before["app-1"])
    (source,) = (volume["configMap"]["name"] for volume in replaced["spec"]["volumes"] if volume["name"] == "source")
    copy = team.get("configmap", source)
    assert (copy["immutable"], copy["data"]) == (True, {"wordcount.py": "second"})

    def restoring(report):
        report.tasks[0].state, report.tasks[0].restoration = "restoring", Restoration(done=30, left=70)
        report.tasks[0].id = "0_1"

    team.run_pods("app-1", change=restoring)
    wait_until(lambda: "app-1 is restoring" in team.wait_for_condition("Ready", "RevisionChanged")["message"])
    assert " 30% " in team.kubectl("get", "streamapp")
    assert uids(team)["app-0"] == before["app-0"]
    assert "replacing app-1" in team.kubectl("events", "--for=streamapp/app")


def test_claims_grow_and_the_stateful_set_is_recreated_around_its_pods(operator, team):
    growable = {"metadata": {"name": "growable"}, "provisioner": "test", "allowVolumeExpansion": True}
    team.server.apply({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", **growable})
    team.apply(storage={"storageClassName": "growable"})
    team.bind_claim("state-app-0")
    team.wait_for("pod", "app-0")
    before = uids(team)
    team.apply(replicas=2, storage={"storageClassName": "growable", "size": "20Gi"})
    for claim in ("state-app-0", "state-app-1"):
        team.wait_for("pvc", claim, lambda found: found["spec"]["resources"]["requests"]["storage"] == "20Gi")
    owner = team.get("statefulset")["metadata"]["uid"]
    pod = team.wait_for("pod", "app-0", lambda found: owner in json.dumps(found["metadata"]))
    assert pod["metadata"]["uid"] == before["app-0"]


def test_a_reset_and_a_clean_up_run_as_jobs_that_the_restricted_level_admits(operator, team):
    def admitted_job(purpose):
        (name,) = wait_until(lambda: [name for name in team.names("jobs") if purpose in name])
        template = team.get("job", name)["spec"]["template"]
        pod = {"apiVersion": "v1", "kind": "Pod", **template, "metadata": {**template["metadata"], "name": "trial"}}
        team.kubectl("create", "--dry-run=server", "-f-", input=json.dumps(pod))
        assert team.names("pods") == []
        return name

    team.apply(deletionPolicy={"topics": "Delete", "volumes": "Delete"})
    team.wait_for("pod", "app-0")
    with pytest.raises(ProgramError, match="pass --yes"):
        team.server.kubectl("tailrace", "reset", "app", team.flag, input="")
    team.server.kubectl("tailrace", "reset", "app", "--to=latest", "--yes", team.flag)
    finish_job(team, admitted_job("reset"))
    team.wait_for("pod", "app-0")

    team.kubectl("delete", "streamapp/app", "--cascade=foreground", "--wait=false")
    job = admitted_job("clean-up")
    assert team.names("pvc") == ["state-app-0"]
    finish_job(team, job)
    wait_for_value(lambda: team.names("streamapps,pvc"), [])
    wait_until(lambda: operator.metric("tailrace_streamapp_reconciles_total", namespace=team.name) is None)


def test_apps_that_cannot_work_say_why_change_nothing_of_others_and_hold_up_nobody(operator, team):
    team.kubectl("create", "service", "clusterip", "taken", "--tcp=80")
    service = team.get("service", "taken")
    team.apply("taken")
    team.kubectl("create", "service", "clusterip", "first-queries", "--tcp=80")
    theirs = team.get("service", "first-queries")
    team.apply("invalid", podTemplate={"spec": {"dnsPolicy": "Sometimes"}})
    team.apply("first", applicationId="shared")
    team.wait_for("statefulset", "first")
    team.apply("second", applicationId="shared")

    assert "Service taken" in team.wait_for_condition("Degraded", "NameTaken", "taken")["message"]
    assert team.get("service", "taken") == service
    assert "Service first-queries" in team.wait_for_condition("Degraded", "QueriesNotExposed", "first")["message"]
    assert team.get("service", "first-queries") == theirs
    assert "dnsPolicy" in team.wait_for_condition("Degraded", "Refused", "invalid")["message"]
    assert f"{team.name}/first" in team.wait_for_condition("Degraded", "ApplicationIdInUse", "second")["message"]
    assert team.get("statefulset", "second") is None
    with pytest.raises(ProgramError, match=r"exited with 3:(?s:.*)Degraded +ApplicationIdInUse"):
        team.server.kubectl("tailrace", "status", "second", team.flag)

    team.apply("invalid")
    team.wait_for("pod", "invalid-0")


def test_orphaned_children_are_adopted_without_a_restart(operator, team):
    team.apply()
    team.wait_for("pod", "app-0")
    before = uids(team)
    team.kubectl("delete", "streamapp/app", "--cascade=orphan")
    team.apply()
    owner = team.get("streamapp")["metadata"]["uid"]
    team.wait_for("statefulset", holds=lambda found: owner in json.dumps(found["metadata"]))
    team.wait_for("streamapp", holds=lambda app: app["status"]["updatedReplicas"] == 1)
    assert uids(team) == before


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/fixtures/streamapp-*.yaml")), ids=lambda path: path.stem)
def test_the_status_of_every_release_is_stored_whole(team, path):
    stored = yaml.safe_load(path.read_text())
    team.apply()
    patch = json.dumps([{"op": "add", "path": "/status", "value": stored["status"]}])
    flags = ("--subresource=status", "--type=json", "--dry-run=server", "--output=json", f"--patch={patch}")
    assert json.loads(team.kubectl("patch", "streamapp/app", *flags))["status"] == stored["status"]
