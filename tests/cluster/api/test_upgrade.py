"""From the last release's chart and operator to this code's, under apps that the release has made."""

import pytest
import yaml

from tests.harness import release
from tests.harness.cluster.apiserver import api_server
from tests.harness.operator import Operator, install_chart
from tests.harness.waiting import wait_until
from tools import ROOT

EVERY_FIELD = yaml.safe_load((ROOT / f"tests/fixtures/streamapp-{release.VERSION}.yaml").read_text())["spec"]
APPS = {
    "bare": {},
    "orders": EVERY_FIELD | {"reset": None, "autoscaling": {"minReplicas": 3, "maxReplicas": 6}},
    # A new app with these settings would now be refused, and be given TLS.
    "careless": {"config": {"ssl.key.password": "hunter2"}, "kafka": {"bootstrapServers": "SSL://kafka:9092"}},
}
PODS = {"bare": ["bare-0"], "orders": ["orders-0", "orders-1", "orders-2"], "careless": ["careless-0"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One of its own, since it starts with the release's CRD."""
    with api_server(tmp_path_factory.mktemp("upgrade"), controllers=["statefulset"]) as running:
        install_chart(running, "tailrace", "--set=image.tag=old", chart=release.chart())
        yield running


def what_runs(team):
    """It changes if a pod is replaced, or if anything that a pod starts with does."""

    def each(kind, part):
        return {
            body["metadata"]["name"]: (body["metadata"]["uid"], body[part])
            for body in team.server.read(kind, team.name)
        }

    return each("pods", "spec"), each("statefulsets", "spec"), each("configmaps", "data"), each("secrets", "data")


def test_upgrading_the_chart_and_the_operator_restarts_no_app_of_the_release(server, team, tmp_path):
    team.kubectl("create", "configmap", "orders-code", "--from-literal=wordcount.py=first")
    with Operator(server, "tailrace", tmp_path, "released", program=release.operator()) as released:
        for name, spec in APPS.items():
            team.apply(name, **spec | {"upgrade": {"soakSeconds": 0}})
            team.run_pods(*PODS[name])
        for name in APPS:
            team.wait_for("streamapp", name, lambda app: "stableRevision" in app["status"])
        released.child.stop()
    before = what_runs(team)

    install_chart(server, "tailrace", "--set=image.tag=new")
    with Operator(server, "tailrace", tmp_path) as operator:
        for name in APPS:
            team.wait_for_condition("Stable", "Stable", name)  # a condition that the release does not have
            team.wait_for_condition("Ready", "Running", name)
            team.wait_for("service", f"{name}-queries")
            wait_for_two_more_passes(operator, team, name)
        *after, secrets = what_runs(team)
        assert (*after, {name: secrets[name] for name in before[-1]}) == before
        assert team.get("streamapp", "careless")["status"]["degradedReasons"] == ["NotEncrypted", "PlainSecret"]

        # The next change takes an app to the new default image.
        server.kubectl("tailrace", "restart", "bare", team.flag)
        team.wait_for("pod", "bare-0", lambda pod: pod["spec"]["containers"][0]["image"] == "tailrace-runtime:new")
    assert "Traceback" not in operator.log.read_text()


def wait_for_two_more_passes(operator, team, name):
    def passes():
        return operator.metric("tailrace_streamapp_reconciles_total", streamapp=name, result="success") or 0

    for number in range(2):
        before = passes()
        team.kubectl("annotate", f"streamapp/{name}", f"nudge{number}=x")
        wait_until(lambda before=before: passes() > before)
