"""Samples what the surviving pod holds, and judges whether it grows over the second half of the run."""

from contextlib import suppress
from statistics import median
from typing import NamedTuple

import msgspec
import psutil

from benchmarks.soak.fleet import BUDGET_MB, Fleet
from benchmarks.usage import MB, Usage


class Sample(NamedTuple):
    memory_mb: float
    open_files: float
    threads: float
    disk_mb: float


ALLOWED_GROWTH = Sample(memory_mb=8, open_files=6, threads=2, disk_mb=10)


class Trend(msgspec.Struct):
    """One figure's median and peak in each quarter of the run."""

    name: str
    medians: list[float]
    peaks: list[float]
    allowed: float

    @classmethod
    def of(cls, name: str, values: list[float], allowed: float) -> "Trend":
        quarters = [values[len(values) * number // 4 : len(values) * (number + 1) // 4] for number in range(4)]
        return cls(
            name, [round(median(each), 1) for each in quarters], [round(max(each), 1) for each in quarters], allowed
        )

    @property
    def growth(self) -> float:
        """From the third quarter to the last. A leak lifts both figures, where a flush or a fault may lift either."""
        return min(self.medians[3] - self.medians[2], self.peaks[3] - self.peaks[2])


class Sampler:
    def __init__(self, fleet: Fleet) -> None:
        self._pod = fleet.survivor
        self._usage = Usage(self._pod.processes()[0].pid)
        self._samples: list[Sample] = []

    def sample(self) -> None:
        with suppress(psutil.Error, FileNotFoundError):  # RocksDB has just deleted a file
            processes = self._pod.processes()
            sample = Sample(
                sum(process.memory_info().rss for process in processes) / MB,
                sum(process.num_fds() for process in processes),
                sum(process.num_threads() for process in processes),
                sum(file.stat().st_size for file in self._pod.state_dir.rglob("*")) / MB,
            )
            self._samples.append(sample)

    def trends(self) -> list[Trend]:
        columns = zip(Sample._fields, zip(*self._samples, strict=True), ALLOWED_GROWTH, strict=True)
        return [Trend.of(name, list(values), allowed) for name, values, allowed in columns]

    def failures(self) -> list[str]:
        grown = [f"{each.name} grew by {each.growth:.1f}" for each in self.trends() if each.growth > each.allowed]
        peak = self._usage.peak_mb()
        return grown + ([f"Memory peaked at {peak:.0f} MB, over the budget"] if peak > BUDGET_MB else [])

    def __str__(self) -> str:
        latest = self._samples[-1]._asdict() if self._samples else {}
        return "  ".join(f"{name}={value:.0f}" for name, value in latest.items())
