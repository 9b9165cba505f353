"""Turns saved results into the tables and the chart of docs/performance.md."""

import argparse
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.throughput.chart import chart
from benchmarks.throughput.engines import ENGINES, RELEASE
from benchmarks.throughput.jobs import JOBS
from benchmarks.throughput.results import Results

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks/results/throughput.json"
PAGE = ROOT / "docs/performance.md"
BEGIN, END = "<!-- results: written by python -m benchmarks.throughput.report -->", "<!-- end of results -->"
RATE = "records_per_second"


def tables(results: Results) -> str:
    sections = [
        ("Thousand records a second: the median, and the range of the repeats", _grid(results, "throughput", _rate)),
        ("Tailrace's rate as a multiple of each other engine's; below 1, Tailrace loses", _ratios(results)),
        ("CPU microseconds a record", _medians(results, "throughput", "{:.1f}", "cpu_us_per_record")),
        (f"CPU a record as a multiple of {RELEASE.title}'s; above 1, it has grown", _beside_release(results)),
        ("Peak memory, MB", _medians(results, "throughput", "{:,.0f}", "peak_mb")),
        ("Seconds from launch to first output", _medians(results, "throughput", "{:.1f}", "first_output_seconds")),
        (
            "Latency at half of each engine's own rate, ms: p50 / p99",
            _medians(results, "latency", "{:,.0f} / {:,.0f}", "p50_ms", "p99_ms"),
        ),
        ("Other figures", table(["", "Tailrace", "Java"], list(_other_figures(results)))),
    ]
    body = [f"**{title}**\n\n{text}" for title, text in sections if text]
    return "\n\n".join([_conditions(results), *body])


def _conditions(results: Results) -> str:
    text = f"Measured on {results.hardware}. The broker shares those cores."
    sizes = {
        job.title: records
        for job in JOBS.values()
        if (records := results.median("throughput", job.name, "tailrace", "records")) is not None
    }
    if sizes:
        text += f"\nInput records: {'; '.join(f'{title} {records:,.0f}' for title, records in sizes.items())}."
    for job in JOBS.values():
        if len({each.run for name in ENGINES for each in results.of("throughput", job.name, name)}) > 1:
            text += f"\nThe engines' figures for {job.title} come from different runs."
    return text


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heading, ["---", *["--:"] * (len(heading) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _grid(results: Results, figure: str, cell: Callable[[Results, str, str], str], skip: str = "") -> str:
    def filled(job: str, engine: str) -> str:
        measurements = results.of(figure, job, engine)
        if any(each.failure is not None for each in measurements):
            return "failed"
        return cell(results, job, engine) if measurements else ""

    engines = [name for name in ENGINES if name != skip and any(results.of(figure, job, name) for job in JOBS)]
    rows = [[job.title, *(filled(job.name, name) for name in engines)] for job in JOBS.values()]
    return table(["Job", *(ENGINES[name].title for name in engines)], [row for row in rows if any(row[1:])])


def _medians(results: Results, figure: str, form: str, *names: str) -> str:
    return _grid(
        results,
        figure,
        lambda _, job, engine: form.format(*(results.median(figure, job, engine, name) for name in names)),
    )


def _rate(results: Results, job: str, engine: str) -> str:
    return spread([rate / 1000 for rate in results.values("throughput", job, engine, RATE)], "{:,.0f}")


def _ratios(results: Results) -> str:
    def ratio(_: Results, job: str, engine: str) -> str:
        ours, theirs = (results.median("throughput", job, name, RATE) for name in ("tailrace", engine))
        return "" if ours is None else f"{ours / theirs:.2f}"

    return _grid(results, "throughput", ratio, skip="tailrace")


def _beside_release(results: Results) -> str:
    rows = [
        [job.title, spread(ratios, "{:.2f}")]
        for job in JOBS.values()
        if (ratios := results.ratios("throughput", job.name, ("tailrace", RELEASE.name), "cpu_us_per_record"))
    ]
    return table(["Job", "Median, and range"], rows)


def spread(values: Sequence[float], form: str) -> str:
    """The median, and the range if there are several."""
    least, median, most = (form.format(each) for each in (min(values), statistics.median(values), max(values)))
    return f"{median} ({least}-{most})" if len(values) > 1 else median


def _other_figures(results: Results) -> Iterator[list[str]]:
    def row(title: str, form: str, figure: str, job: str, name: str) -> list[str]:
        def cell(engine: str) -> str:
            value = results.median(figure, job, engine, name)
            return form.format(value) if value is not None else "failed" if results.of(figure, job, engine) else ""

        return [title, cell("tailrace"), cell("java")]

    keys = max((results.median("many_keys", "many_keys", name, "records") or 0) for name in ("tailrace", "java"))
    many_keys = f"Aggregate of {keys:,.0f} records, drawn uniformly from as many keys"
    rows = [
        row(f"{many_keys}: records a second", "{:,.0f}", "many_keys", "many_keys", RATE),
        row("The same: peak MB (Tailrace is given 512, Java no limit)", "{:,.0f}", "many_keys", "many_keys", "peak_mb"),
        row("Idle word count: percent of a core", "{:.1f}", "idle", "word_count", "cpu_percent"),
        row("`map_async`, 50 ms a call, 200 at once: records a second", "{:,.0f}", "async", "slow_calls", RATE),
    ]
    yield from (each for each in rows if any(each[1:]))
    one, two = (results.median("workers", "cpu_bound", name, RATE) for name in ("tailrace", "tailrace_2"))
    if one is not None and two is not None:
        yield ["A CPU-bound function: two workers' rate over one's", f"{two / one:.2f}", ""]


def write_section(begin: str, text: str) -> None:
    """Replaces what the page has between the line `begin` and the next end of results."""
    pattern, section = f"{re.escape(begin)}.*?{re.escape(END)}", f"{begin}\n{text}\n{END}"
    page, found = re.subn(pattern, lambda _: section, PAGE.read_text(), flags=re.DOTALL)
    if found != 1:
        raise SystemExit(f"{PAGE} needs these two lines, to put the results between:\n{begin}\n{END}")
    PAGE.write_text(page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS)
    results = Results.load(parser.parse_args().results)
    PAGE.with_name("throughput.svg").write_text(chart(results))
    write_section(BEGIN, f"![Records a second, by job and engine](throughput.svg)\n\n{tables(results)}")


if __name__ == "__main__":
    main()
