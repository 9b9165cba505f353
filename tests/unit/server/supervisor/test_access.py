import pytest

from tailrace.server.protocol.refusals import Refused
from tailrace.server.supervisor.http.access import Access


@pytest.fixture
def token_file(tmp_path):
    file = tmp_path / "token"
    file.write_text("open-sesame\n")
    return file


def verdict(access, peer="10.0.0.7", host="app-0:8080", origin=None, authorization=None, path="/admin/pause"):
    try:
        access.check(peer, host, origin, authorization, path)
    except Refused as refused:
        return refused.status, refused.reason
    return "allowed"


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"authorization": "Bearer open-sesame"}, "allowed"),
        ({"authorization": "bearer open-sesame"}, "allowed"),
        ({}, (401, "TokenRequired")),
        ({"authorization": "Basic open-sesame"}, (401, "TokenRequired")),
        ({"authorization": "Bearer open"}, (401, "WrongToken")),
        ({"authorization": "Bearer \udcffé"}, (401, "WrongToken")),
        ({"host": "localhost:8080"}, (401, "TokenRequired")),
        ({"peer": "127.0.0.1", "host": "localhost:8080"}, "allowed"),
        ({"peer": "::1", "host": "[::1]:8080", "origin": "http://[::1]:8080"}, "allowed"),
        ({"peer": "127.0.0.6", "host": "localhost:8080"}, (401, "TokenRequired")),
        ({"peer": "127.0.0.1", "host": "elsewhere.example:8080"}, (401, "TokenRequired")),
        ({"peer": "127.0.0.1", "host": "[oops"}, (401, "TokenRequired")),
        ({"peer": "127.0.0.1", "host": "localhost:8080", "origin": "http://elsewhere.example"}, (401, "TokenRequired")),
    ],
)
def test_only_the_pods_own_machine_needs_no_token(token_file, request_, expected):
    assert verdict(Access(token_file), **request_) == expected


def test_a_missing_or_empty_token_lets_nobody_in(token_file):
    token_file.write_text("\n")
    for file in (None, token_file, token_file.with_name("absent")):
        assert verdict(Access(file), authorization="Bearer ") == (403, "NoTokenConfigured")


def test_a_rotated_token_counts_at_once(token_file):
    access = Access(token_file)
    assert verdict(access, authorization="Bearer open-sesame") == "allowed"
    token_file.write_text("close-sesame")
    assert verdict(access, authorization="Bearer open-sesame") == (401, "WrongToken")
    assert verdict(access, authorization="Bearer close-sesame") == "allowed"


def test_a_byte_order_mark_is_no_part_of_the_token(token_file):
    token_file.write_text("open-sesame\r\n", "utf-8-sig")
    assert Access(token_file).token() == "open-sesame"


def test_a_query_token_alone_opens_the_stores_and_nothing_else(token_file):
    access = Access(None, token_file)
    assert verdict(access, authorization="Bearer open-sesame", path="/stores") == "allowed"
    assert verdict(access, authorization="Bearer open-sesame") == (403, "ReadOnlyToken")
    assert verdict(access, authorization="Bearer ", path="/stores") == (401, "WrongToken")
