import json
import os
import pty
import re
import select
import subprocess

import psutil

from tests.harness.commands import TAILRACE, environment, in_background, tailrace, wait_for_all_to_end
from tests.harness.kafka import Kafka
from tests.harness.waiting import wait_until


def test_the_first_hour(tmp_path):
    tailrace("init", "My Shop", cwd=tmp_path)
    app, log = tmp_path / "My Shop", tmp_path / "log"
    source = (app / "app.py").read_text()

    def shows(text, times=1):
        wait_until(lambda: log.read_text().count(text) >= times, f"{text!r} in the output", timeout=120)

    with in_background("dev", cwd=app, log=log) as dev:
        shows('spending-by-customer\tada\t{"orders": 2, "cents": 1500}')
        assert "already running" in tailrace("dev", cwd=app, status=1).stderr

        tailrace("produce", "orders", cwd=app, stdin='{"customer": "ada", "cents": 500}\n')
        shows('ada\t{"orders": 3, "cents": 2000}')
        assert "2000" in tailrace("query", "spending", "ada", cwd=app).stdout
        assert "orders/0" in tailrace("status", cwd=app).stdout

        listed = json.loads(tailrace("topics", "--json", cwd=app).stdout)
        assert {topic["partitions"] for topic in listed} == {4}, "as in spec.topics"

        tailrace("produce", "orders", "--value-serde", "string", cwd=app, stdin="not an order\n")
        shows("failed on topic orders, partition")
        wait_until(lambda: "RecordFailed" in tailrace("status", "--json", cwd=app, status=3).stdout)

        (app / "app.py").write_text(source + "\nraise KeyError('typo')\n")
        shows("Save a file to try again")
        assert "KeyError: 'typo'" in log.read_text()

        (app / "app.py").write_text(source.replace("+ order.cents", "- order.cents").replace('"spending"', '"debt"'))
        shows('ada\t{"orders": 2, "cents": -1500}')
        table = tailrace("consume", "spending-by-customer", "--table", cwd=app).stdout
        assert table == 'ada\t{"orders": 2, "cents": -1500}\ngrace\t{"orders": 1, "cents": -450}\n'
        started = psutil.Process(dev.pid).children(recursive=True)

    assert dev.returncode == 0
    wait_for_all_to_end(started)
    assert "--bootstrap-servers" in tailrace("consume", "orders", cwd=app, status=1).stderr


def test_the_live_view_at_a_terminal_and_nothing_left_after_a_kill(tmp_path):
    tailrace("init", ".", cwd=tmp_path)
    (tmp_path / "samples/orders.jsonl").write_text('{"key": null, "value": {"customer": "\\u001b]0;x", "cents": 77}}')
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shown():
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return all(part in screen for part in (b"1 record in spending-by-customer", b'"cents": 77', b"lag 0"))

    command = [*TAILRACE, "dev", "--no-browser"]
    variables = environment(TERM="xterm", PYTHONIOENCODING="utf-8", TMPDIR=str(tmp_path))
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdin=theirs, stdout=theirs, stderr=theirs) as dev:
        try:
            wait_until(shown, "the panel", timeout=120)
            started = psutil.Process(dev.pid).children(recursive=True)
        finally:
            dev.kill()
    wait_for_all_to_end(started)
    os.close(ours)
    os.close(theirs)
    assert b"\x1b]0;x" not in screen
    assert b"\\x1b]0;x" in screen


def test_once_fails_on_a_record_that_raises_and_shows_the_users_line(tmp_path):
    tailrace("init", ".", cwd=tmp_path)
    app = tmp_path / "app.py"
    app.write_text(app.read_text().replace("order.cents > 0", "1 / order.cents"))

    result = tailrace("dev", "--once", cwd=tmp_path, status=1)

    assert "1 / order.cents" in result.stderr
    assert "ZeroDivisionError" in result.stderr.splitlines()[-1]


def test_once_exits_with_3_if_on_error_has_left_a_record_out(tmp_path):
    tailrace("init", ".", cwd=tmp_path)
    app = tmp_path / "app.py"
    source = app.read_text().replace("order.cents > 0", "1 / order.cents")
    app.write_text(source.replace("StreamsBuilder()", "StreamsBuilder(on_error='dead_letter')"))

    result = tailrace("dev", "--once", cwd=tmp_path, status=3)

    assert "RecordsLeftOut: Records were dead-lettered after ZeroDivisionError" in result.stderr


def test_once_ends_with_the_drops(tmp_path):
    tailrace("init", ".", cwd=tmp_path)
    (tmp_path / "app.py").write_text(
        "from datetime import timedelta\n"
        "from tailrace import StreamsBuilder, TimeWindows\n"
        "builder = StreamsBuilder()\n"
        "grouped = builder.stream('orders').group_by_key()\n"
        "grouped.windowed_by(TimeWindows(timedelta(seconds=1))).count(name='seconds').to_stream().to('out')\n"
    )
    sent = [("a", 100), ("a", 55), (None, 100), ("a", 70)]
    lines = (json.dumps({"key": key, "value": 1, "timestamp": 1_700_000_000_000 + 1000 * at}) for key, at in sent)
    (tmp_path / "samples/orders.jsonl").write_text("\n".join(lines))

    *_, late, keyless, warning = tailrace("dev", "--once", cwd=tmp_path).stderr.splitlines()

    assert re.findall(r"\w+", f"{late} {keyless}") == ["seconds", "late", "2", "seconds", "null_key", "1"]
    assert warning.startswith("LateRecords: Step seconds drops")
    assert "grace=timedelta(minutes=1) would have kept them. (2 of 3 " in warning


def test_broker_makes_its_topics_and_stops_on_sigterm(tmp_path):
    log = tmp_path / "log"
    with in_background("broker", "--port", 0, "--topic", "a:3", "--json", cwd=tmp_path, log=log) as broker:
        wait_until(lambda: log.read_text().endswith("}\n"), timeout=120)
        assert Kafka(json.loads(log.read_text().splitlines()[-1])["bootstrap_servers"]).partitions("a") == 3
        started = psutil.Process(broker.pid).children(recursive=True)
    assert broker.returncode == 0
    wait_for_all_to_end(started)
