import json
import re

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from tailrace.metrics.catalog import METRICS
from tests.harness.dashboards import alerts, dashboards, panels, queries
from tools import ROOT
from tools.dashboards import DIRECTORY, files

each_dashboard = pytest.mark.parametrize("dashboard", dashboards().values(), ids=dashboards())


def as_grafana_reads(dashboard):
    """Reading drops unknown fields, those of each kind of panel and query too."""
    register_default_plugins()
    read = json.loads(JSONEncoder().encode(Dashboard.from_json(dashboard)))
    del read["links"][0]["placement"]  # optional, but the reader fills it in
    return read


def test_committed_json_is_what_the_generator_writes():
    committed = {path.name: path.read_text() for path in DIRECTORY.iterdir()}
    assert committed == files(), "run `make dashboards`"


def test_uids_never_change_because_links_and_bookmarks_hold_them():
    uids = [dashboard["uid"] for dashboard in dashboards().values()]
    assert uids == ["tailrace-app", "tailrace-fleet", "tailrace-operator", "tailrace-state"]


@each_dashboard
def test_every_field_is_in_grafanas_schema(dashboard):
    assert as_grafana_reads(dashboard) == dashboard

    misspelt = json.loads(json.dumps(dashboard).replace('"graphMode"', '"grafMode"'))
    assert as_grafana_reads(misspelt) != misspelt


@each_dashboard
def test_panels_fill_the_grid_without_gap_or_overlap(dashboard):
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [(y, x) for p in places for y in range(p["y"], p["y"] + p["h"]) for x in range(p["x"], p["x"] + p["w"])]
    height = max(place["y"] + place["h"] for place in places)
    assert sorted(cells) == [(y, x) for y in range(height) for x in range(24)]


@each_dashboard
def test_it_opens_with_the_answer(dashboard):
    first_line = [panel for panel in panels(dashboard) if panel["gridPos"]["y"] == 1]
    assert {panel["type"] for panel in first_line} == {"stat"}
    assert all(target["instant"] for panel in first_line for target in panel["targets"])


@each_dashboard
def test_every_panel_explains_itself(dashboard):
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])
    for panel in panels(dashboard):
        assert panel["description"].endswith("."), panel["title"]
        assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]
        assert panel["fieldConfig"]["defaults"]["thresholds"]["steps"][0]["value"] is None, panel["title"]
        assert {each["datasource"]["uid"] for each in [panel, *panel["targets"]]} == {"${datasource}"}


@each_dashboard
def test_variables_used_are_those_defined(dashboard):
    used = set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(dashboard)))
    assert used == {variable["name"] for variable in dashboard["templating"]["list"]}


@each_dashboard
def test_links_lead_somewhere(dashboard):
    (link,) = dashboard["links"]
    assert all(link["tags"] == other["tags"] for other in dashboards().values())
    for uid, parameters in re.findall(r'"/d/([\w-]+)\?([^"]*)"', json.dumps(dashboard)):
        known = {variable["name"] for variable in dashboards()[uid]["templating"]["list"]}
        assert set(re.findall(r"var-(\w+)=", parameters)) <= known


def test_queries_and_alerts_name_only_metrics_that_pods_export():
    """The operator's metrics, and that every query has an answer, are checked against a live Prometheus."""
    exported = {metric.name + ("_bucket" if metric.kind == "histogram" else "") for metric in METRICS}
    expressions = [query.expression for query in queries()] + [alert["expr"] for alert in alerts().values()]
    named = set(re.findall(r"tailrace_(?!operator_|streamapp_)\w+", " ".join(expressions)))
    assert len(named) > 30
    assert named <= exported


def test_every_alert_has_a_runbook_entry():
    entries = re.findall(r"^## (\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE)
    assert entries == list(alerts())
