import os
import pty
import select
import subprocess

from tests.harness.waiting import wait_until


def test_status_watch_follows_the_app_at_a_terminal(operator, team):
    team.apply(replicas=1)
    team.wait_for("pod", "app-0")
    screen, terminal = pty.openpty()
    seen = bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            seen.extend(os.read(screen, 65536))
        return text in seen

    command = ["kubectl-tailrace", "status", "app", "--watch", team.flag]
    environment = {**team.server.environment, "TERM": "xterm", "COLUMNS": "160"}
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment) as watching:
        try:
            wait_until(lambda: shows(b"app-0"), "the first pod to be shown")
            team.kubectl("scale", "streamapp/app", "--replicas=2")
            wait_until(lambda: shows(b"app-1"), "the second pod to be shown")
        finally:
            watching.kill()
            os.close(screen)
            os.close(terminal)
