"""A real registry (Apicurio), behind a proxy of the test's own that can play each kind of outage."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tailrace.dev.registry import SchemaRegistry


class Proxy(ThreadingHTTPServer):
    """Forwards, unless `fault` is "hang up", "hang" or a (status, body), or `authorization` is not matched."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Forward)
        self.target = urlsplit(target)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = self.authorization = None
        self.refused = 0
        self.revived = threading.Event()


class Forward(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = proxy.fault
        if proxy.authorization not in (None, self.headers.get("Authorization")):
            fault = (401, b'{"error_code": 401, "message": "Unauthorized"}')
        proxy.refused += fault is not None
        if fault == "hang":
            proxy.revived.wait(60)
        if fault in ("hang", "hang up"):
            return
        status, answer = fault or self.forward(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_PUT = do_GET

    def forward(self, body):
        connection = http.client.HTTPConnection(self.server.target.netloc)
        try:
            connection.request(self.command, self.server.target.path + self.path, body, dict(self.headers))
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="package")
def real_registry():
    with SchemaRegistry() as registry:
        yield registry


@pytest.fixture
def registry(real_registry):
    with Proxy(real_registry.url) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield proxy
        proxy.shutdown()
