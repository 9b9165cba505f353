"""One StreamApp on the test cluster, seen as its owner sees it: through the API server and its pods' open routes."""

import json
import re
import time
import urllib.request

from tailrace.spec import status as pod_status
from tests.harness.cluster.installation import NAMESPACE, PATIENCE
from tests.harness.waiting import wait_until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, headers=None, data=None):
    with _DIRECT.open(urllib.request.Request(url, data, headers=headers or {}), timeout=30) as response:
        return response.read()


def eventually(condition, what=None):
    """`wait_until` at a pace that suits a cluster. A pod that does not answer is one more way of saying not yet."""
    __tracebackhide__ = True
    return wait_until(condition, what, timeout=PATIENCE, interval=0.2, ignoring=(OSError,))


class StreamApp:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name

    def create(self, code, **spec):
        """Apply the module `app` as its source, and a manifest with these fields beside the required ones."""
        self.edit_code(code)
        required = {"topology": "app", "kafka": {"bootstrapServers": "kafka:9092"}}
        spec = {**required, "source": {"configMap": f"{self.name}-code"}, **spec}
        manifest = {"apiVersion": "tailrace.dev/v1", "kind": "StreamApp", "metadata": {"name": self.name}, "spec": spec}
        self.cluster.apply(manifest)
        return self

    def edit_code(self, code):
        metadata = {"name": f"{self.name}-code"}
        self.cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"app.py": code}})

    def edit(self, **spec):
        self.cluster.patch("streamapp", self.name, {"spec": spec})

    def delete(self):
        """Without the hand-overs that pods would make one to another, which nobody is left to see."""
        self.cluster.kubectl("delete", "streamapp", self.name, "--ignore-not-found", "--wait=false")
        self.cluster.kubectl("delete", "pods", self.selector, "--grace-period=1", "--wait=false")

    def plugin(self, command, *arguments):
        return self.cluster.kubectl("tailrace", command, self.name, *arguments)

    @property
    def application_id(self):
        return f"{self.resource()['metadata']['namespace']}.{self.name}"

    @property
    def selector(self):
        return f"--selector=tailrace.dev/app={self.name},app.kubernetes.io/component=app"

    def resource(self):
        return self.cluster.read("streamapp", NAMESPACE, self.name)

    def status(self):
        return self.resource().get("status", {})

    def conditions(self):
        """By type; empty until they describe the spec as it is now."""
        resource = self.resource()
        listed = resource.get("status", {}).get("conditions", [])
        return {
            each["type"]: each for each in listed if each["observedGeneration"] == resource["metadata"]["generation"]
        }

    def columns(self):
        """The row that `kubectl get streamapp` prints, by heading."""
        headings, row = self.cluster.kubectl("get", "streamapp", self.name).splitlines()
        starts = [heading.start() for heading in re.finditer(r"\S+", headings)]
        spans = zip(starts, [*starts[1:], None], strict=True)
        return {headings[start:end].strip(): row[start:end].strip() for start, end in spans}

    def events(self):
        about_it = f"--field-selector=involvedObject.kind=StreamApp,involvedObject.name={self.name}"
        return [(event["reason"], event["message"]) for event in self.cluster.list("events", about_it)]

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self._children("pods")}

    def containers(self):
        """{pod: (uid, restarts)}, which changes if anything is replaced or restarted."""
        return {
            name: (pod["metadata"]["uid"], sum(c["restartCount"] for c in pod["status"].get("containerStatuses", [])))
            for name, pod in self.pods().items()
        }

    def claims(self):
        return {claim["metadata"]["name"]: claim for claim in self._children("pvc")}

    def _children(self, kind):
        return self.cluster.read(kind, NAMESPACE, selector=self.selector.removeprefix("--selector="))

    def reports(self):
        """Each pod's own /status."""
        return {name: self.report(pod) for name, pod in self.pods().items()}

    def wait_for_fresh_reports(self):
        """A worker publishes its figures once a second, so they can be older than output that has been seen."""
        now = time.time() * 1000
        eventually(lambda: all((w.counted_at or 0) > now for pod in self.reports().values() for w in pod.workers))

    def report(self, pod):
        assert "podIP" in pod["status"], f"{pod['metadata']['name']} has no address"
        return pod_status.decode(fetch(f"http://{pod['status']['podIP']}:8080/status"))

    def wait_for(self, condition, reason):
        """Wait until the condition gives this reason, and return its message."""
        __tracebackhide__ = True

        def given():
            found = self.conditions().get(condition, {})
            assert found.get("reason") == reason, json.dumps(found)
            return found

        return eventually(given, f"{self.name} to have {condition}: {reason}")["message"]

    def wait_until_settled(self, replicas=None):
        """Wait until the app is Ready and has nothing left to do, by the operator's word and then by the pods' own."""
        __tracebackhide__ = True

        def settled():
            conditions = self.conditions()
            verdicts = {name: each["status"] for name, each in conditions.items()}
            assert verdicts == {"Ready": "True", "Progressing": "False", "Degraded": "False", "Stable": "True"}, (
                conditions
            )
            return self.pods_at_rest(replicas)

        return eventually(settled, f"{self.name} to settle")

    def pods_at_rest(self, replicas=None):
        """The pods' reports, given that no task is moving or restoring; otherwise an AssertionError."""
        reports = self.reports()
        assert replicas in (None, len(reports)), list(reports)
        for name, report in reports.items():
            assert report.ready and all(worker.settled for worker in report.workers), name
            assert {task.state for task in report.tasks} == {"running"}, (name, report.tasks)
        assert len({worker.plan for report in reports.values() for worker in report.workers}) == 1, "plans differ"
        return reports
