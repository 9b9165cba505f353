"""`breakpoint()` in a step under `tailrace run`, with and without a terminal."""

import os
import pty
import subprocess
import sys

from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.workers import app  # noqa: F401

SOURCE = """
    import os
    from tailrace import StreamsBuilder

    def double(number):
        breakpoint()
        return 2 * number

    builder = StreamsBuilder(on_error="dead_letter")
    builder.stream(os.environ["IN"]).map_values(double).to(os.environ["OUT"])
"""


def values(kafka, topic):
    return [message.value() for message in kafka.read(topic)]


def test_with_no_terminal_it_is_passed_over_and_said_once(kafka, app):  # noqa: F811
    source, sink = kafka.create_topic(), kafka.create_topic()
    kafka.produce(source, [("a", "1"), ("b", "2")])
    doubling = app(SOURCE, IN=source, OUT=sink)
    pod = doubling.start()

    wait_for_value(lambda: values(kafka, sink), [b"2", b"4"])
    assert values(kafka, f"{doubling.id}-dead-letters") == []
    assert pod.log.count("topology.py:6 is passed over") == 1


def test_at_a_terminal_it_debugs_and_quitting_parks_the_task(kafka, app):  # noqa: F811
    source, sink = kafka.create_topic(), kafka.create_topic()
    doubling = app(SOURCE, IN=source, OUT=sink)
    log = doubling.directory / "terminal.log"
    command = [sys.executable, "-m", "tailrace", "run", "topology", "--workers=1", "--listen=127.0.0.1:0"]
    command += [f"--application-id={doubling.id}", f"--bootstrap-servers={kafka.bootstrap}", "--state-dir=state"]
    keyboard, terminal = pty.openpty()
    with log.open("wb") as screen:
        process = subprocess.Popen(
            command,
            cwd=doubling.directory,
            env=os.environ | doubling.environment,
            stdin=terminal,
            stdout=screen,
            stderr=screen,
        )
    try:
        kafka.produce(source, [("a", "21")])
        os.write(keyboard, b"p f'number is {number}'\ncontinue\n")
        wait_for_value(lambda: values(kafka, sink), [b"42"])
        assert "number is 21" in log.read_text()

        kafka.produce(source, [("b", "2")])
        os.write(keyboard, b"quit\n")
        wait_until(lambda: "a debugger was quit" in log.read_text())
        assert values(kafka, f"{doubling.id}-dead-letters") == []
        assert kafka.committed(doubling.id)[source, 0] == 1
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)
