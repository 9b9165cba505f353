"""Measures Tailrace beside Kafka Streams, Quix Streams and a hand-fused loop. docs/performance.md has the method.

python -m benchmarks.throughput                                    everything
python -m benchmarks.throughput --figure throughput --job word_count --engine tailrace java --repeats 1
python -m benchmarks.throughput.report                             puts the saved results into docs/performance.md
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.throughput import backlog, live, report
from benchmarks.throughput.bench import Bench, RunFailed
from benchmarks.throughput.engines import ENGINES, JAVA, TAILRACE, TAILRACE_IN_512_MB, TWO_WORKERS, Engine
from benchmarks.throughput.jobs import CPU_BOUND, JOBS, MANY_KEYS, SLOW_CALLS, Job
from benchmarks.throughput.results import Measurement, Results
from benchmarks.usage import hardware
from tailrace.dev.broker import Broker

FIGURES = ["throughput", "latency", "idle", "workers", "async", "many_keys"]

Task = tuple[str, Job, Engine, Callable[[Bench, Job, Engine], dict[str, float]]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--figure", nargs="+", choices=FIGURES, default=FIGURES)
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS), help="for throughput and latency")
    parser.add_argument("--engine", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--repeats", type=int, default=3, help="of throughput; the other figures are measured once")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every input")
    parser.add_argument("--results", type=Path, default=report.RESULTS, help="new figures replace their old ones")
    parser.add_argument("--bootstrap-servers", help="a broker to use, instead of starting one")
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


def take(measurement: Measurement, measure: Callable[[], dict[str, float]]) -> Measurement:
    began = time.monotonic()
    print(f"{measurement.figure:10} {measurement.job:14} {measurement.engine:10}", end=" ", flush=True)
    try:
        measurement.values = {name: round(value, 2) for name, value in measure().items()}
    except RunFailed as failure:
        measurement.failure = str(failure).partition("\n")[0]
        print(f"FAILED: {failure}")
    else:
        figures = "  ".join(f"{name}={value:.7g}" for name, value in measurement.values.items() if name != "records")
        print(f"{figures}  ({time.monotonic() - began:.0f} s)", flush=True)
    gc.collect()
    return measurement


def main() -> int:
    options = parse_options()
    gc.disable()  # a collection here would be taken for the engine's delay
    run = datetime.now(UTC).isoformat(timespec="seconds")
    results = Results.load(options.results) if options.results.exists() else Results(hardware())
    if results.hardware != hardware():
        results = Results(hardware())
    with ExitStack() as stack:
        bootstrap = options.bootstrap_servers or stack.enter_context(Broker(jvm_options=["-Xms1g", "-Xmx1g"])).bootstrap
        bench = stack.enter_context(closing(Bench(bootstrap, options.scale)))
        for figure, job, engine, measure in tasks(options, results):
            if figure in options.figure:
                results.add(take(Measurement(figure, job.name, engine.name, run), partial(measure, bench, job, engine)))
                results.save(options.results)
    print(f"\n{report.tables(results)}")
    return int(any(each.failure is not None and each.run == run for each in results.measurements))


if __name__ == "__main__":
    sys.exit(main())
