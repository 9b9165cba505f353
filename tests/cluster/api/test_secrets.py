"""No new secret gets into a StreamApp, and one that was stored with a secret keeps running."""

import json
from pathlib import Path

import pytest

from tailrace.spec.manifest import parse_manifest
from tailrace.spec.plain_secrets import plain_secrets
from tailrace_operator import names
from tests.harness.cluster.programs import ProgramError
from tests.harness.manifests import PLAIN_SECRETS
from tests.harness.operator import install_chart, refuses_plain_secrets
from tests.harness.waiting import wait_until

SECRET = "sasl.oauthbearer.client.secret"


@pytest.fixture(autouse=True)
def policy(server):
    wait_until(lambda: refuses_plain_secrets(server))


@pytest.mark.parametrize("field", PLAIN_SECRETS)
def test_kubectl_refuses_it_in_the_words_of_check(server, field):
    with pytest.raises(ProgramError) as raised:
        server.kubectl("apply", "--dry-run=server", "--filename=-", input=PLAIN_SECRETS[field].decode())
    message = plain_secrets(parse_manifest(PLAIN_SECRETS[field]).spec)
    assert message.startswith(f"{field}: ")
    assert message in raised.value.stderr
    assert "hunter2" not in raised.value.stderr


def test_an_app_that_has_one_keeps_running_is_told_and_can_move_it(server, operator, team):
    try:
        server.kubectl("delete", "validatingadmissionpolicybinding", "plain-secrets.tailrace.dev")
        wait_until(lambda: not refuses_plain_secrets(server))
        team.apply(config={SECRET: "hunter2"}, deletionPolicy={"volumes": "Delete"})
    finally:
        install_chart(server, "tailrace")
    wait_until(lambda: refuses_plain_secrets(server))

    team.run_pods("app-0")
    team.wait_for_condition("Ready", "Running")
    assert team.wait_for_condition("Degraded", "PlainSecret")["message"].startswith(f"spec.config.{SECRET}: ")
    team.apply(config={SECRET: "hunter2", "poll.ms": 50}, image="other:2", deletionPolicy={"volumes": "Delete"})
    team.kubectl("scale", "streamapp", "app", "--replicas=2")
    for config in ({SECRET: "hunter3"}, {SECRET: "hunter2", "ssl.key.password": "hunter3"}):
        with pytest.raises(ProgramError, match=f"denied request: spec.config.{list(config)[-1]}: anyone"):
            team.apply(config=config)

    team.apply(secretConfig=[{"name": SECRET, "secret": "oauth", "key": "client-secret"}])
    team.wait_for_condition("Degraded", "Healthy")
    revision = team.get("streamapp")["status"]["revision"]
    stored = team.wait_for("configmap", names.revision_config_map("app", revision))
    assert f"tailrace.file.{SECRET}=" in stored["data"]["app.properties"]
    assert "hunter2" not in json.dumps([stored, team.get("streamapp")])
    team.wait_for("statefulset", holds=lambda body: "client-secret" in json.dumps(body["spec"]["template"]))


def test_the_file_for_installing_without_helm_has_the_policy_too(server):
    file = Path(__file__).parents[3] / "crds/streamapps.yaml"
    printed = server.kubectl("apply", "--dry-run=server", "--output=name", f"--filename={file}")
    assert [line.partition(".")[0] for line in printed.splitlines()] == [
        "customresourcedefinition",
        "validatingadmissionpolicy",
        "validatingadmissionpolicybinding",
    ]
