"""The chart, and the operator's own life: its rights, its scope and its Lease."""

import json
import os
import shutil
import signal

import pytest
import yaml

from tests.harness.cluster.programs import ProgramError
from tests.harness.operator import CHART, Operator, install_chart, stream_app
from tests.harness.waiting import wait_for_value, wait_until

CRD = "streamapps.tailrace.dev"


def may(server, release, verb, resource, namespace):
    account = f"--as=system:serviceaccount:{release}:{release}-operator"
    try:
        return server.kubectl("auth", "can-i", verb, resource, account, f"--namespace={namespace}") == "yes\n"
    except ProgramError as error:
        assert "\nno" in str(error)
        return False


def test_the_operator_can_create_secrets_and_do_nothing_else_with_them(server):
    verbs = ("create", "get", "list", "watch", "patch", "update", "delete")
    assert [verb for verb in verbs if may(server, "tailrace", verb, "secrets", "default")] == ["create"]


def test_the_operators_pods_pass_the_restricted_level(server, team):
    template = server.get("deployment", "tailrace-operator", "--namespace=tailrace")["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]}
    assert "created" in team.kubectl("create", "--dry-run=server", "-f-", input=json.dumps(pod))


@pytest.mark.parametrize("value", ["replica=1", "monitoring.alerts.enabled=maybe", "watchNamespaces={team-*}"])
def test_a_wrong_value_is_refused(server, value):
    with pytest.raises(ProgramError, match=value.partition("=")[0].rpartition(".")[2]):
        server.helm("template", CHART, f"--set={value}")


def test_a_packaged_chart_upgrades_the_crd_and_uninstalling_keeps_it(server, team, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    definition = yaml.safe_load((chart / "files/streamapps.yaml").read_text())
    definition["spec"]["names"]["shortNames"].append("later")
    (chart / "files/streamapps.yaml").write_text(yaml.dump(definition))
    server.helm("package", chart, f"--destination={tmp_path}")
    team.apply()
    try:
        install_chart(server, "tailrace", chart=next(tmp_path.glob("*.tgz")))
        assert "later" in server.get("crd", CRD)["spec"]["names"]["shortNames"]
        server.helm("uninstall", "tailrace", "--namespace=tailrace")
        assert team.names("streamapps") == ["app"]
    finally:
        install_chart(server, "tailrace")


def test_an_operator_without_its_roles_says_so_and_exits(server, tmp_path):
    install_chart(server, "tailrace-narrow", "--set=watchNamespaces={tailrace-narrow},crds.install=false")
    with Operator(server, "tailrace-narrow", tmp_path, flags=["--namespace=default"]) as operator:
        wait_until(lambda: not operator.child.running)
    assert "Cannot list streamapps" in operator.child.last_lines()[-1]


def test_scoped_replicas_need_only_roles_and_one_leads_at_a_time(server, team, tmp_path):
    release = "tailrace-scoped"
    scope = f"--set=watchNamespaces={{{team.name},{release}}},crds.install=false,leaseSeconds=5"
    install_chart(server, release, scope)
    assert not may(server, release, "list", "pods", "default")
    server.kubectl("create", "namespace", "unserved")
    server.apply(stream_app("app", "unserved"))

    def holder():
        return (
            (server.get("lease", f"{release}-operator", f"--namespace={release}") or {})
            .get("spec", {})
            .get("holderIdentity")
        )

    def serves(name):
        team.apply(name)
        team.wait_for("statefulset", name)

    with Operator(server, release, tmp_path, "first") as first:
        serves("one")
        with Operator(server, release, tmp_path, "second") as second:
            wait_until(lambda: second.get("/readyz") and second.get("/healthz"), ignoring=(OSError,))
            assert [each.metric("tailrace_operator_leader") for each in (first, second)] == [1, 0]

            os.kill(first.child.pid, signal.SIGSTOP)
            serves("two")
            os.kill(first.child.pid, signal.SIGCONT)
            wait_until(lambda: not first.child.running)
            assert "could not be renewed" in first.log.read_text()
            assert holder() == "second"

            second.child.stop()
            wait_for_value(holder, "")
            assert "Traceback" not in first.log.read_text() + second.log.read_text()
    assert server.get("streamapp", "app", "--namespace=unserved")["status"] == {"observedGeneration": -1}
