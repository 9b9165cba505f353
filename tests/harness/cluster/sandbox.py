"""A real two-node Kubernetes with its own image registry, in Linux namespaces that have no link to the machine.

The scripts beside this file do the work. They end, and remove all that they made, when their input closes; so the
cluster cannot outlive the test run, however that ends.
"""

import contextlib
import ctypes
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tailrace.dev.cache import cache_directory
from tests.harness.cluster import programs
from tests.harness.cluster.client import Kubernetes
from tests.harness.cluster.credentials import Authority
from tests.harness.cluster.tether import retry
from tests.harness.waiting import wait_until

NODES = ("node1", "node2")
API = "10.200.0.1"  # the control plane, DNS and the registry. Node N is 10.200.0.1N, with its pods in 10.244.N.0/24
REGISTRY = f"{API}:5000"
VOLUMES_PER_NODE = 24  # a released volume is never bound again
VOLUME_BYTES = 10 * 2**30

_CLONE_NEWNET = 0x40000000


def obstacle():
    """Why this machine cannot hold the cluster, or None if it can."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return "this is not Linux on x86-64"
    if os.geteuid() != 0:
        return "the tests are not running as root"
    if missing := [name for name in ("apt-get", "bash", "nsenter", "openssl", "unshare") if not shutil.which(name)]:
        return f"this machine has no {', '.join(missing)}"
    if not os.access("/sys/fs/cgroup/memory/cgroup.procs", os.W_OK):
        return "this machine has no writable cgroup v1 hierarchies"
    if any(cache_directory().resolve().is_relative_to(own) for own in ("/run", "/var/lib", "/var/log")):
        return f"a node's own mounts would hide the cache in {cache_directory()} (set TAILRACE_CACHE_DIR)"
    trial = subprocess.run(["unshare", "--net", "--mount", "--pid", "--fork", "true"], capture_output=True, check=False)
    return None if trial.returncode == 0 else "this machine does not let root make namespaces"


class Sandbox:
    def __init__(self, state, logs, kubeconfig):
        self.kubeconfig = kubeconfig
        self._state = state
        self._logs = logs

    @contextlib.contextmanager
    def network(self):
        """Put this thread on the cluster's network. The threads, processes and sockets that it makes stay there."""
        pid = (self._state / "pid").read_text().strip()
        with Path("/proc/thread-self/ns/net").open() as outside, Path(f"/proc/{pid}/ns/net").open() as inside:
            _set_network(inside)
            try:
                yield
            finally:
                _set_network(outside)

    def wait_until_ready(self):
        kubernetes = Kubernetes(self.kubeconfig, self._state)
        with self.network():
            ready = ["wait", "--for=condition=Ready", "--timeout=5s", *(f"node/{node}" for node in NODES)]
            retry(lambda: kubernetes.kubectl(*ready), logs=self._logs)
            retry(lambda: kubernetes.kubectl("get", "serviceaccount", "default"), logs=self._logs)
            kubernetes.apply(_STORAGE_CLASS, *map(_volume, (self._state / "volumes").iterdir()))


@contextlib.contextmanager
def sandbox(logs):
    """Start the cluster. It is yielded as soon as it has a network, so that images can be pushed while it boots."""
    tools = programs.container_environment()
    directories = [programs.clients(), programs.control_plane(), programs.node()]
    state = Path(tempfile.mkdtemp(prefix="tailrace-cluster-", dir="/tmp"))  # short, since it will hold sockets
    state.chmod(0o711)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, state, ignore_errors=True)
        authority = _issue_credentials(state / "pki")
        kubeconfig = authority.admin_kubeconfig()
        for node in NODES:
            for number in range(VOLUMES_PER_NODE):
                (state / "volumes" / f"{node}-{number}").mkdir(parents=True)
        environment = tools | {
            "PATH": os.pathsep.join([*map(str, directories), tools["PATH"]]),
            "HOME": str(state),
            "STATE": str(state),
            "LOGS": str(logs),
            "PKI": str(authority.directory),
            "KUBECONFIG": str(kubeconfig),
            "NODES": str(len(NODES)),
            "API": API,
            "REGISTRY": REGISTRY,
            "SERVICES": "10.96.0.0/16",
            "VOLUME_BYTES": str(VOLUME_BYTES),
            "CNI_PLUGINS": str(programs.container_tools() / "usr/lib/cni"),
        }
        log = logs / "cluster.log"
        process = stack.enter_context(
            subprocess.Popen(  # leaving its context closes its input and waits for it
                ["bash", Path(__file__).parent / "scripts" / "cluster.sh", *authority.api_server_flags()],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,  # out of reach of Ctrl-C
            )
        )
        stack.callback(process.communicate)  # after Ctrl-C, Popen's own exit would wait only a moment
        wait_until(lambda: (state / "isolated").exists() or process.poll() is not None, "the cluster's network")
        assert process.poll() is None, f"the cluster did not start:\n{log.read_text()}"
        yield Sandbox(state, logs, kubeconfig)


def _issue_credentials(directory):
    authority = Authority(directory, f"https://{API}:6443")
    authority.certify_api_server(API, "10.96.0.1")
    for name in ("controller-manager", "scheduler", "proxy"):
        authority.kubeconfig(name, f"/CN=system:kube-{name}")
    for node in NODES:
        authority.kubeconfig(node, f"/O=system:nodes/CN=system:node:{node}")
    return authority


def _set_network(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET) != 0:  # os.setns needs Python 3.12
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


_STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": "kubernetes.io/no-provisioner",
    "volumeBindingMode": "WaitForFirstConsumer",
    "allowVolumeExpansion": True,  # accepted, but finished only by a test that plays the resizer
}


def _volume(directory):
    node = directory.name.partition("-")[0]
    on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": directory.name},
        "spec": {
            "storageClassName": "local",
            "capacity": {"storage": str(VOLUME_BYTES)},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(directory)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
    }
