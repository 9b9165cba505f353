"""What status says when the API server, or something that it holds, is the cause."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from tailrace_operator.control.api import Api
from tailrace_operator.names import Kind
from tests.harness.waiting import wait_until

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


def test_a_field_that_a_pod_does_not_have_is_named_at_once_and_by_the_rollback(operator, team):
    upgrade = {"soakSeconds": 0, "deadlineSeconds": 3}
    team.apply(upgrade={"soakSeconds": 0})
    team.run_pods("app-0")
    team.wait_for_condition("Stable", "Stable")

    team.apply(podTemplate={"spec": {"nodeSelecter": {"disk": "ssd"}}})
    assert "nodeSelecter" in team.wait_for_condition("Degraded", "Refused")["message"]
    assert operator.metric("tailrace_streamapp_degraded", namespace=team.name, reason="Refused") == 1
    team.apply(podTemplate={"spec": {"nodeSelecter": {"disk": "ssd"}}}, upgrade=upgrade)
    assert "nodeSelecter" in team.wait_for_condition("Degraded", "RolledBack")["message"]
    assert operator.metric("tailrace_streamapp_degraded", namespace=team.name, reason="Refused") is None


def test_kubectl_waits_for_the_code_in_an_edited_source(operator, team):
    def wait_for_the_source():
        version = team.get("configmap", "code")["metadata"]["resourceVersion"]
        team.kubectl("wait", f"--for=jsonpath={{.status.sourceVersion}}={version}", "streamapp/app")
        return {each["type"]: each["status"] for each in team.get("streamapp")["status"]["conditions"]}

    team.kubectl("create", "configmap", "code", "--from-literal=wordcount.py=first")
    team.apply(source={"configMap": "code"}, upgrade={"soakSeconds": 0})
    team.run_pods("app-0")
    team.kubectl("wait", "--for=condition=Stable", "streamapp/app")
    assert wait_for_the_source()["Stable"] == "True"
    old = team.get("pod", "app-0")["metadata"]["uid"]

    team.server.patch("configmap", "code", {"data": {"wordcount.py": "second"}}, team.flag)
    conditions = wait_for_the_source()
    assert (conditions["Ready"], conditions["Stable"]) == ("False", "False")
    team.wait_for("pod", "app-0", lambda pod: pod["metadata"]["uid"] != old)
    team.run_pods("app-0")
    team.kubectl("wait", "--for=condition=Stable", "streamapp/app")
    assert "Cannot watch" not in operator.log.read_text()


def test_an_edit_to_any_config_map_is_heard_of(server, team, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig))
    team.kubectl("create", "configmap", "code")
    changes, numbers = Api(1, lambda *_: None).changes(Kind.CONFIG_MAP, team.name), itertools.count()
    with ThreadPoolExecutor(1) as thread:
        heard = thread.submit(next, changes)

        def edit_until_heard():  # an edit from before the watch began is not news
            team.server.patch("configmap", "code", {"data": {"n": str(next(numbers))}}, team.flag)
            return heard.done()

        wait_until(edit_until_heard)
    assert heard.result() == (team.name, "code")


def test_a_pod_with_an_empty_dir_for_tmp_is_marked_for_the_cluster_autoscaler(operator, team):
    team.apply(podTemplate={"spec": {"volumes": [{"name": "tmp", "emptyDir": {}}]}})
    pod = team.wait_for("pod", "app-0", lambda pod: SAFE_TO_EVICT in pod["metadata"]["annotations"])
    assert pod["metadata"]["annotations"][SAFE_TO_EVICT] == "tmp"
    assert SAFE_TO_EVICT not in json.dumps(team.get("statefulset"))


def test_a_container_that_runs_again_after_five_kills_names_its_memory_limit(operator, team):
    team.apply(resources={"limits": {"memory": "256Mi"}})
    team.run_pods("app-0")
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": datetime.now(UTC).isoformat()}}
    running = {"name": "app", "image": "i", "imageID": "i", "ready": True, "state": {"running": {}}}
    team.set_status("pod", "app-0", {"containerStatuses": [{**running, "restartCount": 5, "lastState": killed}]})
    assert "at its limit of 256Mi" in team.wait_for_condition("Degraded", "OutOfMemory")["message"]
