"""Starting worker processes. They are never forked, since Kafka's clients do not survive that."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tailrace.config.memory import MIB, container_limit
from tailrace.server.protocol.frames import UNASKED, frame
from tailrace.server.protocol.messages import Launch

_LEAST_MEMORY_PER_WORKER = 256 * MIB


class Spawned(NamedTuple):
    process: subprocess.Popen[bytes]
    control: socket.socket
    queries: socket.socket  # apart from `control`, so that a backlog of queries never delays a probe


def spawn(launch: Launch) -> Spawned:
    """Call this on the main thread: Linux kills the worker when the thread that started it ends."""
    control, their_control = socket.socketpair()
    queries, their_queries = socket.socketpair()
    with their_control, their_queries:
        descriptors = (their_control.fileno(), their_queries.fileno())
        # -P keeps files in the working directory from hiding the modules that the worker itself needs.
        command = [sys.executable, "-P", "-u", "-m", "tailrace.server.worker.main", *map(str, descriptors)]
        # Ctrl-C reaches every process of the terminal, and only the supervisor should act on it. The mask is inherited.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        # The terminal is for a `breakpoint()`. Only one worker gets it, or several would compete for each typed line.
        has_terminal = launch.slot == 0 and os.isatty(0)
        try:
            process = subprocess.Popen(command, pass_fds=descriptors, stdin=0 if has_terminal else subprocess.DEVNULL)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        control.sendall(frame(UNASKED, launch))
    return Spawned(process, control, queries)


def default_workers(memory_bytes: int | None, cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """One for each whole CPU of the container's limit, if memory allows. With no limit the machine is shared: one."""
    memory = container_limit() if memory_bytes is None else memory_bytes
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for file in files for word in (cgroup / file).read_text().split())
        except (OSError, ValueError):  # the other version of cgroups, or "max"
            continue
        cpus = min(quota // period, os.cpu_count() or 1)
        return max(1, cpus if memory is None else min(cpus, memory // _LEAST_MEMORY_PER_WORKER))
    return 1
