"""Runs the loads that press hardest on a pod's memory, and fails if one passes its budget or gives a wrong result.

python -m benchmarks.limits                               every load, at its size and at ten times that
python -m benchmarks.limits --load windows --size 1
python -m benchmarks.limits.report                        puts the saved results into docs/performance.md
"""

import argparse
import resource
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.limits import report
from benchmarks.limits.loads import LOADS, SIZES, Load, Size
from benchmarks.limits.trial import Trial
from benchmarks.throughput.bench import Bench
from benchmarks.throughput.engines import TAILRACE, Engine
from benchmarks.throughput.running import Task, add_options, measure_all


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--load", dest="figure", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--size", nargs="+", type=int, choices=SIZES, default=list(SIZES))
    add_options(parser, report.RESULTS)
    return parser.parse_args()


def measure(load: Load, bench: Bench, size: Size, _engine: Engine) -> dict[str, float]:
    count = round(load.count * size.factor * bench.scale)
    with Trial(bench, load.name, load.budget_mb) as trial:
        load.run(trial, count)
        return {"count": count, **trial.figures()}


def tasks(options: argparse.Namespace) -> Iterator[Task]:
    for factor in options.size:
        for load in LOADS.values():
            yield load.name, SIZES[factor], TAILRACE, partial(measure, load)


def main() -> int:
    options = parse_options()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))  # one load opens 3,000 connections
    return measure_all(options, lambda _results: tasks(options), report.tables)


if __name__ == "__main__":
    sys.exit(main())
