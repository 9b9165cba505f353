"""Turns saved results into the table of docs/performance.md on the memory budget."""

import argparse
from pathlib import Path

from benchmarks.limits.loads import LOADS, SIZES, Load
from benchmarks.throughput.engines import TAILRACE
from benchmarks.throughput.report import ROOT, table, write_section
from benchmarks.throughput.results import Measurement, Results

RESULTS = ROOT / "benchmarks/results/limits.json"
BEGIN = "<!-- results: written by python -m benchmarks.limits.report -->"
OTHER_FIGURES = {"open_files": "open files", "flushes": "flushes"}


def tables(results: Results) -> str:
    rows = [
        _row(load, measurement)
        for load in LOADS.values()
        for size in SIZES.values()
        for measurement in results.of(load.name, size.name, TAILRACE.name)
    ]
    heading = ["Load", "How many", "Budget, MB", "Peak, MB", "Also"]
    return f"Measured on {results.hardware}.\n\n{table(heading, rows)}"


def _row(load: Load, measurement: Measurement) -> list[str]:
    if measurement.failure is not None:
        return [load.title, measurement.job, str(load.budget_mb), "failed", measurement.failure]
    values = measurement.values
    others = ", ".join(f"{values[name]:,.0f} {words}" for name, words in OTHER_FIGURES.items() if name in values)
    return [load.title, f"{values['count']:,.0f}", str(load.budget_mb), f"{values['peak_mb']:,.0f}", others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS)
    write_section(BEGIN, tables(Results.load(parser.parse_args().results)))


if __name__ == "__main__":
    main()
