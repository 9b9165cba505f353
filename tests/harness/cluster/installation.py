"""A cluster with Tailrace and a broker on it, set up by the commands that the README gives."""

import contextlib
import os
import sys
import time
from functools import cached_property

from tests.harness.cluster import readme
from tests.harness.cluster.client import Kubernetes
from tests.harness.cluster.programs import ProgramError, run
from tests.harness.kafka import Kafka, unique
from tests.harness.waiting import wait_until
from tools.images import find_container_tool

NAMESPACE = "tailrace-test"  # for the broker and the apps
OPERATOR_NAMESPACE = RELEASE = "tailrace"
# Seconds for anything to happen. Only a test that is about to fail spends them all.
PATIENCE = int(os.environ.get("TAILRACE_TEST_PATIENCE", "240"))

# Run beside the victim, in the node's process namespace: within its own, pid 1 ignores SIGKILL.
_KILL_CONTAINER = """
import os, pathlib, signal, sys
victims = []
for process in pathlib.Path("/proc").glob("[0-9]*"):
    try:
        if sys.argv[1] in (process / "cgroup").read_text():
            victims.append(int(process.name))
    except OSError:
        pass
for pid in sorted(victims):
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass
sys.exit(not victims)
"""


class Installation(Kubernetes):
    """Its kubectl works in the apps' namespace unless told otherwise."""

    def __init__(self, site, scratch):
        kubeconfig = scratch / "kubeconfig"  # a copy, so that the one we were given keeps its namespace
        kubeconfig.touch(mode=0o600)
        kubeconfig.write_text(Kubernetes(site.kubeconfig, scratch).kubectl("config", "view", "--minify", "--flatten"))
        super().__init__(kubeconfig, scratch)
        self.kubectl("config", "set-context", "--current", f"--namespace={NAMESPACE}")
        self.site = site
        self.created = time.time()
        self.tag = unique("test")  # a node must never run an image that an earlier run left on it
        self.runtime_image = f"{site.registry}/tailrace-runtime:{self.tag}"
        self.kafka = None

    def set_up(self):
        self.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        readme.paste(readme.steps()[0], self.make_environment | {"REGISTRY": self.site.registry, "TAG": self.tag})
        self.kafka = Kafka(f"{self.get('service', 'kafka')['spec']['clusterIP']}:9092")

    @cached_property
    def make_environment(self):
        """For the `make` targets that build and publish."""
        search_path = os.pathsep.join([self.environment["PATH"], self.site.build_environment.get("PATH", "")])
        return self.environment | self.site.build_environment | {"PATH": search_path, "VENV": str(self._venv())}

    def _venv(self):
        """One that `make` finds ready, since it could not install anything from the cluster's network."""
        venv = self.kubeconfig.with_name("venv")
        (venv / "bin").mkdir(parents=True)
        (venv / "bin/python").symlink_to(sys.executable)
        (venv / ".dev").touch()
        return venv

    def publish(self, name, context, *options):
        """Build the Dockerfile in `context`, push it, and return the image's name."""
        image, environment = f"{self.site.registry}/{name}:{self.tag}", os.environ | self.site.build_environment
        tool = environment.get("CONTAINER_TOOL") or find_container_tool(None)
        run(tool, "build", f"--tag={image}", *options, context, env=environment)
        run(tool, "push", image, env=environment)
        return image

    def in_operator_namespace(self, *arguments):
        return self.kubectl(*arguments, f"--namespace={OPERATOR_NAMESPACE}")

    def operator_pods(self):
        return self.list("pods", f"--namespace={OPERATOR_NAMESPACE}", "-l", "app.kubernetes.io/name=tailrace-operator")

    def leading_operator(self):
        """The pod that holds the Lease, or None."""
        holders = [lease["spec"].get("holderIdentity") for lease in self.list("leases", "-n", OPERATOR_NAMESPACE)]
        return next((pod for pod in self.operator_pods() if pod["metadata"]["name"] in holders), None)

    @contextlib.contextmanager
    def operator_scaled_to_zero(self):
        (deployment,) = self.list("deployments", f"--namespace={OPERATOR_NAMESPACE}")
        scale = ["scale", "deployment", deployment["metadata"]["name"]]
        self.in_operator_namespace(*scale, "--replicas=0")
        try:
            wait_until(lambda: not self.operator_pods(), timeout=PATIENCE)
            yield
        finally:
            self.in_operator_namespace(*scale, f"--replicas={deployment['spec']['replicas']}")

    def crash(self, pod):
        """SIGKILL every process of the pod's container, as the kernel would."""
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        self.run_python(_KILL_CONTAINER, container, nodeName=pod["spec"]["nodeName"], hostPID=True)

    def run_python(self, code, *arguments, **spec):
        """What the code prints in a pod of the runtime image."""
        name = unique("python")
        container = {"name": "python", "image": self.runtime_image, "command": ["python", "-c", code, *arguments]}
        spec = {"restartPolicy": "Never", "containers": [container], **spec}
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        self.apply(body, namespace=OPERATOR_NAMESPACE)  # which has no Pod Security level

        def phase():
            return self.get("pod", name, f"--namespace={OPERATOR_NAMESPACE}")["status"]["phase"]

        wait_until(lambda: phase() in ("Succeeded", "Failed"), timeout=PATIENCE, interval=0.3)
        printed = self.in_operator_namespace("logs", name)
        assert phase() == "Succeeded", printed
        self.in_operator_namespace("delete", "pod", name, "--wait=false")
        return printed

    def diagnosis(self):
        """What a person would look at after a failure: (title, text) pairs."""
        commands = [
            ["get", "streamapps,pods,jobs,pvc", "--output=wide"],
            ["get", "streamapps", "--output=jsonpath={range .items[*]}{.metadata.name}: {.status}{'\\n'}{end}"],
            ["get", "events", "--field-selector=involvedObject.kind=StreamApp"],
            ["get", "events", "--field-selector=type=Warning", "--all-namespaces"],
        ]
        for pod in [*self.list("pods", "-l", "app.kubernetes.io/managed-by=tailrace"), *self.operator_pods()]:
            commands.append(
                ["logs", pod["metadata"]["name"], f"--namespace={pod['metadata']['namespace']}", "--tail=40"]
            )
        for command in commands:
            try:
                yield f"kubectl {' '.join(command[:3])}", self.kubectl(*command)
            except ProgramError as error:
                yield "kubectl", str(error)


@contextlib.contextmanager
def installed(site, scratch):
    cluster = Installation(site, scratch)
    with contextlib.ExitStack() as undo:
        taken = cluster.kubectl("get", "namespace", NAMESPACE, OPERATOR_NAMESPACE, "--ignore-not-found", "-o", "name")
        taken += cluster.kubectl("get", "crd", "streamapps.tailrace.dev", "--ignore-not-found", "-o", "name")
        assert not taken, f"The tests need a cluster without Tailrace, and this one has:\n{taken}"
        cluster.kubectl("create", "namespace", NAMESPACE)
        if site.outlives_the_tests:
            undo.callback(_remove, cluster)
        try:
            cluster.set_up()
        except ProgramError as error:
            error.add_note("\n".join(f"--- {title}\n{text}" for title, text in cluster.diagnosis()))
            raise
        yield cluster


def _remove(cluster):
    cluster.kubectl("delete", "namespace", NAMESPACE, f"--timeout={PATIENCE}s")  # while the operator can still finalize
    cluster.helm("uninstall", RELEASE, f"--namespace={OPERATOR_NAMESPACE}", "--ignore-not-found")
    cluster.kubectl("delete", "--ignore-not-found", f"namespace/{OPERATOR_NAMESPACE}", "crd/streamapps.tailrace.dev")
