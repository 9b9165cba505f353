"""The chart's dashboards and alerts, as Grafana and Prometheus would read them."""

import json
from typing import NamedTuple

import yaml

from tools.dashboards import DIRECTORY

CHART = DIRECTORY.parent
RULES = CHART / "alerts" / "rules.yaml"


class Query(NamedTuple):
    dashboard: str
    panel: str
    expression: str
    legend: str


def dashboards():
    return {path.stem: json.loads(path.read_text()) for path in sorted(DIRECTORY.glob("*.json"))}


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def queries():
    return [
        Query(uid, panel["title"], target["expr"], target.get("legendFormat", ""))
        for uid, dashboard in dashboards().items()
        for panel in panels(dashboard)
        for target in panel["targets"]
    ]


def alerts():
    return {rule["alert"]: rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]}
