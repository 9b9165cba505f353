"""What the dashboards share: variables, links between them, and a grid whose lines are always full."""

from collections.abc import Mapping, Sequence
from itertools import count

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.models import dashboard as models

from tools.dashboards.panels import DATASOURCE, Panel

COLUMNS = 24

Line = Sequence[Panel]
"""Panels side by side, which share the width equally."""


def page(
    name: str,
    title: str,
    description: str,
    variables: Sequence[builders.QueryVariable],
    sections: Mapping[str, Sequence[Line]],
) -> builders.Dashboard:
    others = builders.DashboardLink("Tailrace").type(models.DashboardLinkType.DASHBOARDS).tags(["tailrace"])
    others.build().placement = None  # type: ignore[assignment]  # the default folds the links away into a menu
    dashboard = (
        builders.Dashboard(f"Tailrace / {title}")
        .uid(f"tailrace-{name}")
        .description(description)
        .tags(["tailrace"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(builders.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for choice in variables:
        dashboard.with_variable(choice)
    ids = count(1)
    for heading, lines in sections.items():
        dashboard.with_row(builders.Row(heading).id(next(ids)))
        for line in lines:
            for panel in line:
                dashboard.with_panel(panel.id(next(ids)).span(COLUMNS // len(line)))
    return dashboard


def variable(label: str, title: str, series: str, *, several: bool = False) -> builders.QueryVariable:
    """A choice among the values that `label` has on `series`."""
    choice = (
        builders.QueryVariable(label)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )
    if several:
        everything = models.VariableOption(selected=True, text="All", value="$__all")
        choice.multi(True).include_all(True).all_value(".+").current(everything)
    return choice


def app_variables() -> list[builders.QueryVariable]:
    # From the operator's series, so that an app with no pod up can still be chosen.
    return [
        variable("namespace", "Namespace", "tailrace_streamapp_replicas"),
        variable("streamapp", "App", 'tailrace_streamapp_replicas{namespace="$namespace"}'),
    ]
