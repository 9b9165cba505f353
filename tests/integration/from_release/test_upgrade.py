"""An application that the last release has run goes on under this code, and that release misreads nothing of it."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tailrace.spec.plan_version import PLAN_VERSION
from tests.harness import release
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.workers import App

HERE = Path(__file__).parent
PARTITIONS, PRODUCTS = 4, 23
START = (int(time.time()) // 60 - 10) * 60_000
STEP_MS, WINDOW, PAID_AFTER = 10, 1000, 500  # the last two in orders
ORDERS, CLOSED = 20_500, 19_000  # with 10 s of grace, the windows of that many have closed by the last


def is_paid(number):
    return number % 10 != 0 or number >= 15_000  # the last ones' joins are still open at the end


class Shop:
    def __init__(self, kafka, pods):
        self.kafka, self.app, self.id = kafka, pods, pods.id
        for name in ("orders", "payments", "totals", "per-window", "paid"):
            kafka.create_topic(f"{self.id}.{name}", PARTITIONS)

    def send(self, first, end):
        """All that happens between the times of those two orders."""
        for partition in range(PARTITIONS):
            numbers = range(first + partition, min(end, ORDERS), PARTITIONS)
            orders = [(None, str(n), START + n * STEP_MS) for n in numbers]
            self.kafka.produce(f"{self.id}.orders", orders, partition=partition)
        due = [n for n in range(first, end) if n >= PAID_AFTER and is_paid(n - PAID_AFTER)]
        self.kafka.produce(f"{self.id}.payments", [(str(n - PAID_AFTER), str(n), START + n * STEP_MS) for n in due])

    def unread(self):
        """By the group's offsets, for each topic that has any."""
        left = Counter()
        committed = self.kafka.committed(self.id)
        for topic in {topic for topic, _ in committed}:
            for partition, end in self.kafka.end_offsets(topic).items():
                left[topic.removeprefix(self.id)[1:]] += end - committed.get((topic, partition), 0)
        return left

    def output(self, name):
        return Counter((each.key().decode(), each.value().decode()) for each in self.kafka.read(f"{self.id}.{name}"))

    def wait_for_totals(self, orders):
        expected = Counter(f"product{n % PRODUCTS}" for n in range(orders))
        wait_for_value(lambda: self.kafka.counts(f"{self.id}.totals"), expected, timeout=120)

    def plans(self):
        return [json.loads(each.value()) for each in self.kafka.read(f"{self.id}-plan")]


@pytest.fixture
def shop(kafka, tmp_path, request):
    name = kafka.unique("shop")
    module = getattr(request, "param", "orders:builder")
    with App(kafka.bootstrap, tmp_path, module, {"application.id": name}, search_path=[HERE], SHOP_ID=name) as pods:
        yield Shop(kafka, pods)


def released(pod, **environment):
    pod.python, pod.environment = release.python(), {name: str(value) for name, value in environment.items()}
    return pod.start()


def upgraded(pod):
    pod.python, pod.environment = sys.executable, {}
    return pod.start()


def wait_for_refusal(pod):
    pod.wait_for(lambda status: any(p.failure and p.failure.type == "FormatError" for p in status.problems))
    assert "A plan has format version 2" in pod.log
    assert not pod.status().tasks


def differences(found, expected):
    return list((found - expected).items())[:5], list((expected - found).items())[:5]


def test_an_upgrade_in_mid_backlog_loses_and_repeats_nothing_and_the_release_cannot_come_back(shop):
    gates = {"READ_TO": 12_345, "REGROUPED_TO": 3 * WINDOW + 600}
    leader = released(shop.app.pod(), **gates).wait_until_running()
    other = released(shop.app.pod(), **gates).wait_until_running()
    # A window at a time, since on a backlog the release drops what comes late through a repartition.
    for first in range(0, 3 * WINDOW, WINDOW):
        shop.send(first, first + WINDOW)
        shop.wait_for_totals(first + WINDOW)
        wait_until(lambda: shop.unread().total() == 0, "the release to catch up")
    shop.send(3 * WINDOW, ORDERS + PAID_AFTER)
    shop.wait_for_totals(gates["READ_TO"])
    wait_until(lambda: sum(t.state == "parked" for pod in (leader, other) for t in pod.status().tasks) == 12)
    assert min(shop.unread()[name] for name in ("orders", "by-product-repartition", "by-number-repartition")) > 8000
    assert len(shop.output("per-window")) >= 2 * PRODUCTS

    # As the operator would: one pod at a time, each on its own disk. The release leads when the switch falls due.
    other.stop()
    assert leader.status().workers[0].leader
    upgraded(other).wait_until_running()
    wait_for_refusal(leader)
    leader.stop()
    upgraded(leader).wait_until_running()

    shop.wait_for_totals(ORDERS)
    wait_until(lambda: shop.unread().total() == 0, "the backlog to end", timeout=120)
    counts = Counter(f"product{n % PRODUCTS}@{START + n // WINDOW * WINDOW * STEP_MS}" for n in range(CLOSED))
    windows = Counter((window, str(count)) for window, count in counts.items())
    joins = Counter((str(n), "paid" if is_paid(n) else "unpaid") for n in range(ORDERS))
    wait_for_value(lambda: differences(shop.output("per-window"), windows), ([], []), "each window once")
    wait_for_value(lambda: differences(shop.output("paid"), joins), ([], []), "each order once")
    assert [(pod.status().plan_version, pod.status().highest_plan_version) for pod in (leader, other)] == [(2, 2)] * 2

    # With nobody else running, and an order to tempt it, the release still takes nothing.
    for pod in (other, leader):
        pod.stop()
    shop.kafka.produce(f"{shop.id}.orders", [(None, str(ORDERS), START + ORDERS * STEP_MS)])
    plans = shop.plans()
    wait_for_refusal(released(other))
    other.stop()
    assert (shop.plans(), shop.unread().total()) == (plans, 1)
    upgraded(other)
    shop.wait_for_totals(ORDERS + 1)


@pytest.mark.parametrize("shop", ["orders:plain"], indirect=True)
def test_a_plain_count_runs_beside_the_release_and_can_go_back_to_it(shop):
    old = released(shop.app.pod()).wait_until_running()
    shop.send(0, 1000)
    new = shop.app.start().wait_until_running(tasks=PARTITIONS)
    shop.send(1000, 2000)
    shop.wait_for_totals(2000)
    old.stop()
    shop.send(2000, 3000)
    shop.wait_for_totals(3000)
    new.stop()
    shop.send(3000, 4000)
    released(new)
    shop.wait_for_totals(4000)

    # Forward again, on a disk that both have written.
    new.stop()
    shop.send(4000, 5000)
    upgraded(new)
    shop.wait_for_totals(5000)
    assert "Converted store" in new.log
    assert new.status().workers[0].counters.restored_records == 0
    assert {plan["version"] for plan in shop.plans()} == {1}


@pytest.mark.parametrize("shop", ["orders:plain"], indirect=True)
def test_this_release_in_turn_stops_at_a_later_plan_and_says_which_version_it_is(shop):
    pod = shop.app.start().wait_until_running()
    shop.kafka.produce(f"{shop.id}-plan", [("plan", json.dumps({"version": PLAN_VERSION + 1}))])
    pod.wait_for_problem("PlanTooNew", f"format version {PLAN_VERSION + 1}")
    status = pod.status()
    assert (status.plan_version, status.highest_plan_version) == (PLAN_VERSION + 1, PLAN_VERSION)
    assert (status.ready, status.tasks) == (False, [])


@pytest.mark.parametrize("shop", ["visits:builder"], indirect=True)
def test_clocks_that_the_release_committed_in_2099_start_again(shop):
    pod = released(shop.app.pod()).wait_until_running()
    shop.kafka.produce(f"{shop.id}.orders", [("a", "4070908800000")], partition=0)
    wait_until(lambda: shop.kafka.committed(shop.id).get((f"{shop.id}.orders", 0)) == 1, "the release to commit it")
    pod.stop()

    upgraded(pod).wait_until_running()
    for count in (1, 2, 3):
        shop.kafka.produce(f"{shop.id}.orders", [("a", str(START + count))], partition=0)
        wait_for_value(lambda: shop.kafka.counts(f"{shop.id}.totals"), {"a": count})
    assert shop.output("paid") == {("a", str(START + 1)): 1}
    assert "days in the future, and start again" in pod.log


def test_a_lock_that_the_release_printed_passes_the_check(tmp_path):
    def tailrace(python, *arguments):
        command = [python, "-m", "tailrace", *arguments, "orders:builder", "--application-id", "shop"]
        environment = os.environ | {"SHOP_ID": "shop", "PYTHONPATH": str(HERE)}
        ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    (tmp_path / "topology.lock").write_text(tailrace(release.python(), "describe", "--format", "lock"))
    verdict = json.loads(tailrace(sys.executable, "check", "--against", "topology.lock", "--json"))
    assert verdict["ok"]
    assert any("the plan goes to version 2" in each["message"] for each in verdict["differences"])


def test_a_shallow_clone_is_told_what_it_lacks(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, capture_output=True, check=True)

    git("init", "origin")
    for _ in range(2):
        git("-C", "origin", "commit", "--allow-empty", "--message=change")
    git("clone", "--depth=1", (tmp_path / "origin").as_uri(), "shallow")
    with pytest.raises(pytest.fail.Exception, match="This clone is shallow: run `git fetch --unshallow`"):
        release.archive(tmp_path / "shallow")


@pytest.mark.parametrize("shop", ["orders:copying"], indirect=True)
def test_the_release_does_not_run_on_a_table_that_is_partly_filled(shop):
    shop.kafka.produce(f"{shop.id}.payments", [(str(n), str(n)) for n in range(100)])
    pod = shop.app.start().wait_until_running()
    wait_until(lambda: shop.output("totals").total() == 100)
    pod.stop()
    assert {plan["version"] for plan in shop.plans()} == {1}

    shop.app.module, pod.environment = "orders:joining", {"READ_TO": "50"}
    pod.start().wait_for_problem("RecordFailed", "RuntimeError")
    pod.stop()
    wait_for_refusal(released(pod))
    pod.stop()

    upgraded(pod)
    shop.kafka.produce(f"{shop.id}.orders", [(str(n), "order") for n in range(100)])
    wait_for_value(lambda: shop.output("paid"), Counter((str(n), str(n)) for n in range(100)))
