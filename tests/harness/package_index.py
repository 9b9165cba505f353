"""A private package index that serves wheels made on the spot."""

import base64
import contextlib
import hashlib
import io
import threading
import zipfile
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USERNAME, PASSWORD = "shop", "hunter2 /@:"


def wheel(name, version, code, metadata, tag):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": code,
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return content.getvalue()


class PackageIndex:
    def __init__(self):
        self.url = None
        self.wheels = {}
        self.clients = []  # the program that made each request

    def publish(self, name, version, code="", *, requires=(), python=None, tag="py3-none-any"):
        """Returns the line that pins it."""
        metadata = [f"Requires-Dist: {each}" for each in requires] + [f"Requires-Python: {python}"] * bool(python)
        content = self.wheels[f"{name}-{version}-{tag}.whl"] = wheel(name, version, code, metadata, tag)
        return f"{name}=={version} --hash=sha256:{hashlib.sha256(content).hexdigest()}"

    def answer(self, path, authorization):
        if authorization != f"Basic {base64.b64encode(f'{USERNAME}:{PASSWORD}'.encode()).decode()}":
            return HTTPStatus.UNAUTHORIZED, b""
        name = path.strip("/").rpartition("/")[2]
        if name in self.wheels:
            return HTTPStatus.OK, self.wheels[name]
        links = [
            f'<a href="/files/{file}#sha256={hashlib.sha256(content).hexdigest()}">{file}</a>'
            for file, content in self.wheels.items()
            if file.startswith(f"{name.replace('-', '_')}-")
        ]
        return (HTTPStatus.OK, f"<!DOCTYPE html>{''.join(links)}".encode()) if links else (HTTPStatus.NOT_FOUND, b"")


@contextlib.contextmanager
def package_index(host="127.0.0.1"):
    index = PackageIndex()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            index.clients.append(self.headers["User-Agent"].partition("/")[0])
            status, body = index.answer(self.path, self.headers["Authorization"])
            self.send_response(status)
            self.send_header("Content-Type", "application/octet-stream" if self.path.endswith(".whl") else "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        index.url = f"http://{host}:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield index
        finally:
            server.shutdown()
