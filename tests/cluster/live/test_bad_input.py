"""Each mistake shows in the StreamApp's status with its cause and remedy. They are all made at once."""

import json

import pytest

from tests.cluster.live.wordcount import CODE, changelog_of, deploy
from tests.harness.cluster.installation import NAMESPACE
from tests.harness.cluster.programs import ProgramError
from tests.harness.cluster.streamapp import eventually
from tests.harness.cluster.traffic import Traffic


@pytest.fixture(scope="module")
def apps(cluster):
    for name in ("mismatched", "undecodable"):
        cluster.kafka.create_topic(f"{name}-in", partitions=2)
        cluster.kafka.create_topic(f"{name}-out")
    cluster.kafka.create_topic(f"{NAMESPACE}.mismatched-counts-changelog", 5, {"cleanup.policy": "compact"})
    cluster.kafka.create_topic("undecodable-letters")
    cluster.kafka.produce("undecodable-in", [(None, "before"), (None, b"\xff\xfe"), (None, "after")], partition=1)
    deployed = [
        deploy(cluster, "misspelt", config={"comit.interval.ms": 100}),
        deploy(cluster, "unimportable", f"import no_such_library\n{CODE}"),
        deploy(cluster, "early"),
        deploy(cluster, "unreachable", kafka={"bootstrapServers": "kafka-0.kafka:9"}),
        deploy(cluster, "mismatched"),
        deploy(cluster, "undecodable", config={"errors.dead.letter.queue.topic.name": "undecodable-letters"}),
    ]
    yield {app.name: app for app in deployed}
    for app in deployed:
        app.delete()


def complaint(app, reason):
    message = app.wait_for("Degraded", reason)
    assert app.columns()["READY"] == "False"
    assert "Traceback" not in message
    return message


def restarts(app):
    ((_, containers),) = app.containers().values()
    return containers + sum(worker.restarts for report in app.reports().values() for worker in report.workers)


def test_an_unknown_field_is_refused_at_apply(cluster):
    with pytest.raises(ProgramError, match=r'unknown field "(spec\.)?standbyReplica"'):
        deploy(cluster, "unknown-field", standbyReplica=1)
    assert cluster.get("streamapp", "unknown-field") is None


def test_a_misspelt_property(apps):
    message = complaint(apps["misspelt"], "InvalidConfig")
    assert "comit.interval.ms" in message
    assert "commit.interval.ms" in message


def test_a_module_that_does_not_import(apps):
    message = complaint(apps["unimportable"], "ImportFailed")
    assert "no_such_library" in message


def test_an_internal_topic_with_the_wrong_partition_count(apps):
    message = complaint(apps["mismatched"], "TopicMismatch")
    assert changelog_of(apps["mismatched"]) in message
    assert "5 partitions" in message
    assert "reset" in message


def test_an_undecodable_record_parks_its_task_and_nothing_from_it_on_is_committed(cluster, apps):
    app = apps["undecodable"]
    assert "undecodable-in/1@1" in complaint(app, "RecordFailed")

    cluster.kafka.produce("undecodable-in", [(None, "elsewhere")], partition=0)
    eventually(lambda: cluster.kafka.counts("undecodable-out") == {"before": 1, "elsewhere": 1})
    assert cluster.kafka.committed(app.application_id)["undecodable-in", 1] == 1
    assert restarts(app) == 0


def test_the_plugin_explains_that_record_skips_it_and_replays_its_letter(cluster, apps):
    app = apps["undecodable"]
    complaint(app, "RecordFailed")

    def dlq(action, *arguments):
        return cluster.kubectl("tailrace", "dlq", action, app.name, "--json", *arguments)

    told = json.loads(app.plugin("explain", "--json"))
    assert (told["verdict"], told["already_taken"]) == ("failed", False)

    (skipped,) = json.loads(app.plugin("skip", "--yes", "--json"))["records"]
    assert (skipped["topic"], skipped["partition"], skipped["offset"]) == ("undecodable-in", 1, 1)
    eventually(lambda: cluster.kafka.counts("undecodable-out").get("after") == 1)
    assert [group["states"] for group in json.loads(dlq("list"))["groups"]] == [{"waiting": 1}]

    with pytest.raises(ProgramError) as incomplete:
        dlq("replay", "--yes")
    assert json.loads(incomplete.value.stdout)["states"] == {"failed again": 1}


def test_running_out_of_memory_names_the_limit(cluster, request):
    """Under cgroup v1 the kernel kills only the worker, and under v2 the whole container."""
    app = deploy(cluster, "hungry", f"HOARD = b'x' * 2**30\n{CODE}", resources={"limits": {"memory": "200Mi"}})
    request.addfinalizer(app.delete)
    message = eventually(lambda: app.conditions().get("Degraded", {}).get("message"))
    assert all(part in message for part in ("out of memory", "200Mi")), message


def test_an_unreachable_broker_is_waited_for(apps):
    message = complaint(apps["unreachable"], "BrokerUnreachable")
    assert "kafka-0.kafka:9" in message
    assert restarts(apps["unreachable"]) == 0


def test_a_missing_topic_is_waited_for_and_a_deleted_changelog_never_costs_the_disk(cluster, apps):
    app = apps["early"]
    message = complaint(app, "TopicMissing")
    assert all(part in message for part in ("early-in", "early-out", "Create")), message

    with Traffic(cluster.kafka, "early-in", "early-out") as traffic:
        traffic.send(0, ["kept", "kept", "kept"])
        app.wait_for("Ready", "Running")
        traffic.assert_exact()
    assert restarts(app) == 0

    cluster.kafka.delete_topic(changelog_of(app))
    assert changelog_of(app) in complaint(app, "ChangelogLost")
    dump = ["tailrace", "state", "counts", "--app=app", "--state-dir=/var/lib/tailrace", "--json"]
    assert '"kept"' in cluster.kubectl("exec", "early-0", "--", *dump)
