"""From `tailrace init` to a running app with a third-party dependency, and on through good and bad upgrades."""

import json
import socket
import subprocess
from collections import Counter

import pytest
import yaml

from tests.harness.cluster.installation import PATIENCE
from tests.harness.cluster.programs import run
from tests.harness.cluster.streamapp import StreamApp, eventually
from tests.harness.package_index import PASSWORD, USERNAME, package_index
from tests.harness.waiting import wait_for_value

CUSTOMERS = ("ada", "grace", "edsger")


@pytest.fixture
def index(cluster):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:  # it sends nothing, and only learns our address
        probe.connect((cluster.get("service", "kafka")["spec"]["clusterIP"], 9092))
        host = probe.getsockname()[0]
    login = (f"--from-literal=username={USERNAME}", f"--from-literal=password={PASSWORD}")
    cluster.kubectl("create", "secret", "generic", "pypi", *login)
    with package_index(host) as index:
        yield index


class Till:
    """The starter app, changed to add a fee that it gets from the package `fees`, through a package of its own."""

    def __init__(self, cluster, folder, index):
        self.cluster, self.folder, self.app = cluster, folder, StreamApp(cluster, folder.name)
        self.python = cluster.run_python("import sys; print(*sys.version_info[:2], sep='.')").strip()
        self.expected = Counter()
        run("tailrace", "init", folder, env=cluster.environment)
        (folder / "pricing").mkdir()
        (folder / "pricing/__init__.py").touch()
        (folder / "pricing/total.py").write_text("import fees\n\ndef of(order):\n    return order.cents + fees.CENTS\n")
        (folder / ".env").write_text("TOKEN=hunter2")
        self.edit("app.py", "from tailrace", "import pricing.total\nfrom tailrace")
        self.edit("app.py", "+ order.cents", "+ pricing.total.of(order)")
        for file, orders in (("app.py", '"orders"'), ("streamapp.yaml", "orders")):  # another test has those topics
            self.edit(file, orders, '"till-orders"')
            self.edit(file, "spending-by-customer", "till-spending")
        manifest = yaml.safe_load((folder / "streamapp.yaml").read_text())
        manifest["spec"]["source"]["index"] = {"url": index.url, "secret": "pypi"}
        manifest["spec"] |= {"replicas": 1, "standbyReplicas": 0, "upgrade": {"soakSeconds": 1}}
        (folder / "streamapp.yaml").write_text(yaml.safe_dump(manifest))

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))

    def deploy(self, requirement, *flags, status=0):
        (self.folder / "requirements.txt").write_text(requirement)
        command = ["kubectl", "tailrace", "deploy", f"--python-version={self.python}", f"--timeout={PATIENCE}", *flags]
        environment = self.cluster.environment | {"UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        print(done.stderr)
        assert done.returncode == status
        assert "hunter2" not in done.stderr + self.cluster.kubectl("get", "streamapps,configmaps,events", "-o", "yaml")
        return done.stderr

    def assert_exact(self, fee):
        orders = [{"customer": CUSTOMERS[number % 3], "cents": number} for number in range(1, 301)]
        self.cluster.kafka.produce("till-orders", [(str(order["cents"]), json.dumps(order)) for order in orders])
        for order in orders:
            self.expected[order["customer"]] += order["cents"] + fee

        def spending():
            return {m.key().decode(): json.loads(m.value())["cents"] for m in self.cluster.kafka.read("till-spending")}

        wait_for_value(spending, self.expected, timeout=PATIENCE)


@pytest.fixture
def till(cluster, index, tmp_path):
    till = Till(cluster, tmp_path / "till", index)
    yield till
    till.app.delete()


def test_an_app_is_deployed_upgraded_and_rolled_back_with_no_image(cluster, index, till):
    index.publish("fees", "1", "CENTS = 10")
    till.deploy("fees")
    assert cluster.kafka.partitions("till-orders") == 4
    till.assert_exact(fee=10)

    index.publish("fees", "2", "CENTS = 25")
    assert "~ fees 1 -> 2" in till.deploy("fees>=2")
    till.assert_exact(fee=25)
    good, running = till.app.status()["revision"], till.app.containers()
    eventually(lambda: till.app.status()["stableRevision"] == good)

    till.edit("app.py", 'name="spending"', 'name="spent"')
    assert "loses state: store spending is removed" in till.deploy("fees>=2", status=1)
    till.edit("app.py", 'name="spent"', 'name="spending"')

    index.publish("fees", "3", tag="cp310-none-any")
    verdict = till.deploy("fees==3", "--python-version=3.10", "--no-check", status=3).splitlines()[-1]
    assert verdict.startswith("InstallFailed") and "No matching distribution found for fees==3" in verdict
    assert till.app.containers() == running

    index.clients.clear()
    till.edit("app.py", "builder = ", "import os\nif 'TAILRACE_POD' in os.environ:\n    os._exit(70)\nbuilder = ")
    verdict = till.deploy("fees==2", status=3).splitlines()[-1]
    assert verdict.startswith("RolledBack") and "exited with status 70" in verdict
    assert till.app.status()["revision"] == good
    till.assert_exact(fee=25)
    assert "pip" not in index.clients, "two new pods found their requirements on the volume"
