"""The chart's monitoring values, through the real helm."""

import pytest
import yaml

from tests.harness.cluster import programs
from tests.harness.dashboards import CHART, alerts


@pytest.fixture
def render(tmp_path):
    def render(kind, namespace="system", **values):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
        helm = [programs.clients() / "helm", "template", "tailrace", CHART, f"--namespace={namespace}"]
        printed = programs.run(*helm, f"--values={tmp_path}/values.yaml", env={"HOME": str(tmp_path)})
        return [each for each in yaml.safe_load_all(printed) if each is not None and each["kind"] == kind]

    return render


def test_by_default_nothing_needs_the_prometheus_operator(render):
    assert render("PodMonitor") == render("PrometheusRule") == []


@pytest.mark.parametrize("kind", ["ConfigMap", "PodMonitor", "PrometheusRule"])
def test_a_namespace_that_looks_like_a_number_stays_text(render, kind):
    monitoring = {"podMonitor": {"enabled": True}, "alerts": {"enabled": True}}
    assert {each["metadata"]["namespace"] for each in render(kind, "2026", monitoring=monitoring)} == {"2026"}


def test_dashboards_go_where_the_sidecar_looks(render):
    chosen = {"namespace": "grafana", "labels": {"board": "yes"}, "annotations": {"grafana_folder": "Streams"}}
    found = render("ConfigMap", monitoring={"dashboards": chosen})
    assert len(found) == 4
    for metadata in (each["metadata"] for each in found):
        assert (metadata["namespace"], metadata["annotations"]) == ("grafana", chosen["annotations"])
        assert metadata["labels"]["board"] == "yes"
    assert render("ConfigMap", monitoring={"dashboards": {"enabled": False}}) == []


def test_pod_monitors_carry_the_stacks_label_and_keep_to_the_watched_namespaces(render):
    monitoring = {"podMonitor": {"enabled": True, "labels": {"release": "stack"}}}
    apps, operator = sorted(
        render("PodMonitor", monitoring=monitoring, watchNamespaces=["shop", "bank"]),
        key=lambda monitor: "namespaceSelector" not in monitor["spec"],
    )
    assert apps["metadata"]["labels"]["release"] == operator["metadata"]["labels"]["release"] == "stack"
    assert apps["spec"]["namespaceSelector"] == {"matchNames": ["shop", "bank"]}


def test_alerts_are_the_tested_ones_and_link_to_their_runbook_entries(render):
    chosen = {"enabled": True, "labels": {"release": "stack"}, "runbookUrl": "https://example.com/runbook"}
    (rules,) = render("PrometheusRule", monitoring={"alerts": chosen})
    rendered = {rule["alert"]: rule for group in rules["spec"]["groups"] for rule in group["rules"]}

    assert rules["metadata"]["labels"]["release"] == "stack"
    for name, rule in rendered.items():
        assert rule["annotations"].pop("runbook_url") == f"https://example.com/runbook#{name.lower()}"
    assert rendered == alerts()
