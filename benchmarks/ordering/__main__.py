"""Measures what it costs to keep a repartition in order of time. docs/performance.md has the method.

python -m benchmarks.ordering                       everything
python -m benchmarks.ordering --figure memory --scale 0.1
python -m benchmarks.ordering.report                puts the saved results into docs/performance.md
"""

import argparse
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.ordering import jobs, report
from benchmarks.ordering.checks import across_workers, counted_all, counted_exactly, counted_no_more
from benchmarks.throughput import backlog, live
from benchmarks.throughput.running import Task, add_options, measure_all

FIGURES = ["backlog", "latency", "memory"]
PROBES = 300  # 30 commits' worth. Runs differ more than their commits do, so time is better spent on repeats
# An ordered reader's committed offset trails what it has taken, so a clock that started half way would flatter it.
WHOLE_BACKLOG = partial(backlog.measure, warms_up=False)
ON_A_BACKLOG = [(jobs.ORDERED, counted_exactly), (jobs.UNORDERED, counted_no_more), (jobs.TUNED_JAVA, counted_no_more)]
LIVE = [
    (jobs.ORDERED, counted_all),
    (jobs.UNORDERED, counted_all),
    (jobs.ORDERED_ON_TWO, across_workers(counted_all)),
    (jobs.UNORDERED_ON_TWO, across_workers(counted_all)),
]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--figure", nargs="+", choices=FIGURES, default=FIGURES)
    parser.add_argument("--repeats", type=int, default=3, help="of backlog and latency; memory is measured once")
    parser.add_argument("--load", type=float, default=10_000, help="records a second, for latency")
    add_options(parser, report.RESULTS)
    return parser.parse_args()


def tasks(options: argparse.Namespace) -> Iterator[Task]:
    """Engines take turns, each repeat in another order, so that a drift in the machine's speed favours none."""
    for figure, engines, measure in [
        ("backlog", ON_A_BACKLOG, WHOLE_BACKLOG),
        ("latency", LIVE, partial(live.latency, rate=options.load, probes=PROBES)),
    ]:
        for turn in range(options.repeats):
            for place in range(len(engines)):
                engine, check = engines[(turn + place) % len(engines)]
                yield figure, jobs.REGROUPED, engine, partial(measure, check=check)
    exactly_across_workers = partial(WHOLE_BACKLOG, check=across_workers(counted_exactly))
    yield "memory", jobs.SLOW_WRITER, jobs.WITHIN_BUDGET, exactly_across_workers


def main() -> int:
    options = parse_options()
    return measure_all(options, lambda _results: tasks(options), report.tables)


if __name__ == "__main__":
    sys.exit(main())
