"""What the client does about what can stand between it and an app: a proxy, a dead pod, or a wrong address."""

import asyncio
import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tailrace import ConfigError, UnavailableError
from tailrace.client import AsyncQueryClient, QueryClient, QueryError
from tailrace.dev.ports import free_port
from tailrace.queries import retrying

PAGE = (
    200,
    json.dumps({"rows": [{"key": "k", "value": 1, "timestamp": 0, "partition": 0}], "next": None, "sources": []}),
)
MOVING = 503, json.dumps({"reason": "Unavailable", "message": "Partition 0 is moving."})
HANG_UP = None, ""


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's answers in turn, and then the last one for ever."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        answers = self.server.answers
        status, body = answers.pop(0) if len(answers) > 1 else answers[0]
        self.server.heard.append((self.client_address, self.headers["Authorization"]))
        if status is None:
            self.close_connection = True
            return
        self.wfile.write(f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\nLocation: /\r\n\r\n{body}".encode())


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retrying, "_LONGEST_PAUSE", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.answers, server.heard, server.url = [PAGE], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


def get_blocking(url, **options):
    with QueryClient(url, **options) as client:
        return client.store("s").get("k")


def get_async(url, **options):
    async def get():
        async with AsyncQueryClient(url, **options) as client:
            return await client.store("s").get("k")

    return asyncio.run(get())


@pytest.mark.slow
@pytest.mark.parametrize("get", [get_blocking, get_async])
def test_what_may_pass_is_waited_out_on_new_connections_and_never_through_a_proxy(server, get, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    server.answers = [MOVING, MOVING, (429, ""), (502, "<html>"), HANG_UP, (504, ""), PAGE]
    assert get(server.url) == 1
    connections = [address for address, _ in server.heard]
    assert (len(connections), len(set(connections[1:]))) == (7, 6)


def test_a_dead_address_is_passed_over(server):
    assert get_blocking([f"http://127.0.0.1:{free_port()}", server.url]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("get", [get_blocking, get_async])
def test_at_the_timeout_the_last_cause_is_given(get):
    dead = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=f"Store s gave no answer in 0.1 s. Nothing answers at {dead}"):
        get(dead, timeout=0.1)


@pytest.mark.parametrize("answer", [(200, "<html>"), (404, '{"detail": "Not Found"}'), (302, "")])
def test_another_server_is_never_taken_to_say_that_a_key_is_absent(server, answer):
    server.answers = [answer]
    with pytest.raises(QueryError, match="not from a Tailrace app") as raised:
        get_blocking(server.url)
    assert (pickle.loads(pickle.dumps(raised.value)).reason, len(server.heard)) == ("UnexpectedResponse", 1)


def test_a_rotated_token_is_used_at_once(server, tmp_path):
    file = tmp_path / "token"
    file.write_text("first\r\n", "utf-8-sig")
    with QueryClient(server.url, token_file=file) as client:
        client.store("s").get("k")
        file.write_text("second", "utf-16")
        client.store("s").get("k")
    assert [token for _, token in server.heard] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("shop-queries:8080", {}, "is like http://shop-queries:8080"),
        ("http://ann:s3cret@shop", {}, "no user, password"),
        ("http://shop:99999", {}, "is like"),
        ([], {}, "at least one"),
        ("http://shop", {"token": "s3cret\nHost: x"}, "one line of ASCII"),
        ("http://shop", {"token": ""}, "one line of ASCII"),
        ("http://shop", {"token": "a", "token_file": "b"}, "not both"),
        ("http://shop", {"token_file": "/no/such/file"}, "Cannot read the credentials in /no/such/file"),
        ("http://shop", {"timeout": 0}, "above 0"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(url, options, message):
    with pytest.raises(ConfigError, match=message) as raised:
        QueryClient(url, **options)
    assert "s3cret" not in str(raised.value)
