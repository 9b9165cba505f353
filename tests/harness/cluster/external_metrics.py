"""An external metric for the HPA controller, served through the API server as KEDA's adapter serves its own."""

import contextlib
import json
import ssl
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GROUP, VERSION = "external.metrics.k8s.io", "v1beta1"
_ROOT = f"/apis/{GROUP}/{VERSION}"


@contextlib.contextmanager
def external_metric(server, name, read):
    """While it lasts, `server`, which must be on loopback, has the metric `name` with the value `read()`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            if path == _ROOT:
                self.answer({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": f"{GROUP}/{VERSION}"})
            elif path.startswith(_ROOT) and path.endswith(f"/{name}"):
                item = {"metricName": name, "value": str(read()), "timestamp": datetime.now(UTC).isoformat()}
                self.answer({"kind": "ExternalMetricValueList", "apiVersion": f"{GROUP}/{VERSION}", "items": [item]})
            else:
                self.send_error(404)

        def answer(self, body):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    tls, keys = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), server.authority.directory
    tls.load_cert_chain(keys / "apiserver.crt", keys / "apiserver.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as adapter, contextlib.ExitStack() as undo:
        adapter.socket = tls.wrap_socket(adapter.socket, server_side=True)
        threading.Thread(target=adapter.serve_forever, args=(0.02,), daemon=True).start()
        undo.callback(adapter.shutdown)
        server.kubectl("create", "service", "externalname", "adapter", "--external-name=127.0.0.1", "-n", "default")
        undo.callback(server.kubectl, "delete", "service/adapter", f"apiservice/{VERSION}.{GROUP}", "-n", "default")
        server.apply(_registration(adapter.server_port))
        yield


def _registration(port):
    spec = {
        "group": GROUP,
        "version": VERSION,
        "service": {"namespace": "default", "name": "adapter", "port": port},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    metadata = {"name": f"{VERSION}.{GROUP}"}
    return {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata, "spec": spec}
