"""One app: is it keeping up, and if not, where does the time go?"""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from tools.dashboards.layout import Line, app_variables, page
from tools.dashboards.panels import BLUE_UNLESS_ZERO, RED_UNLESS_ZERO, Column, figure, graph, listing
from tools.dashboards.queries import ACTIVE, HEALTH, LAG_SECONDS, ONE_APP, RECORD_RATE, RESTORING

series, rate = ONE_APP.series, ONE_APP.rate

PARKED = 'state="parked"'
PARTITION = "{{topic}}/{{partition}}"
WORKER = "{{pod}}/{{worker}}"


def dashboard() -> Dashboard:
    return page(
        "app",
        "App",
        "One StreamApp: health, lag, throughput, latency and errors.",
        app_variables(),
        {
            "Now": [_answers(), _conditions_and_pods()],
            "Is it keeping up?": _keeping_up(),
            "Where does the time go?": _time(),
            "What goes wrong?": _trouble(),
            "Tasks and pods": _tasks_and_pods(),
        },
    )


def _answers() -> Line:
    return [
        figure("Health", "The worst of the app's conditions, which are listed below.", ONE_APP.health(), words=HEALTH),
        figure(
            "Behind",
            "The age of the oldest record that a task is working on; 0 when there is no lag.",
            ONE_APP.behind(),
            unit="s",
            colours=LAG_SECONDS,
        ),
        figure("Lag", "Offsets left on all input partitions, internal ones too.", ONE_APP.lag()),
        figure(
            "Restoring",
            "Tasks, standbys and warm-ups that are catching up. See the State and restoration dashboard.",
            f"sum({series('tasks', RESTORING)})",
            colours=BLUE_UNLESS_ZERO,
        ),
        figure(
            "Parked",
            "Tasks that a failure has stopped. `kubectl tailrace status` shows the record and the line of code.",
            f"sum({series('tasks', PARKED)})",
            colours=RED_UNLESS_ZERO,
        ),
        figure("Input", "Records processed and committed.", f"sum({rate('records_in_total')})", unit=RECORD_RATE),
    ]


def _conditions_and_pods() -> Line:
    return [
        listing(
            "Conditions",
            "As in the StreamApp's status, where each also has a message.",
            {"condition": "Condition", "reason": "Reason"},
            [
                Column(
                    "Status",
                    f"max by (condition, reason) ({series('streamapp_condition')})",
                    words={0: ("False", "text"), 1: ("True", "text")},
                )
            ],
        ).height(6),
        listing(
            "Pods",
            "The pods that Prometheus can scrape. Busy is the share of time spent processing and committing.",
            {"pod": "Pod"},
            [
                Column("Ready", f"max by (pod) ({series('ready')})", words={0: ("No", "red"), 1: ("Yes", "green")}),
                Column("Active tasks", f"sum by (pod) ({series('tasks', ACTIVE)})"),
                Column("Lag", f"sum by (pod) ({series('lag_records')})"),
                Column(
                    "Busy",
                    f"avg by (pod) ({rate('worker_busy_seconds_total')})",
                    "percentunit",
                    {None: "green", 0.8: "orange"},
                ),
                Column("Up for", f"time() - max by (pod) ({series('start_time_seconds')})", "s"),
            ],
        ).height(6),
    ]


def _keeping_up() -> list[Line]:
    def worst(metric: str) -> dict[str, str]:
        return {PARTITION: f"topk(20, max by (topic, partition) ({series(metric)}))"}

    waiting = series("waiting_seconds")
    return [
        [
            graph("Lag by partition", "The 20 worst. One far above the rest is a hot key.", worst("lag_records")),
            graph("Time behind by partition", "The 20 worst.", worst("lag_seconds"), unit="s"),
        ],
        [
            graph(
                "Event-time lag by task",
                "From a task's stream time to now; 0 when it has no lag. The 20 worst.",
                {"{{task}}": f"topk(20, max by (task) ({series('event_time_lag_seconds')}))"},
                unit="s",
            ),
            graph(
                "Waiting for another task",
                "How long a task has taken no record, to keep a repartition in order. The 20 longest.",
                {"{{task}} for {{awaited}} ({{reason}})": f"topk(20, max by (task, awaited, reason) ({waiting}))"},
                unit="s",
                absent="None",
            ),
        ],
        [
            graph(
                "Records in",
                "Processed and committed, by topic.",
                {"{{topic}}": f"sum by (topic) ({rate('records_in_total')})"},
                unit=RECORD_RATE,
            ),
            graph(
                "Records out",
                "Written and committed, by topic. Updates to one key within a commit may be folded into one.",
                {"{{topic}}": f"sum by (topic) ({rate('records_out_total')})"},
                unit=RECORD_RATE,
            ),
            graph(
                "Busy",
                "Each worker's share of time spent processing and committing. Near 100%, add pods or workers.",
                {WORKER: f"sum by (pod, worker) ({rate('worker_busy_seconds_total')})"},
                unit="percentunit",
                limit=0.8,
            ),
        ],
    ]


def _time() -> list[Line]:
    return [
        [
            graph(
                "End-to-end latency",
                "From a record's timestamp to its commit, on a sample of records.",
                ONE_APP.quantiles("end_to_end_latency_seconds"),
                unit="s",
            ),
            graph(
                "Commit latency",
                "The time that a commit takes; mostly the brokers'.",
                ONE_APP.quantiles("commit_latency_seconds"),
                unit="s",
            ),
            graph(
                "Time by step",
                "The share of a core that each step takes by itself, over all pods; sampled. The 10 largest.",
                {"{{step}}": f"topk(10, sum by (step) ({rate('step_seconds_total')}))"},
                unit="percentunit",
            ),
        ]
    ]


def _trouble() -> list[Line]:
    late = rate("step_records_dropped_total", 'reason="late"')
    return [
        [
            graph(
                "Problems",
                "What the pods report, by reason. `kubectl tailrace status` gives each one's cause and remedy.",
                {"{{reason}} ({{severity}})": f"sum by (reason, severity) ({series('problems')})"},
                absent="None",
            ),
            graph(
                "Errors",
                "By kind, whether or not they stopped a task; and aborted transactions.",
                {
                    "{{kind}}": f"sum by (kind) ({rate('errors_total')})",
                    "aborts": f"sum({rate('aborts_total')})",
                },
                unit="cps",
            ),
            graph(
                "Records dropped",
                "By reason: late, without a key, duplicate, skipped, sent to a dead-letter topic, and so on.",
                {"{{reason}}": f"sum by (reason) ({rate('records_dropped_total')})"},
                unit=RECORD_RATE,
                absent="None",
            ),
        ],
        [
            graph(
                "Records dropped, by step",
                "The step that dropped them or failed on them, and why.",
                {"{{step}}: {{reason}}": f"sum by (step, reason) ({rate('step_records_dropped_total')})"},
                unit=RECORD_RATE,
                absent="None",
            ),
            graph(
                "Share dropped as late",
                "Of the records that reach a window, a join of streams or a versioned table. Above 1% is a warning.",
                {"{{step}}": f"sum by (step) ({late}) / sum by (step) ({rate('step_records_timed_total')})"},
                unit="percentunit",
                absent="None",
            ),
        ],
    ]


def _tasks_and_pods() -> list[Line]:
    return [
        [
            graph(
                "Tasks",
                "By role and state. The active ones should add up to the app's tasks.",
                {"{{role}}, {{state}}": f"sum by (role, state) ({series('tasks')}) > 0"},
                stacked=True,
            ),
            graph(
                "Hand-overs",
                "Active tasks gained, released in good order, or lost to a fence.",
                {"{{kind}}": f"sum by (kind) (increase({series('handovers_total')}[$__rate_interval]))"},
            ),
            graph(
                "Pod count",
                "Wanted, ready, and running the latest revision.",
                {"{{state}}": f"max by (state) ({series('streamapp_replicas')})"},
            ),
        ],
        [
            graph("CPU", "Cores used by each worker.", {WORKER: rate("worker_cpu_seconds_total")}),
            graph("Memory", "Each worker's resident memory.", {WORKER: series("worker_memory_bytes")}, unit="bytes"),
            graph(
                "Where the memory is",
                "All workers together. The rest is Python, the Kafka clients and your own code.",
                {"{{use}}": f"sum by (use) ({series('worker_memory_use_bytes')})"},
                unit="bytes",
                stacked=True,
            ),
        ],
        [
            graph(
                "Queries",
                "Interactive queries answered, by HTTP status.",
                {"{{code}}": f"sum by (code) ({rate('queries_total')})"},
                unit="reqps",
                absent="None",
            ),
            graph(
                "Query latency",
                "As the pod that was asked sees it, forwarding included.",
                ONE_APP.quantiles("query_latency_seconds"),
                unit="s",
            ),
        ],
    ]
