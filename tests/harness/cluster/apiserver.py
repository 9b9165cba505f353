"""A bare, real API server on loopback: etcd and kube-apiserver. It needs no root, and no pod ever runs."""

import contextlib

from tailrace.dev.ports import free_port
from tests.harness.cluster import programs
from tests.harness.cluster.client import Kubernetes
from tests.harness.cluster.credentials import Authority
from tests.harness.cluster.tether import retry, tethered


class ApiServer(Kubernetes):
    def __init__(self, authority, directory):
        super().__init__(authority.admin_kubeconfig(), directory)
        self.url = authority.server
        self.authority = authority

    def service_account_kubeconfig(self, namespace, name):
        """A kubeconfig with only the rights that RBAC gives this service account."""
        token = self.kubectl("create", "token", name, f"--namespace={namespace}", "--duration=24h").strip()
        return self.authority.token_kubeconfig(f"{namespace}.{name}", token)


@contextlib.contextmanager
def api_server(directory, *, controllers=(), flags=()):
    """Run an API server that keeps its files in `directory`.

    `controllers` names those of kube-controller-manager to run beside it, such as "statefulset" or "garbagecollector".
    `flags` go to kube-apiserver.
    """
    programs_directory = programs.control_plane()
    port, etcd_port, peer_port = free_port(), free_port(), free_port()
    etcd, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    authority = Authority(directory / "pki", f"https://127.0.0.1:{port}")
    authority.certify_api_server("127.0.0.1")
    server = ApiServer(authority, directory)

    with contextlib.ExitStack() as running:

        def start(program, *arguments):
            log = directory / f"{program}.log"
            running.enter_context(tethered(programs_directory / program, *arguments, log=log, env=server.environment))

        start(
            "etcd", "--logger=zap", "--unsafe-no-fsync", f"--data-dir={directory}/etcd",
            f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}",
        )  # fmt: skip
        start(
            "kube-apiserver", f"--etcd-servers={etcd}", "--bind-address=127.0.0.1", f"--secure-port={port}",
            "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount", *authority.api_server_flags(), *flags,
        )  # fmt: skip
        retry(lambda: server.kubectl("get", "--raw=/readyz"), logs=directory)
        retry(lambda: server.kubectl("get", "namespace", "default"), logs=directory)
        if controllers:
            start(
                "kube-controller-manager", f"--kubeconfig={server.kubeconfig}", "--leader-elect=false",
                "--secure-port=0", f"--controllers={','.join(controllers)}",
                "--horizontal-pod-autoscaler-sync-period=1s",
            )  # fmt: skip
        yield server
