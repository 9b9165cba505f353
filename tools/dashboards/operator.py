"""The operator itself: is one of its pods leading, and is it keeping up?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from tools.dashboards.layout import Line, page, variable
from tools.dashboards.panels import figure, graph
from tools.dashboards.queries import Scope

# By job, because the series that the operator keeps for an app carry that app's namespace.
OPERATOR = Scope('job="$job"')
series, rate = OPERATOR.series, OPERATOR.rate

RECONCILES = "streamapp_reconciles_total"
FAILURES = rate(RECONCILES, 'result="error"')
DURATION = "operator_reconcile_duration_seconds"


def dashboard() -> Dashboard:
    return page(
        "operator",
        "Operator",
        "The operator's own health. Apps go on processing, and failing over, while it is down.",
        [variable("job", "Operator", "tailrace_operator_leader")],
        {"Now": [_answers()], "Reconciling": _reconciling()},
    )


def _answers() -> Line:
    return [
        figure(
            "Leader",
            "Whether one pod holds the Lease. Without one, edits wait and statuses go stale.",
            f"max({series('operator_leader')})",
            words={0: ("None", "red"), 1: ("Elected", "green")},
            absent="Down",
        ),
        figure(
            "Pods",
            "Operator pods that answer. A second one takes over within seconds.",
            f"count({series('operator_leader')})",
            colours={None: "orange", 2: "green"},
        ),
        figure("Apps", "StreamApps that this operator looks after.", f"count({OPERATOR.condition('Ready')})"),
        figure(
            "Waiting",
            "Apps that are due for a pass and have not got one yet.",
            f"max({series('operator_queue_depth')})",
            colours={None: "green", 50: "orange"},
        ),
    ]


def _reconciling() -> list[Line]:
    return [
        [
            graph(
                "Passes",
                "One pass observes an app, plans and applies.",
                {"{{result}}": f"sum by (result) ({rate(RECONCILES)})"},
                unit="ops",
                stacked=True,
            ),
            graph("Time per pass", "Asking the pods for status included.", OPERATOR.quantiles(DURATION), unit="s"),
            graph("Queue", "Apps waiting for a pass.", {"waiting": f"max({series('operator_queue_depth')})"}),
        ],
        [
            graph(
                "Failed passes by app",
                "The 10 worst. `kubectl describe streamapp` shows why.",
                {"{{namespace}}/{{streamapp}}": f"topk(10, sum by (namespace, streamapp) ({FAILURES}))"},
                unit="ops",
                absent="None",
            ),
            graph(
                "API requests",
                "To the Kubernetes API server. At rest, only the Lease is written.",
                {"{{method}} {{code}}": f"sum by (method, code) ({rate('operator_api_requests_total')})"},
                unit="reqps",
            ),
        ],
    ]
