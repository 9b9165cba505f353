import os
import socket

import pytest

from tailrace.errors import ConfigError
from tailrace.server.supervisor import main
from tailrace.server.supervisor.main import advertised, open_listener
from tailrace.server.supervisor.spawning import default_workers

GIB = 1 << 30


@pytest.mark.parametrize(
    ("files", "memory", "workers"),
    [
        ({}, 8 * GIB, 1),
        ({"cpu.max": "max 100000"}, 8 * GIB, 1),
        ({"cpu.max": "50000 100000"}, 8 * GIB, 1),
        ({"cpu.max": "350000 100000"}, 8 * GIB, 3),
        ({"cpu.max": "400000 100000"}, GIB // 2, 2),
        ({"cpu.max": "6400000 100000"}, 8 * GIB, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 8 * GIB, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8 * GIB, 1),
    ],
)
def test_workers_follow_the_cpu_limit(tmp_path, monkeypatch, files, memory, workers):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert default_workers(memory, tmp_path) == workers


@pytest.mark.parametrize("listen", ["8080", ":8080", "localhost", "localhost:http", "localhost:70000"])
def test_a_malformed_address_is_explained(listen):
    with pytest.raises(ConfigError, match="Write HOST:PORT"):
        open_listener(listen)


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = advertised(taken)
        with pytest.raises(ConfigError, match=f"Cannot listen on {address}: Address already in use"):
            open_listener(address)
        monkeypatch.setattr(main, "DEFAULT_LISTEN", address)
        with open_listener(None) as other:
            assert advertised(other) != address
