"""What is done to an app between upgrades: failover, scaling, draining, growing, suspending and resetting."""

import base64
import json
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tailrace.client import QueryClient
from tests.cluster.live.wordcount import active_tasks, changelog_of, pour_until, replacement_held
from tests.harness.browser import chromium, console
from tests.harness.cluster.installation import NAMESPACE, PATIENCE
from tests.harness.cluster.programs import ProgramError
from tests.harness.cluster.streamapp import eventually, fetch
from tests.harness.cluster.tether import tethered
from tests.harness.waiting import wait_for_value, wait_until


def test_the_plugin_shows_every_pod_and_task(app):
    shown = app.plugin("status")
    for task, pod in active_tasks(app.reports()).items():
        assert task in shown
        assert pod in shown
    assert "standby" in shown.lower()


def test_the_plugin_queries_any_key(app, traffic):
    traffic.pause()
    traffic.assert_exact()
    for word in ("p0last0", "p3last7"):
        assert json.loads(app.plugin("query", "counts", word, "--json"))["value"] == traffic.expected()[word]


def test_the_plugin_opens_the_console(cluster, app, traffic, tmp_path):
    traffic.pause()
    traffic.assert_exact()
    command = ["kubectl", "tailrace", "console", app.name, "--no-browser"]
    with chromium() as browser, ExitStack() as tunnel:
        plugin = tunnel.enter_context(tethered(*command, log=tmp_path / "log", env=cluster.environment))
        url = eventually(lambda: next((line for line in plugin.last_lines() if line.startswith("http")), None))
        with console(browser, urlsplit(url).netloc, "console#store=counts&mode=key&key=p3last7") as page:
            expect(page.locator("#pods h2")).to_have_text([f"{name}running" for name in sorted(app.pods())])
            expect(page.locator("[data-tile=Lag]")).to_have_text("Lag0caught up")
            expect(page.locator("#rows .data")).to_have_text(["p3last7", str(traffic.expected()["p3last7"])])
            tunnel.close()
            expect(page.locator("#verdict")).to_have_text("Disconnected")
            expect(page.locator("#tiles .figure")).to_have_text(["unknown"] * 5)


def test_a_standby_takes_over_from_a_killed_pod_while_the_operator_is_scaled_to_zero(cluster, app, traffic, measured):
    traffic.add_new_words(60_000)
    traffic.pause()
    traffic.assert_exact()
    app.wait_for_fresh_reports()
    eventually(lambda: not any(task.changelog_lag for pod in app.pods_at_rest().values() for task in pod.tasks))
    pods = app.pods()
    victim = active_tasks(app.reports())["1_0"]
    (survivor,) = (pod for name, pod in pods.items() if name != victim)

    def replayed_and_logged():
        (worker,) = app.report(survivor).workers
        return worker.counters.restored_records, sum(cluster.kafka.end_offsets(changelog_of(app)).values())

    replayed_before, logged_before = replayed_and_logged()
    traffic.flow()
    with cluster.operator_scaled_to_zero(), replacement_held(app, victim):
        traffic.start_timing()
        cluster.crash(pods[victim])
        cluster.kubectl("delete", "pod", victim, "--wait=false")  # so that it stays away
        eventually(lambda: [task.state for task in app.report(survivor).active_tasks] == ["running"] * 12)
        measured("kill -9 of a pod with the operator down, longest gap in output", traffic.longest_gap())
        traffic.assert_exact()
        replayed, logged = replayed_and_logged()
        # Restoring even one task would replay 10,000 records that were logged before.
        assert replayed - replayed_before < logged - logged_before + 5_000
        assert cluster.operator_pods() == []


def test_a_backlog_scales_it_out_and_its_end_scales_it_in(app, traffic):
    before = app.containers()
    policy = {"minReplicas": 2, "maxReplicas": 3, "windowSeconds": 5, "catchUpSeconds": 5, "scaleInDelaySeconds": 0}
    app.edit(autoscaling=policy)

    def third_pod_works():
        pod = app.pods().get(f"{app.name}-2")
        return pod is not None and app.report(pod).active_tasks

    pour_until(app, traffic, "!slow", 500, third_pod_works)
    traffic.pause()  # with any input at all, how busy the pods are would depend on the machine
    eventually(lambda: len(app.pods()) == 2)
    app.edit(autoscaling=None)
    traffic.flow()

    def decisions():
        return {
            (reason, text.partition(":")[0]) for reason, text in app.events() if reason in ("ScaledOut", "ScaledIn")
        }

    wait_for_value(decisions, {("ScaledOut", "from 2 to 3 pods"), ("ScaledIn", "from 3 to 2 pods")}, timeout=PATIENCE)
    assert app.containers() == before
    traffic.assert_exact()


def test_a_node_drain_hands_the_tasks_over_and_the_budget_guards_the_last_pod(cluster, app, traffic, measured):
    nodes = {name: pod["spec"]["nodeName"] for name, pod in app.pods().items()}
    evicted, last = nodes
    assert nodes[evicted] != nodes[last], "pods are spread over the nodes"

    traffic.start_timing()
    try:
        cluster.kubectl("drain", nodes[evicted], f"--pod-{app.selector[2:]}")
        eventually(lambda: len(app.report(app.pods()[last]).active_tasks) == 12)
        measured("node drain, longest gap in output", traffic.longest_gap())
        # Its volume ties the evicted pod to its node, so it cannot come back meanwhile.
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": last}})
        route = f"/api/v1/namespaces/{NAMESPACE}/pods/{last}/eviction"
        with pytest.raises(ProgramError, match="disruption budget"):
            cluster.kubectl("create", f"--raw={route}", "--filename=-", input=eviction)
    finally:
        cluster.kubectl("uncordon", nodes[evicted])
    app.wait_until_settled(replicas=2)
    traffic.assert_exact()


def test_the_service_answers_queries_and_only_the_admin_token_can_pause(cluster, app, traffic):
    admin_token, query_token = (
        base64.b64decode(cluster.get("secret", name)["data"]["token"]).decode()
        for name in (f"{app.name}-token", f"{app.name}.query-token")
    )
    address = app.pods()[f"{app.name}-1"]["status"]["podIP"]
    service = cluster.get("service", f"{app.name}-queries")["spec"]["clusterIP"]

    def order(what, host=address, token=admin_token):
        fetch(f"http://{host}:8080/admin/{what}", {"Authorization": f"Bearer {token}"}, data=b"")

    traffic.pause()
    traffic.assert_exact()
    with QueryClient(f"http://{service}:8080", token=query_token, timeout=PATIENCE) as client:
        counts = client.store("counts", value=int)
        wait_for_value(lambda: {row.key: row.value for row in counts.scan()}, traffic.expected(), timeout=PATIENCE)
    for what in ("skip", "pause", "rebuild"):
        with pytest.raises(HTTPError) as refused:
            order(what, service, query_token)
        assert (refused.value.code, json.load(refused.value)["reason"]) == (403, "ReadOnlyToken")
    traffic.flow()

    order("pause")
    assert f"{app.name}-1" in app.wait_for("Ready", "Paused")
    assert app.columns()["STATE"] == "Paused"
    order("resume")
    app.wait_for("Ready", "Running")
    traffic.assert_exact()


def test_an_ordinary_roll_warns_of_nothing_and_gives_each_pod_an_empty_tmp(cluster, app, traffic):
    def warnings():
        about_it = f"--field-selector=involvedObject.kind=StreamApp,involvedObject.name={app.name},type=Warning"
        return [event["message"] for event in cluster.list("events", about_it)]

    def in_a_pod(command):
        return cluster.kubectl("exec", f"{app.name}-0", "--", "python3", "-c", f"import glob; {command}")

    before = warnings()
    in_a_pod("open('/tmp/left-behind', 'w')")
    assert "left-behind" in in_a_pod("print(glob.glob('/var/lib/tailrace/*/left-behind'))")
    app.plugin("restart")
    cluster.kubectl("wait", "--for=condition=Stable", f"streamapp/{app.name}", f"--timeout={PATIENCE:.0f}s")
    assert app.status()["updatedReplicas"] == 2
    assert warnings() == before
    assert in_a_pod("print(glob.glob('/tmp/left-behind'), glob.glob('/var/lib/tailrace/*/left-behind'))") == "[] []\n"
    traffic.assert_exact()


def test_volumes_grow_around_the_running_pods(cluster, app, traffic):
    before = app.containers()
    app.edit(storage={"size": "20Gi"})

    def requested(claim):
        return claim["spec"]["resources"]["requests"]["storage"]

    eventually(lambda: {requested(claim) for claim in app.claims().values()} == {"20Gi"})
    app.wait_for("Progressing", "VolumeGrowing")
    for name, claim in app.claims().items():  # the resizer's part, which local volumes have nobody to play
        cluster.patch("pv", claim["spec"]["volumeName"], {"spec": {"capacity": {"storage": "20Gi"}}})
        cluster.patch("pvc", name, {"status": {"capacity": {"storage": "20Gi"}}}, "--subresource=status")

    app.wait_until_settled(replicas=2)
    assert requested(cluster.get("statefulset", app.name)["spec"]["volumeClaimTemplates"][0]) == "20Gi"
    assert app.containers() == before
    traffic.assert_exact()


def test_suspend_stops_the_pods_and_keeps_the_state(app, traffic):
    claims = {claim["metadata"]["uid"] for claim in app.claims().values()}
    app.edit(suspend=True)
    app.wait_for("Ready", "Suspended")
    assert app.pods() == {}
    traffic.send(0, ["sent", "while", "suspended"])

    app.edit(suspend=None)
    app.wait_until_settled(replicas=2)
    assert {claim["metadata"]["uid"] for claim in app.claims().values()} == claims
    traffic.assert_exact()


def test_a_reset_counts_again_from_a_time_without_the_volumes_old_state(app, traffic):
    point = int(time.time()) + 1
    wait_until(lambda: time.time() > point)
    traffic.send(0, ["after", "the", "point"])
    traffic.assert_exact()  # so all of this is counted once before the reset, and once more after it

    app.plugin("reset", "--to", datetime.fromtimestamp(point, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), "--yes")
    eventually(lambda: app.status().get("reset", {}).get("phase") == "Succeeded")
    traffic.expect_counts_since(point * 1000)
    app.wait_until_settled(replicas=2)
    traffic.assert_exact()
