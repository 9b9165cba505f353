"""A real API server with the chart installed and the operator running. No pod runs: `team.run_pods` plays kubelet."""

import contextlib
import itertools
import json

import pytest

from tailrace.spec.status import Input, PodStatus, Task, WorkerStatus
from tests.harness.cluster.apiserver import api_server
from tests.harness.operator import Operator, install_chart, send_status, status_server, stream_app
from tests.harness.waiting import wait_until

_NUMBERS = itertools.count()


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    controllers = (
        "statefulset",
        "garbagecollector",
        "namespace",
        "pvc-protection",
        "disruption",
        "horizontalpodautoscaling",
    )
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    with api_server(tmp_path_factory.mktemp("api"), controllers=controllers, flags=flags) as running:
        install_chart(running, "tailrace")
        yield running


@pytest.fixture(scope="module")
def operator(server, tmp_path_factory):
    with Operator(server, "tailrace", tmp_path_factory.mktemp("operator")) as running:
        yield running
        assert "Traceback" not in running.log.read_text()
        running.child.stop()


@pytest.fixture
def team(server):
    with contextlib.ExitStack() as cleanup:
        yield Team(server, f"team-{next(_NUMBERS)}", cleanup)


class Team:
    """A namespace of one test's own, at the `restricted` Pod Security level."""

    def __init__(self, server, name, cleanup):
        self.server, self.name, self._cleanup = server, name, cleanup
        self.flag = f"--namespace={name}"
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        server.kubectl(
            "create", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        )

    def kubectl(self, *arguments, **options):
        return self.server.kubectl(*arguments, self.flag, **options)

    def apply(self, name="app", **spec):
        self.server.apply(stream_app(name, self.name, **spec))

    def get(self, kind, name="app"):
        return self.server.read(kind, self.name, name)

    def names(self, kinds):
        return [body["metadata"]["name"] for kind in kinds.split(",") for body in self.server.read(kind, self.name)]

    def wait_for(self, kind, name="app", holds=lambda body: True):
        return wait_until(lambda: (body := self.get(kind, name)) and holds(body) and body, f"{kind} {name}")

    def wait_for_condition(self, kind, reason, name="app"):
        def found():
            app = self.get("streamapp", name)
            (condition,) = [each for each in app["status"].get("conditions", []) if each["type"] == kind] or [{}]
            assert (condition.get("reason"), condition.get("observedGeneration")) == (
                reason,
                app["metadata"]["generation"],
            )
            return condition

        return wait_until(found, f"{kind} to be {reason}")

    def set_status(self, kind, name, status):
        self.server.patch(kind, name, {"status": status}, self.flag, "--subresource=status")

    def run_pods(self, *names, lag=0, change=lambda report: None):
        """Marks these pods ready, each with an address that serves a report of one task."""
        for number, name in enumerate(names):
            task = Task(id=f"0_{number}", inputs=[Input(topic="lines", partition=number, lag=lag)])
            worker = WorkerStatus(id=name, state="running", tasks=[task], plan=1, task_count=len(names), settled=True)
            worker.counters.commits = 1
            report = PodStatus(pod=name, state="running", ready=True, workers=[worker])
            change(report)
            host, _ = self._cleanup.enter_context(status_server(lambda handler, it=report: send_status(handler, it)))
            self.wait_for("pod", name)
            ready = [{"type": "Ready", "status": "True"}]
            self.set_status(
                "pod", name, {"phase": "Running", "podIP": host, "podIPs": [{"ip": host}], "conditions": ready}
            )

    def bind_claim(self, name, size="10Gi"):
        self.wait_for("pvc", name)
        self.set_status("pvc", name, {"phase": "Bound", "capacity": {"storage": size}})
