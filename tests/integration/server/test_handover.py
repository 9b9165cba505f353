import asyncio
import http.client
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tailrace.client import AsyncQueryClient, QueryClient
from tests.harness.chaos.network import RelayedCluster
from tests.harness.kafka import Kafka
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.web import call
from tests.harness.workers import App, app  # noqa: F401

COUNTING = """
    import os
    from tailrace import StreamsBuilder

    builder = StreamsBuilder()
    builder.stream(os.environ["INPUT"], value=str).group_by_key().count(name="counts")
"""
KEYS = [f"key-{number:02}" for number in range(24)]


def wait_until_settled(pods, tasks):
    def settled():
        statuses = [pod.status() for pod in pods]
        assert all(status.ready and status.workers[0].settled and status.active_tasks for status in statuses)
        assert all(task.state == "running" for status in statuses for task in status.tasks)
        return sum(len(status.tasks) for status in statuses) == tasks

    wait_until(settled, ignoring=(OSError,), timeout=120)


def counts(pod, **parameters):
    return {row["key"]: row["value"] for row in call(pod, "/stores/counts/keys", **parameters).json.get("rows", ())}


def test_during_a_rolling_restart_an_answer_is_right_or_worth_retrying(kafka, app):  # noqa: F811
    topic = kafka.create_topic(partitions=6)
    kafka.produce(topic, [(key, "x") for key in KEYS])
    counting = app(COUNTING, INPUT=topic)
    pods = [counting.start() for _ in range(3)]
    wait_until_settled(pods, tasks=6)
    wait_for_value(lambda: counts(pods[0]), dict.fromkeys(KEYS, 1))
    done, rounds = threading.Event(), [1]

    def feed():
        while not done.wait(0.1):
            rounds[0] += 1
            kafka.produce(topic, [(key, "x") for key in KEYS])

    def ask(pod):
        """A count can only rise, and never past what has been sent."""
        outcomes, seen = Counter(), dict.fromkeys(KEYS, 1)
        for key in itertools.cycle([*KEYS, None]):
            if done.wait(0.005):
                return outcomes
            try:
                answer = call(pod, "/stores/counts/keys" if key is None else f"/stores/counts/keys/{key}")
            except (ConnectionError, http.client.IncompleteRead):
                continue
            outcomes[answer.status] += 1
            if answer.status != 200:
                assert (answer.status, answer.json["retryable"], answer.headers["Retry-After"]) == (503, True, "1")
                continue
            rows = answer.json.get("rows", [answer.json])
            assert [row["key"] for row in rows] == (KEYS if key is None else [key])
            for row in rows:
                assert seen[row["key"]] <= row["value"] <= rounds[0]
                seen[row["key"]] = row["value"]
        raise AssertionError("a cycle has no end")

    def check(rows, seen):
        assert [row.key for row in rows] == KEYS
        for row in rows:
            assert seen.get(row.key, 1) <= row.value <= rounds[0]
            seen[row.key] = row.value

    def scan_with_the_client(seen):
        """It sees no error, though a scan's pages may come from several pods."""
        with QueryClient(addresses, timeout=120) as client:
            while not done.wait(0.1):
                check(list(client.store("counts", value=int).scan(page_size=10)), seen)
        return seen

    async def look_up_with_the_async_client(seen):
        async with AsyncQueryClient(addresses, timeout=120) as client:
            while not done.wait(0.3):
                check(await asyncio.gather(*map(client.store("counts", value=int).row, KEYS)), seen)
        return seen

    addresses = [f"http://{pod.address}" for pod in pods]
    with ThreadPoolExecutor(6) as threads:
        feeding, asking = threads.submit(feed), [threads.submit(ask, pod) for pod in pods]
        clients = [
            threads.submit(scan_with_the_client, {}),
            threads.submit(asyncio.run, look_up_with_the_async_client({})),
        ]
        try:
            for pod in pods:
                pod.stop()
                if pod is pods[1]:
                    pod.wipe()
                pod.start()
                wait_until_settled(pods, tasks=6)
        finally:
            done.set()
    feeding.result()
    assert all(min(each.result().values()) > 1 for each in clients)
    assert all(each.result()[200] > len(KEYS) for each in asking)
    wait_for_value(lambda: counts(pods[0]), dict.fromkeys(KEYS, rounds[0]))


def test_while_the_owner_is_silent_only_a_caller_who_allows_it_hears_from_a_standby(kafka, app):  # noqa: F811
    topic = kafka.create_topic(partitions=1)
    kafka.produce(topic, [("here", "x")])
    counting = app(COUNTING, {"num.standby.replicas": 1, "session.timeout.ms": 200_000}, INPUT=topic)
    owner = counting.start().wait_until_running()
    wait_for_value(lambda: counts(owner), {"here": 1})
    standby = counting.start()
    standby.wait_for(lambda s: [(t.role, t.state, t.stores[0].entries) for t in s.tasks] == [("standby", "running", 1)])
    owner.freeze()
    asked = [("here", "true"), ("here", "false"), ("absent", "true")]
    with ThreadPoolExecutor(3) as threads:
        stale, strict, absent = threads.map(lambda q: call(standby, f"/stores/counts/keys/{q[0]}", stale=q[1]), asked)
    assert {"value": 1, "stale": True, "pod": standby.name}.items() <= stale.json.items()
    assert (strict.status, absent.status) == (503, 503)
    assert owner.address in strict.json["message"]


def test_a_pod_whose_task_has_moved_while_it_was_cut_off_does_not_pass_for_the_owner(tmp_path):
    with RelayedCluster(nodes=1) as cluster:
        kafka = Kafka(cluster.bootstrap)
        topic = kafka.create_topic(partitions=1)
        kafka.produce(topic, [("old", "x")])
        with App(cluster.relayed_bootstrap, tmp_path, COUNTING, {"session.timeout.ms": 3000}, INPUT=topic) as counting:
            former = counting.start({"client.id": "pod-0"}).wait_until_running()
            wait_for_value(lambda: counts(former), {"old": 1})
            cluster.cut(former.name)
            successor = counting.start({"client.id": "pod-1"}).wait_until_running()
            kafka.produce(topic, [("new", "x")])
            wait_for_value(lambda: counts(successor), {"old": 1, "new": 1})

            asked = [("new", "false"), ("new", "true"), ("old", "false"), ("old", "true")]
            with ThreadPoolExecutor(4) as threads:
                *refused, stale = threads.map(lambda q: call(former, f"/stores/counts/keys/{q[0]}", stale=q[1]), asked)
            assert [each.status for each in refused] == [503] * 3, [each.text for each in refused]
            assert "out of touch with Kafka" in refused[0].json["message"]
            assert {"value": 1, "stale": True, "pod": former.name}.items() <= stale.json.items()

            cluster.heal(former.name, deliver=True)
            wait_for_value(lambda: counts(former), {"old": 1, "new": 1})
