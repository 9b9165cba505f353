"""Measures Tailrace beside Kafka Streams, Quix Streams and a hand-fused loop. docs/performance.md has the method.

python -m benchmarks.throughput                                    everything
python -m benchmarks.throughput --figure throughput --job word_count --engine tailrace java --repeats 1
python -m benchmarks.throughput --figure throughput --engine tailrace release      beside the last release
python -m benchmarks.throughput.report                             puts the saved results into docs/performance.md
"""

import argparse
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.throughput import backlog, live, report
from benchmarks.throughput.bench import Bench, RunFailed
from benchmarks.throughput.engines import ENGINES, JAVA, RELEASE, TAILRACE, TAILRACE_IN_512_MB, TWO_WORKERS, Engine
from benchmarks.throughput.jobs import CPU_BOUND, JOBS, MANY_KEYS, SLOW_CALLS, Job
from benchmarks.throughput.results import Results
from benchmarks.throughput.running import Task, add_options, measure_all

FIGURES = ["throughput", "latency", "idle", "workers", "async", "many_keys"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--figure", nargs="+", choices=FIGURES, default=FIGURES)
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS), help="for throughput and latency")
    parser.add_argument(
        "--engine", nargs="+", choices=ENGINES, default=[name for name in ENGINES if name != RELEASE.name]
    )
    parser.add_argument("--repeats", type=int, default=3, help="of throughput; the other figures are measured once")
    add_options(parser, report.RESULTS)
    return parser.parse_args()


def tasks(options: argparse.Namespace, results: Results) -> Iterator[Task]:
    """Engines take turns, each repeat in another order, so that a drift in the machine's speed favours none."""

    def latency_at_half_load(bench: Bench, job: Job, engine: Engine) -> dict[str, float]:
        full = results.median("throughput", job.name, engine.name, "records_per_second")
        if full is None:
            raise RunFailed("half load is not known: measure this job's throughput first")
        return live.latency(bench, job, engine, full / 2)

    def every_pair(turn: int) -> Iterator[tuple[Job, Engine]]:
        for job in options.job:
            able = [ENGINES[name] for name in options.engine if job in ENGINES[name].jobs]
            yield from ((JOBS[job], able[(turn + place) % len(able)]) for place in range(len(able)))

    for turn in range(options.repeats):
        yield from (("throughput", job, engine, backlog.measure) for job, engine in every_pair(turn))
    yield from (("latency", job, engine, latency_at_half_load) for job, engine in every_pair(0))
    if TAILRACE.name in options.engine:
        yield "idle", JOBS["word_count"], TAILRACE, live.idle
        yield "workers", CPU_BOUND, TAILRACE, backlog.measure
        yield "workers", CPU_BOUND, TWO_WORKERS, backlog.measure
        yield "async", SLOW_CALLS, TAILRACE, backlog.measure
        yield "many_keys", MANY_KEYS, TAILRACE_IN_512_MB, backlog.measure
    if JAVA.name in options.engine:
        yield "idle", JOBS["word_count"], JAVA, live.idle
        yield "many_keys", MANY_KEYS, JAVA, backlog.measure


def main() -> int:
    options = parse_options()
    return measure_all(options, partial(tasks, options), report.tables)


if __name__ == "__main__":
    sys.exit(main())
