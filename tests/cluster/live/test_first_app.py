"""The README's word count, from its deploy to its deletion. The tests share the app, and the last one ends it."""

import contextlib

import pytest

from tests.cluster.live.wordcount import changelog_of, pour_until, replacement_held, restoration_held
from tests.harness.cluster import readme
from tests.harness.cluster.installation import OPERATOR_NAMESPACE, PATIENCE, RELEASE
from tests.harness.cluster.programs import ProgramError, run
from tests.harness.cluster.streamapp import StreamApp, eventually
from tests.harness.cluster.traffic import Traffic
from tests.harness.dashboards import CHART
from tools import ROOT


@pytest.fixture(scope="module")
def app(cluster):
    deploy_example(cluster)
    app = StreamApp(cluster, "wordcount")
    yield app
    app.delete()


@pytest.fixture(scope="module")
def traffic(cluster, app):
    """On the topics that the app has made."""
    with Traffic(cluster.kafka, "text-input", "word-count-output") as traffic:
        traffic.flow()
        yield traffic


def deploy_example(cluster):
    readme.paste(readme.steps()[1], cluster.environment)


def wait_until_at_rest(app):
    """The example keeps the default soak period, so it may still be Progressing."""
    app.wait_for("Ready", "Running")
    eventually(app.pods_at_rest, "the pods to come to rest")


def test_it_counts_words(app, traffic):
    traffic.add_new_words(20_000)
    traffic.assert_exact()
    assert app.columns()["READY"] == "True"


def test_get_shows_a_lag_and_then_none(app, traffic):
    pour_until(app, traffic, "-" * 4000, 6000, lambda: int(app.columns()["LAG"] or 0) >= 200)
    traffic.pause()
    eventually(lambda: app.columns()["LAG"] == "0")
    traffic.flow()


def test_scaling_out_restarts_nothing_and_shares_the_tasks(cluster, app, traffic):
    before = app.containers()
    cluster.kubectl("scale", "streamapp/wordcount", "--replicas=3")

    eventually(lambda: [len(report.active_tasks) for report in app.pods_at_rest().values()] == [4, 4, 4])
    assert app.containers().items() > before.items()
    traffic.assert_exact()


def test_a_killed_pod_comes_back_on_its_disk(cluster, app, traffic):
    uid, restarts = app.containers()["wordcount-1"]
    cluster.crash(app.pods()["wordcount-1"])

    eventually(lambda: app.containers()["wordcount-1"] == (uid, restarts + 1))
    wait_until_at_rest(app)
    traffic.assert_exact()


def test_a_pod_deleted_with_its_volume_is_restored_in_plain_sight(cluster, app, traffic):
    old_claim = app.claims()["state-wordcount-0"]["metadata"]["uid"]
    with contextlib.ExitStack() as held:
        with replacement_held(app, "wordcount-0") as wait_for_exit:
            cluster.kubectl("delete", "pvc/state-wordcount-0", "pod/wordcount-0", "--wait=false")
            wait_for_exit()
            held.enter_context(restoration_held(cluster.kafka, changelog_of(app, "word-counts")))

        eventually(lambda: (pod := app.pods().get("wordcount-0")) and (now := app.report(pod).restoration) and now.done)
        eventually(lambda: 0 < int(app.columns()["RESTORING"].rstrip("%").replace("unknown", "") or 0) < 100)
        assert app.status()["restoration"]["remainingRecords"] > 0

    eventually(lambda: any(task.stores for task in app.pods_at_rest()["wordcount-0"].active_tasks))
    assert app.claims()["state-wordcount-0"]["metadata"]["uid"] != old_claim
    assert app.containers()["wordcount-0"][1] == 0, "a pod that is restoring is alive"
    eventually(lambda: app.columns()["RESTORING"] == "")
    traffic.assert_exact()


def test_a_release_installs_from_the_registry_over_a_running_app_and_restarts_nothing(cluster, app, traffic):
    """The apps of all later tests get their operator, and their default image, from this release."""
    registry = f"{cluster.site.registry}/{cluster.tag}"
    architecture = cluster.list("nodes")[0]["status"]["nodeInfo"]["architecture"]
    make_release = ["make", "--silent", "release", f"REGISTRY={registry}", f"PLATFORMS=linux/{architecture}"]
    environment = cluster.make_environment | {"BUILDAH_LAYERS": "true"}  # to reuse what `make push` has built
    install = run(*make_release, cwd=ROOT, env=environment).splitlines()[-1]
    with pytest.raises(ProgramError, match="already has"):
        run(*make_release, cwd=ROOT, env=environment)
    wait_until_at_rest(app)
    before = app.containers()

    cluster.helm("uninstall", RELEASE, f"--namespace={OPERATOR_NAMESPACE}", "--wait")
    assert install.startswith("helm install tailrace oci://") and "--set" not in install
    readme.paste(install, cluster.environment)
    (operator,) = eventually(cluster.leading_operator)["spec"]["containers"]
    assert operator["image"].startswith(f"{registry}/tailrace-operator:")

    app.edit(deletionPolicy={"deadlineSeconds": PATIENCE})  # a new generation, for the new operator to observe
    app.wait_for("Ready", "Running")
    assert app.containers() == before
    dashboards = cluster.list("configmaps", f"--namespace={OPERATOR_NAMESPACE}", "--selector=grafana_dashboard=1")
    shipped = {name: text for dashboard in dashboards for name, text in dashboard["data"].items()}
    assert shipped == {path.name: path.read_text() for path in (CHART / "dashboards").iterdir()}
    traffic.assert_exact()


def test_deletion_keeps_all_data_unless_the_policy_says_otherwise(cluster, app, traffic):
    prefix, claims = f"{app.application_id}-", set(app.claims())

    def internal_topics():
        return {topic for topic in cluster.kafka.topics() if topic.startswith(prefix)}

    topics = internal_topics()
    assert changelog_of(app, "word-counts") in topics
    cluster.kubectl("delete", "streamapp/wordcount")
    eventually(lambda: not app.pods())
    assert (set(app.claims()), internal_topics()) == (claims, topics)

    deploy_example(cluster)
    traffic.assert_exact()

    lookalike = cluster.kafka.create_topic(f"{prefix}other-app-changelog")
    app.edit(deletionPolicy={"volumes": "Delete", "topics": "Delete"})
    eventually(lambda: app.resource()["metadata"].get("finalizers"))
    cluster.kubectl("delete", "streamapp/wordcount", f"--timeout={PATIENCE}s")
    eventually(lambda: not app.claims() and internal_topics() == {lookalike})
    assert {traffic.source, traffic.sink} <= cluster.kafka.topics()
