"""What the dashboards' queries give under promtool, where a wrong figure would look like a right one."""

import json

import pytest

from tests.harness.cluster import programs
from tests.harness.dashboards import queries
from tools.dashboards.queries import HEALTH

APP = 'namespace="shop", streamapp="orders"'


def series(metric, values, **labels):
    listed = "".join(f', {name}="{value}"' for name, value in labels.items())
    return {"series": f"tailrace_{metric}{{{APP}{listed}}}", "values": values}


@pytest.fixture
def assert_shows(promtool, tmp_path):
    def check(dashboard, panel, history, by_minute):
        """None stands for no figure at all, which a panel shows as unknown."""
        (query,) = (each for each in queries() if (each.dashboard, each.panel) == (f"tailrace-{dashboard}", panel))
        expression = query.expression.replace("$namespace", "shop").replace("$streamapp", "orders")
        checks = [
            {
                "expr": f"sum({expression})",
                "eval_time": f"{minute}m",
                "exp_samples": [] if value is None else [{"value": value}],
            }
            for minute, value in enumerate(by_minute)
        ]
        test = {"interval": "1m", "input_series": history, "promql_expr_test": checks}
        (tmp_path / "test.yaml").write_text(json.dumps({"tests": [test]}))
        assert "SUCCESS" in programs.run(promtool, "test", "rules", tmp_path / "test.yaml")

    return check


@pytest.mark.parametrize(
    ("dashboard", "panel", "metric"),
    [
        ("app", "Lag", "lag_records"),
        ("app", "Behind", "lag_seconds"),
        ("fleet", "Lag", "lag_records"),
        ("fleet", "Time behind", "lag_seconds"),
        ("fleet", "Furthest behind", "lag_seconds"),
    ],
)
def test_a_backlog_is_unknown_while_its_pod_is_gone_and_counts_once_while_it_moves(
    assert_shows, dashboard, panel, metric
):
    history = [
        series("application_tasks", "2 2 2 2", pod="orders-0"),
        series(metric, "0 0 0 0", pod="orders-0", task="0_0", topic="in", partition=0),
        series(metric, "5000 stale _ 5000", pod="orders-1", task="0_1", topic="in", partition=1),
        series(metric, "_ _ 5000 5000", pod="orders-0", task="0_1", topic="in", partition=1),
    ]
    assert_shows(dashboard, panel, history, [5000, None, 5000, 5000])


def test_a_paused_app_is_shown_as_paused_unless_it_is_degraded(assert_shows):
    history = [
        series("streamapp_condition", "1 stale", condition="Ready", reason="Running"),
        series("streamapp_condition", "_ 0 0 0", condition="Ready", reason="Paused"),
        series("streamapp_condition", "0 0 1 0", condition="Progressing"),
        series("streamapp_condition", "0 0 0 1", condition="Degraded"),
    ]
    number_of = {word: number for number, (word, _) in HEALTH.items()}
    assert_shows("app", "Health", history, [number_of[word] for word in ("Healthy", "Paused", "Paused", "Degraded")])
