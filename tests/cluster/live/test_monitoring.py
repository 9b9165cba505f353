"""A real Prometheus watches an app that works, is poisoned, is repaired and restores; then the dashboards ask it."""

import base64
import re
import time
from pathlib import Path
from urllib.error import HTTPError

import pytest

from tests.cluster.live.wordcount import RAISING_LINE, changelog_of, deploy, restoration_held
from tests.harness import dashboards
from tests.harness.cluster.installation import NAMESPACE, OPERATOR_NAMESPACE, PATIENCE
from tests.harness.cluster.prometheus import prometheus as run_prometheus
from tests.harness.cluster.streamapp import eventually, fetch
from tests.harness.waiting import wait_for_value


@pytest.fixture(scope="module")
def prometheus(cluster, tmp_path_factory):
    with run_prometheus(cluster, tmp_path_factory.mktemp("prometheus")) as prometheus:
        yield prometheus


def filled_in(expression, app, prometheus):
    """The query that Grafana would send."""
    (job,) = {series["job"] for series in prometheus.ask("series", **{"match[]": "tailrace_operator_leader"})}
    values = {"namespace": NAMESPACE, "streamapp": app.name, "job": job, "__rate_interval": "10s"}
    return re.sub(r"\$(\w+)", lambda variable: values[variable[1]], expression)


def panel(prometheus, app, dashboard, title):
    """A function that reads what the panel shows now."""
    (query,) = (each for each in dashboards.queries() if (each.dashboard, each.panel) == (dashboard, title))
    expression = eventually(
        lambda: prometheus.values("tailrace_operator_leader") and filled_in(query.expression, app, prometheus)
    )
    return lambda: prometheus.values(expression)


def test_records_processed_agree_with_the_records_sent(cluster, prometheus, app, traffic):
    def sent():
        return sum(cluster.kafka.end_offsets(traffic.source).values())

    def exported():
        return sum(
            worker.counters.records_in[traffic.source] for pod in app.reports().values() for worker in pod.workers
        )

    def scraped():
        return prometheus.values(f'sum(tailrace_records_in_total{{streamapp="{app.name}", topic="{traffic.source}"}})')

    traffic.pause()
    traffic.assert_exact()
    app.wait_for_fresh_reports()
    eventually(lambda: panel(prometheus, app, "tailrace-app", "Lag")() == [0] and scraped() == [exported()])
    (before,), sent_before = scraped(), sent()

    traffic.add_new_words(30_000)
    traffic.assert_exact()
    wait_for_value(scraped, [before + sent() - sent_before], timeout=PATIENCE)


def test_entries_agree_with_the_words_counted(prometheus, app, traffic):
    traffic.pause()
    traffic.assert_exact()
    entries = panel(prometheus, app, "tailrace-state", "Entries")
    wait_for_value(entries, [len(traffic.expected())], timeout=PATIENCE)


def poison_and_skip(cluster, prometheus, app, traffic):
    offset = traffic.send_alone(2, "!poison")
    record = f"{traffic.source}/2@{offset}"
    message = app.wait_for("Degraded", "RecordFailed")
    assert all(part in message for part in ("ValueError", f"app.py:{RAISING_LINE}", record)), message
    assert "may quote a record" not in message

    traffic.pause()
    waiting = cluster.kafka.end_offsets(traffic.source)[2] - offset
    wait_for_value(panel(prometheus, app, "tailrace-app", "Lag"), [waiting], timeout=PATIENCE)
    wait_for_value(panel(prometheus, app, "tailrace-app", "Parked"), [1], timeout=PATIENCE)
    wait_for_value(panel(prometheus, app, "tailrace-app", "Health"), [3], timeout=PATIENCE)
    eventually(lambda: prometheus.values(f'ALERTS{{alertname="TailraceTaskParked", streamapp="{app.name}"}}'))
    traffic.flow()

    app.plugin("skip", record)
    app.wait_until_settled()
    traffic.assert_exact()


def rebuild_a_pod(cluster, prometheus, app, traffic):
    with restoration_held(cluster.kafka, changelog_of(app)):
        app.plugin("rebuild", "--pod", f"{app.name}-1", "--yes")
        eventually(panel(prometheus, app, "tailrace-state", "Time left"))
        eventually(lambda: panel(prometheus, app, "tailrace-fleet", "Restoring")() == [1])
    app.wait_until_settled()
    traffic.assert_exact()


def ask_for_a_word(cluster, app):
    url = f"http://{app.pods()[f'{app.name}-0']['status']['podIP']}:8080/stores/counts/keys/p0last0"
    token = base64.b64decode(cluster.get("secret", f"{app.name}-token")["data"]["token"]).decode()
    with pytest.raises(HTTPError, match="401"):
        fetch(url)
    return fetch(url, {"Authorization": f"Bearer {token}"})


@pytest.fixture
def held_up(cluster, prometheus):
    """Another app, which has dropped records as late, and whose task 0_1 is parked while the others have records."""
    kafka = cluster.kafka
    source, _ = (kafka.create_topic(f"minutes-{end}", 2) for end in ("in", "out"))
    app = deploy(cluster, "minutes", Path(__file__).with_name("minutes.py").read_text(), replicas=1)
    kafka.produce(source, [(None, "page")], partition=0)
    eventually(lambda: kafka.read("minutes-out"))
    share_dropped = panel(prometheus, app, "tailrace-app", "Share dropped as late")

    def drops_show():
        kafka.produce(source, [(None, "page", int(time.time() - 3600) * 1000)], partition=0)
        return any(share > 0 for share in share_dropped())

    eventually(drops_show)
    kafka.produce(source, [(None, "!poison")], partition=1)
    kafka.produce(source, [(None, "page")], partition=0)
    yield app
    app.delete()


def test_after_a_skip_and_a_rebuild_every_query_of_every_panel_has_data(cluster, prometheus, app, traffic, request):
    poison_and_skip(cluster, prometheus, app, traffic)
    rebuild_a_pod(cluster, prometheus, app, traffic)
    held_up = request.getfixturevalue("held_up")  # only now, since the fleet's figures above are of one app
    unanswered = {
        query: [filled_in(query.expression, each, prometheus) for each in (app, held_up)]
        for query in dashboards.queries()
    }

    def left():
        ask_for_a_word(cluster, app)
        traffic.send(0, [], line="!keyless")
        for query, expressions in list(unanswered.items()):
            labels = set(re.findall(r"\{\{(\w+)}}", query.legend))
            found = [series for expression in expressions for series in prometheus.history(expression)]
            if found and all(labels <= series.keys() for series in found):
                del unanswered[query]
        return list(unanswered)

    wait_for_value(left, [], "data with the labels that each legend names", timeout=PATIENCE, interval=1)
    (waiting,) = eventually(lambda: cluster.get("streamapp", held_up.name)["status"].get("waiting"))
    assert waiting.endswith("for task 0_1, which is parked.")


def test_every_variable_has_choices_and_every_alert_evaluates(prometheus, app):
    expected = {"namespace": NAMESPACE, "streamapp": app.name, "job": f"{OPERATOR_NAMESPACE}/tailrace-operator"}
    variables = [each for dashboard in dashboards.dashboards().values() for each in dashboard["templating"]["list"][1:]]

    def offers_its_choice(variable):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        selector = series.replace("$namespace", NAMESPACE)
        return expected[label] in prometheus.ask(f"label/{label}/values", **{"match[]": selector})

    wait_for_value(lambda: [each for each in variables if not offers_its_choice(each)], [], timeout=PATIENCE)

    def health():
        return {rule["name"]: rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]}

    wait_for_value(health, dict.fromkeys(dashboards.alerts(), "ok"), timeout=PATIENCE)
