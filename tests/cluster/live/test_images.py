"""What is in the image that `make push` published, and an app of one's own built on it."""

import contextlib
import hashlib
import json
import os
from collections import Counter

import yaml
from packaging.utils import canonicalize_name

from tailrace.dev.ports import is_listening
from tests.harness.cluster.installation import PATIENCE
from tests.harness.cluster.programs import run
from tests.harness.cluster.streamapp import StreamApp, eventually
from tests.harness.cluster.tether import tethered
from tests.harness.waiting import wait_for_value
from tools import ROOT, release

LAPTOP = ("-b", "localhost:9094")

INSPECT = """
import hashlib, importlib.metadata, importlib.util, json, os, pathlib, tailrace
package = pathlib.Path(tailrace.__file__).parent
modules = [*package.rglob("*.py"), *pathlib.Path(os.__file__).parent.glob("*.py")]
print(json.dumps({
    "user": os.getuid(),
    "versions": {each.name: each.version for each in importlib.metadata.distributions()},
    "not compiled": [str(path) for path in modules if not os.path.exists(importlib.util.cache_from_source(path))],
    "source": {
        str(path.relative_to(package)): hashlib.sha256(path.read_bytes()).hexdigest() for path in package.rglob("*.py")
    },
}))
"""


def test_the_runtime_image_is_this_source_pinned_compiled_and_not_root(cluster):
    found = json.loads(cluster.run_python(INSPECT))

    package = ROOT / "runtime" / "tailrace"
    built = [path for path in package.rglob("*.py") if path.stat().st_mtime < cluster.created]  # not edited since
    source = {str(path.relative_to(package)): hashlib.sha256(path.read_bytes()).hexdigest() for path in built}
    assert source
    assert {name: found["source"].get(name) for name in source} == source
    assert found["not compiled"] == []
    assert found["user"] == 65532

    pins = (line.partition("==") for line in (ROOT / "constraints.txt").read_text().splitlines())
    pinned = {(canonicalize_name(name), version) for name, _, version in pins}
    installed = {canonicalize_name(name): version for name, version in found["versions"].items()}
    assert {name for name, _ in installed.items() - pinned} <= {"tailrace", "pip", "setuptools", "wheel"}
    assert "confluent-kafka" in installed
    assert "kopf" not in installed


def test_a_release_has_an_image_for_each_platform_under_one_name(cluster, tmp_path, monkeypatch):
    """With a Dockerfile that runs nothing, and so needs no emulator."""
    for variable, value in cluster.site.build_environment.items():
        monkeypatch.setenv(variable, value)
    tool, image = os.environ.get("CONTAINER_TOOL", "buildah"), f"{cluster.site.registry}/platforms:{cluster.tag}"
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY Dockerfile /\n")

    for _ in range(2):  # as after a failure
        release.publish_image(tool, image, release.PLATFORMS, [str(tmp_path)])

    listed = json.loads(run(tool, "manifest", "inspect", image))["manifests"]
    assert sorted(each["platform"]["architecture"] for each in listed) == ["amd64", "arm64"]


def test_the_tutorials_app_runs_from_an_image_of_its_own(cluster, tmp_path):
    shop = tmp_path / "shop"

    def tailrace(*arguments, cwd=shop):
        return run("tailrace", *arguments, cwd=cwd, env=cluster.environment)

    tailrace("init", "shop", cwd=tmp_path)
    manifest = yaml.safe_load((shop / "streamapp.yaml").read_text())
    del manifest["spec"]["source"]
    manifest["spec"]["image"] = cluster.publish("shop", shop, f"--build-arg=RUNTIME={cluster.runtime_image}")
    expected = Counter()
    for line in (shop / "samples/orders.jsonl").read_text().splitlines():
        order = json.loads(line)["value"]
        expected += Counter({order["customer"]: max(order["cents"], 0)})

    def spending():
        rows = map(json.loads, tailrace("consume", "spending-by-customer", "--table", "--json", *LAPTOP).splitlines())
        return {row["key"]: row["value"]["cents"] for row in rows}

    with broker_forwarded(cluster, tmp_path / "forward.log"):
        tailrace("topics", "--create", *LAPTOP)
        tailrace("produce", "orders", "samples/orders.jsonl", *LAPTOP)
        cluster.apply(manifest)
        try:
            cluster.kubectl("wait", "--for=condition=Ready", "streamapp/shop", f"--timeout={PATIENCE}s")
            wait_for_value(spending, expected, timeout=PATIENCE)
        finally:
            StreamApp(cluster, "shop").delete()


@contextlib.contextmanager
def broker_forwarded(cluster, log):
    assert not is_listening(9094), "something else has the port that the broker advertises"
    with tethered("kubectl", "port-forward", "service/kafka", 9094, log=log, env=cluster.environment) as forward:
        eventually(lambda: any("Forwarding from" in line for line in forward.last_lines()))
        yield
