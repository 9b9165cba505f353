"""What is in the image that `make push` published, and the test broker's way in from a laptop."""

import hashlib
import json

from packaging.utils import canonicalize_name

from tailrace.dev.ports import is_listening
from tests.harness.cluster.streamapp import eventually
from tests.harness.cluster.tether import tethered
from tests.harness.kafka import Kafka
from tools import ROOT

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
    source = {str(p.relative_to(package)): hashlib.sha256(p.read_bytes()).hexdigest() for p in package.rglob("*.py")}
    assert found["source"] == source
    assert found["not compiled"] == []
    assert found["user"] == 65532

    pins = (line.partition("==") for line in (ROOT / "constraints.txt").read_text().splitlines())
    pinned = {(canonicalize_name(name), version) for name, _, version in pins}
    installed = {canonicalize_name(name): version for name, version in found["versions"].items()}
    assert {name for name, _ in installed.items() - pinned} <= {"tailrace", "pip", "setuptools", "wheel"}
    assert "confluent-kafka" in installed
    assert "kopf" not in installed


def test_the_test_broker_is_reachable_through_a_port_forward(cluster, tmp_path):
    topic = cluster.kafka.create_topic()
    assert not is_listening(9094), "something else has the port that the broker advertises"
    with tethered(
        "kubectl", "port-forward", "service/kafka", 9094, log=tmp_path / "log", env=cluster.environment
    ) as forward:
        eventually(lambda: any("Forwarding from" in line for line in forward.last_lines()))
        Kafka("localhost:9094").produce(topic, [("from", "a laptop")])
    assert cluster.kafka.latest(topic) == {"from": b"a laptop"}
