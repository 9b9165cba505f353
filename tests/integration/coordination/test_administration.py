import time

import pytest
from confluent_kafka.admin import NewPartitions

from tailrace.coordination import administration
from tailrace.coordination.administration import AdministrationError, delete_topics, reset, skip
from tailrace.coordination.rewinding import Uses
from tailrace.errors import TailraceError
from tailrace.kafka.admin import Admin
from tests.harness.waiting import wait_for_value, wait_until

COUNT = """
import os

from tailrace import StreamsBuilder, serdes

builder = StreamsBuilder()
counts = builder.stream(os.environ["INPUT"], value=int).group_by(lambda _key, _value: "all").count(name="counts")
counts.to_stream().to(os.environ["TOTALS"], value=serdes.Long)
"""
COPY = """
import os

from tailrace import StreamsBuilder

builder = StreamsBuilder()
builder.stream(os.environ["INPUT"], value=int).to(os.environ["ENTRIES"])
"""


@pytest.fixture
def counting(deploy, kafka):
    """A running application that has counted ten records."""
    app = deploy({"tailrace.owner": "team/app"}, topology=COUNT)
    app.input = app.ledger.topics["INPUT"]
    app.internal = [f"{app.id}-counts-changelog", f"{app.id}-counts-repartition"]
    app.send = lambda count: kafka.produce(app.input, [("key", "1")] * count, partition=0)
    app.wait_for_count = lambda n: wait_for_value(lambda: kafka.counts(app.ledger.topics["TOTALS"]), {"all": n})
    app.start()
    app.send(10)
    app.wait_for_count(10)
    return app


def test_a_reset_under_running_workers_reprocesses_from_a_time_with_fresh_state_once(counting, kafka):
    app = counting
    later = int(time.time() * 1000) + 60_000
    kafka.produce(app.input, [("key", "1", later)] * 3, partition=0)
    app.wait_for_count(13)
    before = app.wait_for_plan(lambda plan: len(plan.consumed) == 2, "the consumed inputs")

    foreseen = reset(app.config, "first", to=later, dry_run=True)
    assert foreseen.offsets[0] == (app.input, 0, 13, 10)
    assert list(foreseen.deleted_topics) == app.internal
    assert (app.plan().resets, app.plan().topics) == ((), before.topics)

    assert reset(app.config, "first", to=later) == foreseen
    app.wait_for_count(3)
    after = app.plan()
    assert after.epoch > before.epoch
    assert not set(after.topics.values()) & set(before.topics.values())

    assert reset(app.config, "first", to="earliest").already_done
    assert not reset(app.config, "second", to="earliest", state="keep").deleted_topics
    app.wait_for_count(3 + 13)


def test_an_interrupted_reset_holds_every_task_until_it_is_run_again_and_voids_a_sleeping_disk(counting, monkeypatch):
    app = counting
    (pod,) = app.pods
    pod.stop()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(administration.edits, "finish_reset", interrupt)
        with pytest.raises(KeyboardInterrupt):
            reset(app.config, "r", to="latest")
    pod.start().wait_for_problem("ResetInProgress", "run it again")
    assert pod.status().tasks == []
    assert not reset(app.config, "r", to="latest").already_done
    app.send(2)
    app.wait_for_count(2)


def test_a_reset_before_the_first_run_sets_the_start_and_is_remembered(deploy, kafka):
    app = deploy(topology=COPY)
    source, sink = app.ledger.topics["INPUT"], app.ledger.topics["ENTRIES"]
    kafka.produce(source, [("old", "1")])
    with pytest.raises(TailraceError, match="no-such-topic does not exist"):
        reset(app.config, "r", uses=Uses(["no-such-topic"]))
    assert app.plan() is None
    reset(app.config, "r", to="latest", uses=Uses([source]))
    kafka.produce(source, [("new", "2")])
    app.start()
    wait_for_value(lambda: kafka.latest(sink), {"new": b"2"})
    assert reset(app.config, "r").already_done


def test_a_skip_frees_a_parked_task_and_stays_in_the_plan(counting, kafka):
    app = counting
    kafka.produce(app.input, [("key", "not a number"), ("key", "1")], partition=0)
    app.pods[0].wait_for_problem("RecordFailed")
    for wrong in ((app.input, 2, 10), ("other", 0, 10), (app.input, 0, 11), (app.input, 0, 12)):
        with pytest.raises(AdministrationError):
            skip(app.config, *wrong)
    skip(app.config, app.input, 0, 10)
    app.wait_for_count(11)
    reset(app.config, "again", state="keep")
    app.wait_for_count(22)


def test_offsets_that_expire_after_a_clean_stop_come_back_and_after_a_crash_stop_the_task(counting, kafka):
    app = counting
    (pod,) = app.pods

    def expire_offsets():
        wait_until(lambda: kafka.admin.delete_consumer_groups([app.id])[app.id].exception() is None, "an empty group")

    def crash():
        worker = pod.status().workers[0].id
        pod.kill()
        app.evict(worker)

    pod.stop()
    expire_offsets()
    pod.start()
    app.send(1)
    app.wait_for_count(11)

    app.wait_for_plan(lambda plan: list(plan.consumed.values()) == [(0, 1), (0, 1)], "both inputs to be recorded")
    crash()
    reset(app.config, "before they expire", to="latest", state="keep")
    expire_offsets()
    pod.start()
    app.send(1)
    app.wait_for_count(12)

    crash()
    expire_offsets()
    pod.start().wait_for_problem("OffsetsLost")
    app.wait_for_count(12)
    with pytest.raises(AdministrationError, match=r"counts-repartition/0 is gone.*state cleared"):
        reset(app.config, "too late", to="latest", state="keep")
    assert app.plan().unfinished_reset is None


def test_new_partitions_stop_a_stateful_application_until_a_reset_and_extend_a_stateless_one(counting, deploy, kafka):
    app = counting
    stateless = deploy(topology=COPY, ledger=app.ledger)
    stateless.start().wait_until_running(2)
    kafka.admin.create_partitions([NewPartitions(app.input, 3)])[app.input].result()
    app.pods[0].wait_for(
        lambda s: not s.active_tasks and any("3" in p.message and "reset" in p.message.lower() for p in s.problems)
    )
    wait_until(lambda: kafka.partitions(app.input) == 3)
    kafka.produce(app.input, [("third", "1")], partition=2)
    wait_until(lambda: "third" in kafka.latest(app.ledger.topics["ENTRIES"]))
    reset(app.config, "grown")
    app.wait_for_count(11)


def test_only_the_owner_deletes_and_only_the_recorded_topics_of_a_stopped_application(counting, kafka):
    app = counting
    neighbour = kafka.create_topic(f"{app.id}-v2-counts-changelog")
    everything = [*app.internal, f"{app.id}-reports", f"{app.id}-plan"]
    for change in (lambda: delete_topics(app.config, owner="team/b"), lambda: reset(app.config, "r", owner="team/b")):
        with pytest.raises(AdministrationError, match="belongs to team/app"):
            change()
    impatient = app.config.with_properties({"session.timeout.ms": "1000"})
    with pytest.raises(AdministrationError, match="still has running workers"):
        delete_topics(impatient, owner="team/app")
    assert delete_topics(app.config, dry_run=True) == everything
    assert set(everything) <= kafka.topics()

    app.pods[0].stop()
    assert delete_topics(app.config, owner="team/app") == everything
    wait_for_value(lambda: [topic for topic in kafka.topics() if topic.startswith(app.id)], [neighbour])
    assert app.input in kafka.topics()
    assert (kafka.committed(app.id), delete_topics(app.config)) == ({}, [])


def test_a_reset_with_no_plan_clears_the_topologys_own_topics_unless_it_could_not_finish(deploy, kafka, monkeypatch):
    app = deploy(topology=COUNT)
    changelog, namesake = (kafka.create_topic(f"{app.id}-{name}-changelog") for name in ("counts", "other"))
    uses = Uses([app.ledger.topics["INPUT"]], [changelog, f"{app.id}-counts-repartition"])
    describe = Admin.describe

    def without_delete(admin, names):
        return {name: topic._replace(allowed=frozenset({"READ"})) for name, topic in describe(admin, names).items()}

    for method, stand_in, complaint in (
        ("describe", without_delete, f"no Delete ACL on {changelog}"),
        ("members", lambda *_: frozenset({"java"}), "Stop them first"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(Admin, method, stand_in)
            with pytest.raises(TailraceError, match=complaint):
                reset(app.config, "r", uses=uses)
        assert app.plan() is None

    assert reset(app.config, "kept", state="keep", uses=uses).deleted_topics == ()
    assert reset(app.config, "r", uses=uses).deleted_topics == (changelog,)
    wait_for_value(lambda: kafka.topics() & {changelog, namesake}, {namesake})
