"""From the last release of Tailrace to this code under traffic, and the rollbacks that must then be held."""

import shutil

import pytest

from tests.cluster.live.wordcount import CODE, deploy
from tests.harness import release
from tests.harness.cluster.streamapp import eventually
from tests.harness.cluster.traffic import Traffic

# One window that outlasts the test gives the same counts, in a store that the release would misread.
WINDOWED = CODE.replace(
    "    .count(name=STORE)\n    .to_stream()\n",
    "    .windowed_by(TimeWindows(timedelta(days=36_500)))\n"
    "    .count(name=STORE)\n"
    "    .to_stream()\n"
    "    .select_key(lambda window, _count: window.key)\n",
).replace("from tailrace import ", "from datetime import timedelta\nfrom tailrace import TimeWindows, ")
FRAGILE = WINDOWED.replace("if CRASHES:", 'if line == "!crash":')


@pytest.fixture
def released_image(cluster, tmp_path):
    """The runtime image with the release in place of this code, which spares installing its libraries again."""
    wheel = release.wheel().name
    shutil.copy(release.wheel(), tmp_path)
    (tmp_path / "Dockerfile").write_text(
        f"FROM {cluster.runtime_image}\nUSER 0\nCOPY {wheel} /tmp/\n"
        f"RUN pip install --no-deps --force-reinstall /tmp/{wheel}\nUSER 65532:65532\n"
    )
    return cluster.publish("released-runtime", tmp_path)


def pods(app):
    return {name: (pod["metadata"]["uid"], pod["spec"]["containers"][0]["image"]) for name, pod in app.pods().items()}


def versions(app):
    return [(report.plan_version, report.highest_plan_version) for report in app.reports().values()]


def test_an_upgrade_from_the_release_is_exact_and_no_rollback_to_it_is_tried(cluster, released_image, request):
    with Traffic(cluster.kafka, "release-in", "release-out") as traffic:
        app = deploy(cluster, "release", FRAGILE, image=released_image, replicas=2, upgrade={"soakSeconds": 2})
        request.addfinalizer(app.delete)
        traffic.flow()
        app.wait_until_settled(replicas=2)
        assert versions(app) == [(None, 1)] * 2

        app.edit(image=cluster.runtime_image, upgrade={"soakSeconds": 3600})
        app.wait_for("Progressing", "Soaking")
        traffic.assert_exact()
        assert (versions(app), app.status()["planVersion"]) == ([(2, 2)] * 2, 2)
        upgraded = pods(app)

        # It fails while on trial, when the release is still the stable revision.
        traffic.send(0, [], line="!crash")
        message = app.wait_for("Degraded", "RollbackHeld")
        assert "keeps crashing" in message
        assert f"version 2, which the release of Tailrace in {released_image} cannot read" in message
        assert pods(app) == upgraded
        assert "RollingBack" not in dict(app.events())

        app.edit(upgrade={"soakSeconds": 2})
        app.edit_code(
            WINDOWED.replace("    match line:", '    match line:\n        case "!crash":\n            return []')
        )
        app.wait_until_settled(replicas=2)
        mended = pods(app)

        app.edit(image=released_image)
        app.wait_for("Degraded", "RollbackHeld")
        traffic.assert_exact()
        assert pods(app) == mended
        eventually(lambda: app.pods_at_rest(2))
