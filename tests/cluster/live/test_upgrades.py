"""Changes of code, good and bad, under traffic."""

from tests.cluster.live.wordcount import changelog_of, edited, replacement_held
from tests.harness.cluster.streamapp import eventually
from tests.harness.cluster.traffic import PARTITIONS


def upgrade(app, code):
    """Edit the source, and return the revision that the operator makes of it."""
    before = app.status()["rollout"]["revision"]
    app.edit_code(code)
    return eventually(lambda: (revision := app.status()["rollout"]["revision"]) != before and revision)


def applied_code(app):
    return app.cluster.get("configmap", f"{app.name}-code")["data"]["app.py"]


def revisions(app):
    return {pod["metadata"]["labels"]["tailrace.dev/revision"] for pod in app.pods().values()}


def roll_to_its_end(app, revision):
    """Wait until the revision is stable, and see to it that one of the two pods serves at every look."""
    fewest = 2

    def is_stable():
        nonlocal fewest
        serving = [
            pod
            for pod in app.pods().values()
            if "deletionTimestamp" not in pod["metadata"] and ready_condition(pod).get("status") == "True"
        ]
        fewest = min(fewest, len(serving))
        return app.status().get("stableRevision") == revision

    eventually(is_stable)
    assert fewest >= 1
    assert revisions(app) == {revision}
    assert {restarts for _, restarts in app.containers().values()} == {0}


def ready_condition(pod):
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == "Ready"), {})


def test_a_good_upgrade_replaces_one_pod_at_a_time(app, traffic, measured):
    traffic.start_timing()
    roll_to_its_end(app, upgrade(app, edited(VERSION=2)))
    measured("good upgrade, longest gap in output (target 1 s)", traffic.longest_gap())

    for partition in range(PARTITIONS):
        traffic.send(partition, ["version2"], line="!version")
    traffic.assert_exact()


def test_a_crashing_upgrade_is_rolled_back_with_its_code(app, traffic):
    good, stable = applied_code(app), app.status()["stableRevision"]
    bad = edited(good, CRASHES=True)
    failed = upgrade(app, bad)

    message = app.wait_for("Degraded", "RolledBack")
    assert failed in message
    assert "keeps crashing" in message
    assert revisions(app) == {stable}
    assert applied_code(app) == bad, "what the user applied is never rewritten"
    before = app.containers()
    traffic.assert_exact()

    app.edit_code(good)
    app.wait_until_settled()
    assert app.containers() == before


def test_a_renamed_store_is_held(cluster, app, traffic):
    good, stable = applied_code(app), app.status()["stableRevision"]
    first_pod = app.containers()[f"{app.name}-0"]
    upgrade(app, edited(good, STORE="tallies"))

    message = app.wait_for("Degraded", "UpgradeHeld")
    assert "counts" in message
    assert "allowStateLoss" in message
    eventually(lambda: revisions(app) == {stable})
    traffic.assert_exact()
    assert app.containers()[f"{app.name}-0"] == first_pod
    assert changelog_of(app, "tallies") not in cluster.kafka.topics()

    app.edit_code(good)
    app.wait_until_settled()


def test_a_restart_is_finished_by_the_other_operator_when_the_leader_is_killed_in_mid_roll(cluster, app, traffic):
    stable, before = app.status()["stableRevision"], app.containers()
    leader, last = eventually(cluster.leading_operator), f"{app.name}-1"

    with replacement_held(app, last) as wait_for_exit:
        app.plugin("restart")
        wait_for_exit()
        cluster.crash(leader)
        cluster.in_operator_namespace("delete", "pod", leader["metadata"]["name"], "--wait=false")
        assert app.containers()[f"{app.name}-0"] == before[f"{app.name}-0"]

    revision = app.status()["rollout"]["revision"]
    assert revision != stable
    roll_to_its_end(app, revision)
    assert cluster.leading_operator()["metadata"]["name"] != leader["metadata"]["name"]
    traffic.assert_exact()
