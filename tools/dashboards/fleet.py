"""Every app at once: which of them needs a look?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from tools.dashboards.layout import Line, page, variable
from tools.dashboards.panels import BLUE_UNLESS_ZERO, RED_UNLESS_ZERO, Column, figure, graph, listing
from tools.dashboards.queries import ACTIVE, ALL_APPS, BY_APP, DISK_USED, HEALTH, LAG_SECONDS, RECORD_RATE, RESTORING

series, rate = ALL_APPS.series, ALL_APPS.rate

LEGEND = "{{namespace}}/{{streamapp}}"
LINK_TO_APP = (
    "/d/tailrace-app?${datasource:queryparam}&${__url_time_range}"
    "&var-namespace=${__data.fields.Namespace}&var-streamapp=${__data.fields.App}"
)
TASKS_RESTORING = f"sum {BY_APP} ({series('tasks', RESTORING)})"
LAG = ALL_APPS.lag()
BEHIND = ALL_APPS.behind()
INPUT = f"sum {BY_APP} ({rate('records_in_total')})"
STATE = f"sum {BY_APP} ({series('store_bytes', ACTIVE)})"


def dashboard() -> Dashboard:
    return page(
        "fleet",
        "Fleet",
        "Every StreamApp: which are unhealthy, behind or restoring.",
        [variable("namespace", "Namespace", "tailrace_streamapp_replicas", several=True)],
        {"Now": [_answers(), _apps()], "Over time": _trends()},
    )


def _answers() -> Line:
    return [
        figure("Apps", "StreamApps in the chosen namespaces.", f"count({ALL_APPS.condition('Ready')})"),
        figure(
            "Degraded",
            "Apps that need a person. The table says which.",
            f"sum({ALL_APPS.condition('Degraded')})",
            colours=RED_UNLESS_ZERO,
        ),
        figure(
            "Not ready",
            "Apps whose Ready condition is false, suspended ones included.",
            f"sum(1 - {ALL_APPS.condition('Ready')})",
            colours={None: "green", 1: "orange"},
        ),
        figure(
            "Furthest behind",
            "The age of the oldest record that any app is working on, among those whose lag is known.",
            f"max({BEHIND})",
            unit="s",
            colours=LAG_SECONDS,
        ),
        figure(
            "Restoring",
            "Apps in which a task, standby or warm-up is reading its changelogs to catch up.",
            f"sum({TASKS_RESTORING} > bool 0)",
            colours=BLUE_UNLESS_ZERO,
        ),
        figure("Input", "Records processed and committed by all apps.", f"sum({INPUT})", unit=RECORD_RATE),
    ]


def _apps() -> Line:
    def pods(state: str) -> str:
        return f"max {BY_APP} ({ALL_APPS.pods(state)})"

    return [
        listing(
            "Apps in detail",
            "One row for each app; its name leads to its dashboard. A dash is a figure that is not known.",
            {"namespace": "Namespace", "streamapp": "App"},
            [
                Column("Health", ALL_APPS.health(), words=HEALTH),
                Column("Pods ready", pods("ready")),
                Column("Pods wanted", pods("desired")),
                Column("Lag", LAG),
                Column("Behind", BEHIND, "s", LAG_SECONDS),
                Column("Tasks restoring", TASKS_RESTORING, colours=BLUE_UNLESS_ZERO),
                Column("Input", INPUT, RECORD_RATE),
                Column("State", STATE, "bytes"),
                Column("Fullest disk", f"max {BY_APP} ({ALL_APPS.disk_used()})", "percentunit", DISK_USED),
            ],
            link=("App", LINK_TO_APP),
        ).height(10)
    ]


def _trends() -> list[Line]:
    return [
        [
            graph("Lag", "Offsets that each app has yet to process.", {LEGEND: LAG}),
            graph("Time behind", "The age of the oldest record that each app is at.", {LEGEND: BEHIND}, unit="s"),
        ],
        [
            graph("Input by app", "Records processed and committed.", {LEGEND: INPUT}, unit=RECORD_RATE),
            graph("State by app", "The size of the stores, without their standbys.", {LEGEND: STATE}, unit="bytes"),
        ],
    ]
