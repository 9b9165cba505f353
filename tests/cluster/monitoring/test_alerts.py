"""Each alert under promtool: one history in which it fires, and some that look alike in which it must not."""

import json
import re
from typing import NamedTuple

import pytest

from tailrace.spec.status import Reason
from tests.harness.cluster import programs
from tests.harness.dashboards import RULES, alerts
from tools import ROOT

APP = {"namespace": "shop", "streamapp": "orders"}
MINUTES = 40  # of history, with a sample a minute


def series(metric, values, **labels):
    listed = ", ".join(f'{name}="{value}"' for name, value in {**APP, "pod": "orders-0", **labels}.items())
    return {"series": f"tailrace_{metric}{{{listed}}}", "values": values}


def flat(value):
    return f"{value}+0x{MINUTES}"


def degraded(reason, values="1+0x40"):
    return series("streamapp_degraded", values, reason=reason)


def disk(available):
    return [series("disk_capacity_bytes", flat(1000)), series("disk_available_bytes", available)]


def pods(ready, desired):
    return [
        series("streamapp_replicas", ready, state="ready"),
        series("streamapp_replicas", flat(desired), state="desired"),
    ]


def waiting(reason, values="0+60x40", task="1_0"):
    return series("waiting_seconds", values, task=task, topic="by-page", awaited="0_1", reason=reason)


RESTORING = series("tasks", flat(1), role="active", state="restoring")


class Case(NamedTuple):
    alert: str
    story: str
    history: list
    description: str | None = None  # None if it must not fire
    labels: dict = APP


CASES = [
    Case(
        "TailraceLagGrowing",
        "behind and losing ground",
        [series("lag_seconds", flat(120)), series("lag_records", "0+100x40")],
        "shop/orders is 2m 0s behind, and its lag has grown for 10 minutes.",
    ),
    Case("TailraceLagGrowing", "catching up", [series("lag_seconds", flat(9e4)), series("lag_records", "9000-100x40")]),
    Case("TailraceLagGrowing", "barely behind", [series("lag_seconds", flat(2)), series("lag_records", "0+100x40")]),
    Case(
        "TailraceNoProgress",
        "commits have stopped",
        [series("lag_records", flat(500)), series("records_in_total", "0+9x10 90+0x29")],
        "shop/orders has a lag of 500, is not restoring, and has committed no record for over 5 minutes.",
    ),
    Case(
        "TailraceNoProgress",
        "never committed",
        [series("lag_records", flat(500))],
        "shop/orders has a lag of 500, is not restoring, and has committed no record for over 5 minutes.",
    ),
    Case("TailraceNoProgress", "working", [series("lag_records", flat(500)), series("records_in_total", "0+9x40")]),
    Case("TailraceNoProgress", "idle", [series("lag_records", flat(0)), series("records_in_total", flat(90))]),
    Case("TailraceNoProgress", "restoring", [series("lag_records", flat(500)), RESTORING]),
    *(
        Case(
            "TailraceWorkerStuck",
            story,
            [series("problems", values, reason=reason, severity="error"), series("records_in_total", "0+9x40")],
            "In the last 10 minutes, a worker of shop/orders-0 has been stuck "
            "for task.timeout.ms or max.poll.interval.ms.",
            {**APP, "pod": "orders-0"},
        )
        for story, reason, values in [
            ("hung for good while others work", Reason.NO_PROGRESS, flat(1)),
            ("hung, restarted and hung again", Reason.STALLED, "_x26 1 stale _x5 1 stale"),
        ]
    ),
    Case("TailraceWorkerStuck", "once, long ago", [series("problems", "1 stale", reason="Stalled", severity="error")]),
    Case("TailraceWorkerStuck", "restoring", [series("problems", flat(1), reason="NoProgress", severity="warning")]),
    Case(
        "TailraceTaskParked",
        "parked",
        [series("tasks", flat(2), role="active", state="parked")],
        "shop/orders has 2 parked task(s), whose partitions are not being processed.",
    ),
    Case("TailraceTaskParked", "skipped since", [series("tasks", "1+0x38 0 0", role="active", state="parked")]),
    *(
        Case(
            "TailraceTaskWaiting",
            reason,
            [waiting(reason), waiting(reason, "0+30x40", task="1_1"), other],
            f"Tasks of shop/orders have waited 40m 0s for task 0_1 ({reason}).",
            {**APP, "awaited": "0_1", "reason": reason},
        )
        for reason, other in {
            "parked": RESTORING,
            "open_transaction": RESTORING,
            "not_running": series("tasks", flat(0), role="active", state="restoring"),
        }.items()
    ),
    Case("TailraceTaskWaiting", "for a long backlog", [waiting("behind")]),
    Case("TailraceTaskWaiting", "for a restoration", [waiting("not_running"), RESTORING]),
    Case("TailraceTaskWaiting", "often, but never for long", [waiting("holding_results", flat(3))]),
    Case("TailraceTaskWaiting", "a hand-over in a long backlog", [waiting("not_running", "_x38 2280+60x2")]),
    Case(
        "TailraceOpenTransaction",
        "while other partitions flow",
        [series("problems", flat(1), reason="OpenTransaction"), series("records_in_total", "0+9x40")],
        "shop/orders has been unable to read a partition for over task.timeout.ms.",
    ),
    Case("TailraceOpenTransaction", "ended since", [series("problems", "1+0x30 stale", reason="OpenTransaction")]),
    Case("TailraceOpenTransaction", "another problem", [series("problems", flat(1), reason="LateRecords")]),
    Case(
        "TailraceRestorationStuck",
        "not moving",
        [series("restoration_remaining_records", flat(70)), series("restoration_done_records", "0+3x10 30+0x29")],
        "1 restoration(s) in shop/orders have read nothing for over 5 minutes.",
    ),
    Case(
        "TailraceRestorationStuck",
        "slow, on a changelog that grows as fast",
        [series("restoration_remaining_records", flat(70)), series("restoration_done_records", "0+1x40")],
    ),
    Case(
        "TailraceStandbyMissing",
        "for good",
        [series("problems", flat(1), reason="StandbysMissing", severity="warning")],
        "If a pod of shop/orders is lost now, its tasks may have to be restored from their changelogs.",
    ),
    Case("TailraceStandbyMissing", "during a roll", [series("problems", "_x35 1+0x5", reason="StandbysMissing")]),
    Case(
        "TailraceDiskFilling",
        "nearly full",
        disk(flat(50)),
        "The volume of shop/orders-0 has 5% free.",
        {**APP, "pod": "orders-0"},
    ),
    Case(
        "TailraceDiskFilling",
        "full within hours",
        disk("380-2x40"),
        "The volume of shop/orders-0 has 30% free.",
        {**APP, "pod": "orders-0"},
    ),
    Case("TailraceDiskFilling", "large but steady", disk(flat(200))),
    Case("TailraceDiskFilling", "a restoration filling an empty disk", disk("1000-10x40")),
    Case(
        "TailraceCrashLoop",
        "of pods, under a standing rollback",
        [degraded("RolledBack"), degraded("CrashLoop")],
        "Pods or workers of shop/orders restart again and again.",
    ),
    Case(
        "TailraceCrashLoop",
        "of workers",
        [series("worker_restarts_total", "0+1x40")],
        "Pods or workers of shop/orders restart again and again.",
    ),
    Case("TailraceCrashLoop", "one crash", [series("worker_restarts_total", "0+0x30 1+0x9"), degraded("RolledBack")]),
    Case(
        "TailraceRecordsDropped",
        "all the time",
        [series("records_dropped_total", "0+2x40", reason="late")],
        "shop/orders dropped about 30 record(s) in 15 minutes (late).",
        {**APP, "reason": "late"},
    ),
    Case(
        "TailraceRecordsDropped",
        "for the first time",
        [series("records_dropped_total", "_x35 1+0x5", reason="skipped")],
        "shop/orders dropped about 1 record(s) in 15 minutes (skipped).",
        {**APP, "reason": "skipped"},
    ),
    Case("TailraceRecordsDropped", "on purpose", [series("records_dropped_total", "_x30 1+2x9", reason="duplicate")]),
    Case("TailraceRecordsDropped", "long ago", [series("records_dropped_total", flat(7), reason="late")]),
    Case(
        "TailraceRolledBack",
        "rolled back",
        [degraded("RolledBack")],
        "shop/orders runs its last stable revision, not the one in its spec.",
    ),
    Case("TailraceRolledBack", "fixed since", [degraded("RolledBack", "1+0x30 stale")]),
    Case(
        "TailraceUpgradeHeld",
        "held",
        [degraded("RollbackHeld")],
        "shop/orders waits for a decision (RollbackHeld).",
        {**APP, "reason": "RollbackHeld"},
    ),
    Case("TailraceUpgradeHeld", "degraded for another reason", [degraded("RolledBack")]),
    Case(
        "TailraceDegraded",
        "with a gap, and some pods ready",
        [degraded("Unschedulable", "1+0x30 stale 1+0x8"), degraded("RolledBack"), *pods(flat(1), 2)],
        "shop/orders has been degraded for 15 minutes (Unschedulable).",
        {**APP, "reason": "Unschedulable"},
    ),
    Case("TailraceDegraded", "for a few minutes", [degraded("Unschedulable", "_x35 1+0x5")]),
    Case("TailraceDegraded", "mended since", [degraded("Refused", "1+0x30 stale")]),
    Case(
        "TailraceReconcileFailing",
        "every minute",
        [series("streamapp_reconciles_total", "0+1x40", result="error")],
        "Edits to shop/orders may not be applied, and its status may be stale.",
    ),
    Case(
        "TailraceReconcileFailing",
        "a few times",
        [
            series("streamapp_reconciles_total", "0+0x30 3+0x9", result="error"),
            series("streamapp_reconciles_total", "0+9x40", result="success"),
        ],
    ),
    Case("TailraceAppDown", "down", pods(flat(0), 2), "shop/orders has had no ready pod for 10 minutes."),
    Case("TailraceAppDown", "starting", pods("_x35 0+0x5", 2)),
    Case("TailraceAppDown", "suspended", pods(flat(0), 0)),
    Case("TailraceAppDown", "restoring", [*pods(flat(0), 2), RESTORING]),
    Case(
        "TailraceOperatorDown",
        "up, but not leading",
        [series("operator_leader", flat(0))],
        "Apps go on running, but edits are not applied, and statuses and some alerts are stale.",
        {},
    ),
    Case(
        "TailraceOperatorDown",
        "the other pod took over",
        [series("operator_leader", "1+0x9"), series("operator_leader", "0+0x10 1+0x29", pod="other")],
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.alert}-{re.sub(r'[^a-z]+', '-', case.story)}")
def test_alert(promtool, tmp_path, case):
    rule = alerts()[case.alert]
    annotations = {"summary": rule["annotations"]["summary"], "description": case.description}
    expected = [{"exp_labels": case.labels | rule["labels"], "exp_annotations": annotations}]
    check = {"alertname": case.alert, "eval_time": f"{MINUTES}m", "exp_alerts": expected if case.description else []}
    test = {"interval": "1m", "input_series": case.history, "alert_rule_test": [check]}
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    assert "SUCCESS" in programs.run(promtool, "test", "rules", tmp_path / "test.yaml")


def test_every_reason_for_being_degraded_reaches_an_alert(promtool, tmp_path):
    """The manual's table has all of the operator's own reasons, as a test of that page shows."""
    rows = re.findall(r"^\| `Degraded`, by .*?\|(.*)", (ROOT / "docs/operating.md").read_text(), re.MULTILINE)
    reasons = {*re.findall(r"`([A-Z]\w+)`", " ".join(rows)), *Reason, "AddedByALaterRelease"}
    assert {"RolloutFailed", "InvalidSpec", "Refused", "Unschedulable", "ImageUnavailable"} < reasons

    history = [series("streamapp_degraded", flat(1), streamapp=each, reason=each) for each in reasons]
    history += [series("problems", flat(1), streamapp=each, reason=each) for each in Reason]
    history += [series("records_dropped_total", f"0+1x{MINUTES}", streamapp="RecordsLeftOut", reason="dead_letter")]
    silent = 'tailrace_streamapp_degraded unless on (streamapp) ALERTS{alertstate="firing"}'
    checks = [
        {"expr": silent, "eval_time": f"{MINUTES}m", "exp_samples": []},
        {
            "expr": "count(tailrace_streamapp_degraded)",
            "eval_time": f"{MINUTES}m",
            "exp_samples": [{"value": len(reasons)}],
        },
    ]
    test = {"interval": "1m", "input_series": history, "promql_expr_test": checks}
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    assert "SUCCESS" in programs.run(promtool, "test", "rules", tmp_path / "test.yaml")


def test_every_alert_is_seen_firing_and_silent():
    assert {(case.alert, case.description is None) for case in CASES} == {
        (alert, silent) for alert in alerts() for silent in (False, True)
    }
