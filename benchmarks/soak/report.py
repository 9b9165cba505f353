"""Turns a soak's saved outcome into its section of docs/performance.md."""

import argparse
from pathlib import Path

import msgspec

from benchmarks.soak.flatness import Trend
from benchmarks.throughput.report import ROOT, table, write_section

RESULTS = ROOT / "benchmarks/results/soak.json"
BEGIN = "<!-- results: written by python -m benchmarks.soak.report -->"
TITLES = {"memory_mb": "Memory, MB", "open_files": "Open files", "threads": "Threads", "disk_mb": "Disk, MB"}


class Outcome(msgspec.Struct, kw_only=True):
    hardware: str
    minutes: float
    records: int
    faults: int
    results: int
    queries: int
    budget_mb: int
    trends: list[Trend]
    failures: list[str]

    def save(self, file: Path) -> None:
        file.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")


def tables(outcome: Outcome) -> str:
    run = (
        f"Measured on {outcome.hardware}: {outcome.minutes:g} minutes, {outcome.records:,} records and "
        f"{outcome.faults} faults, with a budget of {outcome.budget_mb} MB."
    )
    exact = f"All {outcome.results:,} results and {outcome.queries:,} answers to queries were right."
    verdict = "\n".join(f"- FAILED: {failure}" for failure in outcome.failures) or exact
    rows = [
        [
            TITLES[trend.name],
            *(f"{median:,.0f} ({peak:,.0f})" for median, peak in zip(trend.medians, trend.peaks, strict=True)),
            f"{trend.allowed:g}",
        ]
        for trend in outcome.trends
    ]
    heading = ["Median (peak)", "First quarter", "Second", "Third", "Last", "Growth allowed"]
    return "\n\n".join([run, verdict, table(heading, rows)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS)
    write_section(BEGIN, tables(msgspec.json.decode(parser.parse_args().results.read_bytes(), type=Outcome)))


if __name__ == "__main__":
    main()
