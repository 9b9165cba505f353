"""What a program costs: CPU time and memory, over its process and all that it started."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil

MB = 2**20


class Usage:
    """Call `sample` now and then: a process that has ended still counts with what was last seen of it."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._cpu: dict[int, float] = {}
        self._peaks: dict[int, int] = {}

    def sample(self) -> None:
        with suppress(psutil.Error):
            for process in [self._root, *self._root.children(recursive=True)]:
                with suppress(psutil.Error, OSError):
                    times = process.cpu_times()
                    self._cpu[process.pid] = times.user + times.system
                    self._peaks[process.pid] = max(_high_water(process), self._peaks.get(process.pid, 0))

    def cpu_seconds(self) -> float:
        self.sample()
        return sum(self._cpu.values())

    def peak_mb(self) -> float:
        """The sum of each process's highest resident size. Shared pages count in each, so it errs upwards."""
        self.sample()
        return sum(self._peaks.values()) / MB


def _high_water(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status")
    if status.exists() and (found := re.search(r"VmHWM:\s+(\d+) kB", status.read_text())):
        return int(found[1]) * 1024
    return process.memory_info().rss


def hardware() -> str:
    """One line for the heading of a table of results."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        f"{cores} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}, Python {platform.python_version()}"
    )
