"""Unless a test sets one, the session timeout is ten minutes: whatever recovers here did not wait for it."""

import pytest

from tests.harness.ledger import TOPOLOGY
from tests.harness.waiting import wait_for_value, wait_until

STATE = 20_000
# Folded, the changelogs could stay so short that an empty disk would count as caught up.
SMALL_LAG = {"acceptable.recovery.lag": 500, "statestore.cache.max.bytes": 0}
COPY = """
import os

from tailrace import StreamsBuilder

builder = StreamsBuilder()
builder.stream(os.environ["INPUT"], value=int).to(os.environ["ENTRIES"])
"""


def counters(pod):
    return pod.status().workers[0].counters


def leader_first(pods):
    def ordered():
        leaders = [pod for pod in pods if any(worker.leader for worker in pod.status().workers)]
        return len(leaders) == 1 and [*leaders, *(pod for pod in pods if pod not in leaders)]

    return wait_until(ordered, "one leader")


def with_state(app, *pods):
    app.wait_until_shared_by(*pods)
    app.ledger.send(STATE)
    app.assert_exact()


def test_standbys_take_over_from_a_killed_follower_and_then_from_the_killed_leader(deploy, kafka):
    app = deploy({"num.standby.replicas": 2, **SMALL_LAG})
    pods = [app.start() for _ in range(3)]
    with_state(app, *pods)
    leader, follower, survivor = leader_first(pods)
    followed = sum(
        str(message.partition()) == task.id.partition("_")[2]
        for task in survivor.status().tasks
        if task.role == "standby"
        for store in task.stores
        for message in kafka.read(f"{app.id}-{store.name}-changelog")
    )
    assert followed > STATE / 2
    wait_for_value(lambda: counters(survivor).restored_records, followed)
    with app.ledger:
        follower.kill()
        app.wait_until_shared_by(leader, survivor)
        leader.kill()
        app.wait_until_shared_by(survivor)
    app.assert_exact()
    # Each input record writes at most two changelog records, so nothing from before the kills was read again.
    assert counters(survivor).restored_records - followed <= 2 * (app.ledger.sent - STATE)
    assert survivor.wait_for_problem("StandbysMissing").severity == "warning"


def test_a_frozen_leader_is_replaced_after_the_timeout_and_commits_nothing_when_it_wakes(deploy):
    app = deploy({"session.timeout.ms": 3000})
    pods = [app.start(), app.start()]
    app.wait_until_shared_by(*pods)
    leader, other = leader_first(pods)
    with app.ledger:
        leader.wait_for(lambda status: status.commits > 2)
        leader.freeze()
        app.wait_until_shared_by(other)
        leader.thaw()
        app.wait_until_shared_by(*pods)
    app.assert_exact()
    assert counters(leader).handovers["lost"] > 0


def test_the_first_records_after_a_hand_over_do_not_wait_for_the_commit_interval(deploy, kafka):
    app = deploy(topology=COPY)
    source, sink = app.ledger.topics["INPUT"], app.ledger.topics["ENTRIES"]
    first = app.start()
    wait_until(lambda: len(kafka.committed(app.id)) == 2)
    second = app.start({"commit.interval.ms": 300_000})
    app.wait_until_shared_by(first, second)
    (moved,) = second.status().active_tasks
    second.wait_for(lambda status: status.workers[0].last_commit_at, "the commit of its starting offsets")
    kafka.produce(source, [("key", "1")], partition=int(moved.id.partition("_")[2]))
    wait_until(lambda: kafka.read(sink))


def test_scale_out_and_sigterm_hand_over_warm_without_standbys_and_fence_nobody(deploy):
    app = deploy(SMALL_LAG)
    first = app.start()
    with_state(app, first)
    with app.ledger:
        second = app.start()
        app.wait_until_shared_by(first, second)
        assert (counters(first).handovers["gained"], counters(first).handovers["released"]) == (6, 3)
        first.stop()
        app.wait_until_shared_by(second)
    app.assert_exact()
    assert (counters(second).handovers, counters(second).aborts) == ({"gained": 6}, 0)
    assert "Fencing" not in first.log + second.log

    # Before each grant of a stateful task to the second pod, a plan had it follow the task while the first ran it.
    plans = app.every_plan()
    for task in (task for task in plans[-1].layout.task_ids() if task.subtopology in plans[-1].layout.stateful):
        assert any(
            (holder := plan.active_member(task)) is not None
            and holder.identity.pod == first.name
            and [member.identity.pod for member in plan.standby_members(task)] == [second.name]
            for plan in plans
        ), task


@pytest.mark.parametrize("pods", [1, 2])
def test_a_pod_restarted_on_its_disk_gets_its_tasks_back_and_reads_only_the_tail(deploy, pods):
    app = deploy(SMALL_LAG)
    pods = [app.start() for _ in range(pods)]
    with_state(app, *pods)
    leader = leader_first(pods)[0]

    def stateful_tasks():
        return {task.id for task in leader.status().active_tasks if task.stores}

    def state_is_reported():  # or the next leader would take it to be too small to wait for
        report = app.last_report(leader.status().workers[0].id)
        return min(copy.position for copy in report.copies if str(copy.task) in before) > STATE / 3

    before = stateful_tasks()
    wait_until(state_is_reported, interval=0.3)
    with app.ledger:
        leader.kill()
        leader.start()
        app.wait_until_shared_by(*pods)
    app.assert_exact()
    assert (len(before), stateful_tasks()) == (4 // len(pods), before)
    assert counters(leader).restored_records <= 2 * (app.ledger.sent - STATE)


def test_tasks_move_between_a_pods_workers_when_one_of_them_dies(deploy):
    app = deploy({"num.stream.threads": 2})
    pod = app.start()
    pod.wait_for(lambda status: [len(worker.tasks) for worker in status.workers] == [3, 3])
    with app.ledger:
        victim = pod.wait_for(lambda status: status.commits > 2 and status.workers[0].pid)
        next(process for process in pod.processes() if process.pid == victim).kill()
        pod.wait_for(lambda s: s.workers[0].restarts == 1 and [len(worker.tasks) for worker in s.workers] == [3, 3])
    app.assert_exact()


def test_a_live_leader_that_is_wrongly_evicted_loses_nothing_and_comes_back(deploy):
    app = deploy()
    pods = [app.start(), app.start()]
    app.wait_until_shared_by(*pods)
    leader, _ = leader_first(pods)
    with app.ledger:
        app.displace(leader.status().workers[0].id, lambda: "Another process joined as worker" in leader.log)
        leader_first(pods)
        app.wait_until_shared_by(*pods)
    app.assert_exact()


HANGS_ON_REQUEST = f"""{TOPOLOGY}
import pathlib, time

def hang(_key, _number):
    while pathlib.Path(__file__).with_name("hang-" + os.environ["TAILRACE_POD"]).exists():
        time.sleep(0.05)

numbers.foreach(hang)
"""


def test_a_worker_whose_data_loop_hangs_loses_its_tasks_and_rejoins_when_it_goes_on(deploy):
    app = deploy({"session.timeout.ms": 3000, "max.poll.interval.ms": 3000}, topology=HANGS_ON_REQUEST)
    pods = [app.start(), app.start()]
    app.wait_until_shared_by(*pods)
    request = app.directory / f"hang-{pods[0].name}"
    with app.ledger:
        request.touch()
        app.wait_until_shared_by(pods[1])
        request.unlink()
        app.wait_until_shared_by(*pods)
    app.assert_exact()
