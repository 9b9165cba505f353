"""Turns saved results into the tables of docs/performance.md on what ordering costs."""

import argparse
from pathlib import Path

from benchmarks.ordering import jobs
from benchmarks.throughput.engines import Engine
from benchmarks.throughput.jobs import Job
from benchmarks.throughput.report import RATE, ROOT, spread, table, write_section
from benchmarks.throughput.results import Results

RESULTS = ROOT / "benchmarks/results/ordering.json"
BEGIN = "<!-- results: written by python -m benchmarks.ordering.report -->"


def tables(results: Results) -> str:
    conditions = (
        f"Measured on {results.hardware}. The broker shares those cores. Each figure is a median, with its range."
    )
    return "\n\n".join(
        filter(None, [conditions, _backlog(results), _share(results), _latency(results), _memory(results)])
    )


def _cell(results: Results, figure: str, job: Job, engine: Engine, name: str, form: str = "{:,.0f}") -> str:
    if any(each.failure is not None for each in results.of(figure, job.name, engine.name)):
        return "failed"
    values = results.values(figure, job.name, engine.name, name)
    return spread(values, form) if values else ""


def _backlog(results: Results) -> str:
    columns = [(RATE, "{:,.0f}"), ("cpu_us_per_record", "{:.1f}"), ("counted", "{:,.0f}")]
    rows = [
        [engine.title, *(_cell(results, "backlog", jobs.REGROUPED, engine, *column) for column in columns)]
        for engine in (jobs.ORDERED, jobs.UNORDERED, jobs.TUNED_JAVA)
    ]
    size = results.median("backlog", jobs.REGROUPED.name, jobs.ORDERED.name, "records")
    title = "A backlog" if size is None else f"A backlog of {size:,.0f}"
    return table([title, "Records a second", "CPU µs a record", "Counted"], [row for row in rows if any(row[1:])])


def _share(results: Results) -> str:
    ratios = results.ratios("backlog", jobs.REGROUPED.name, (jobs.ORDERED.name, jobs.UNORDERED.name), RATE)
    return f"With ordering, it ran at {spread(ratios, '{:.0%}')} of its rate without." if ratios else ""


def _latency(results: Results) -> str:
    pairs = {"One worker": (jobs.ORDERED, jobs.UNORDERED), "Two workers": (jobs.ORDERED_ON_TWO, jobs.UNORDERED_ON_TWO)}
    rows = [
        [
            title,
            *(_cell(results, "latency", jobs.REGROUPED, engine, "p50_ms") for engine in engines),
            _added(results, *engines),
        ]
        for title, engines in pairs.items()
    ]
    load = results.median("latency", jobs.REGROUPED.name, jobs.ORDERED.name, "load")
    title = "Median latency, ms" + ("" if load is None else f", at {load:,.0f} records a second")
    return table([title, "Ordering on", "Ordering off", "Added"], [row for row in rows if any(row[1:])])


def _added(results: Results, ordered: Engine, unordered: Engine) -> str:
    """Turn by turn, so that a drift in the machine's speed cancels out."""
    on, off = (results.of("latency", jobs.REGROUPED.name, engine.name) for engine in (ordered, unordered))
    added = [
        one.values["p50_ms"] - other.values["p50_ms"]
        for one, other in zip(on, off, strict=False)
        if one.run == other.run and one.failure is None and other.failure is None
    ]
    return spread(added, "{:,.0f}") if added else ""


def _memory(results: Results) -> str:
    names = ("counted", "peak_mb")  # its rate is only that of the writer's sleep
    cells = [_cell(results, "memory", jobs.SLOW_WRITER, jobs.WITHIN_BUDGET, name) for name in names]
    rows = [["Two workers", *cells, str(jobs.BUDGET_MB)]] if any(cells) else []
    return table(["A backlog with one slow writer", "Counted", "Peak MB", "Budget, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS)
    write_section(BEGIN, tables(Results.load(parser.parse_args().results)))


if __name__ == "__main__":
    main()
