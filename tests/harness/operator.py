"""The operator as a process beside a bare API server, with only the rights that its chart gives it."""

import contextlib
import json
import random
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tailrace.dev.child import Child
from tailrace.dev.ports import free_port
from tailrace.spec.status import encode
from tests.harness.cluster.programs import ProgramError

CHART = Path(__file__).parents[2] / "charts/tailrace"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def stream_app(name, namespace=None, **spec):
    return {
        "apiVersion": "tailrace.dev/v1",
        "kind": "StreamApp",
        "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
        "spec": {"topology": "wordcount:builder", "kafka": {"bootstrapServers": "kafka:9092"}, **spec},
    }


def install_chart(server, release, *flags, chart=CHART):
    """Installs or upgrades a release, in a namespace of its name."""
    server.helm("upgrade", "--install", release, chart, f"--namespace={release}", "--create-namespace", *flags)
    server.kubectl("wait", "--for=condition=Established", "crd/streamapps.tailrace.dev")


def refuses_plain_secrets(server):
    """Whether the chart's admission policy is in force, which takes a moment after it is applied or deleted."""
    trial = stream_app("trial", "default", config={"sasl.password": "x"})
    try:
        server.kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(trial))
    except ProgramError as error:
        assert "secretConfig" in error.stderr
        return True
    return False


class Operator:
    """One replica, started with the arguments and the service account of the release's Deployment."""

    def __init__(self, server, release, directory, identity="operator", flags=(), program=None):
        (deployment,) = server.list("deployments", f"--namespace={release}")
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        self.port = free_port()
        self.log = directory / f"{identity}.log"
        self._command = [
            str(program or Path(sys.executable).parent / container["command"][0]),
            *container["args"],
            *(f"--listen=127.0.0.1:{self.port}", f"--identity={identity}", *flags),
        ]
        kubeconfig = server.service_account_kubeconfig(release, pod["serviceAccountName"])
        self._environment = server.environment | {"KUBECONFIG": str(kubeconfig)}

    def __enter__(self):
        self.child = Child(self._command, self.log, environment=self._environment)
        return self

    def __exit__(self, *_):
        self.child.kill()

    def get(self, path):
        with _DIRECT.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        samples = [s for family in text_string_to_metric_families(self.get("/metrics")) for s in family.samples]
        values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(values) if values else None


@contextlib.contextmanager
def status_server(answer, port=8080):
    """Stands in for a pod's HTTP port, on a loopback address of its own. `answer(handler)` writes the response."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(ConnectionError):
                answer(self)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer((loopback_address() if port else "127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server.server_address
    finally:
        server.shutdown()
        server.server_close()


def loopback_address():
    return "127." + ".".join(str(random.SystemRandom().randrange(2, 255)) for _ in range(3))


def send_status(handler, status):
    handler.send_response(200)
    handler.end_headers()
    handler.wfile.write(encode(status))
