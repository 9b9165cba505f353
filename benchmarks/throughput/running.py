"""Takes measurements one after another on one broker, and saves each."""

import argparse
import gc
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.throughput.bench import Bench, RunFailed
from benchmarks.throughput.engines import Engine
from benchmarks.throughput.results import Measurement, Results
from benchmarks.usage import hardware
from tailrace.dev.broker import Broker

Task = tuple[str, Any, Engine, Callable[[Bench, Any, Engine], dict[str, float]]]
"""A figure's name, a `Job` or anything else with a `name`, an engine, and how to measure the figure on those."""


def add_options(parser: argparse.ArgumentParser, results: Path) -> None:
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every input")
    parser.add_argument("--results", type=Path, default=results, help="new figures replace their old ones")
    parser.add_argument("--bootstrap-servers", help="a broker to use, instead of starting one")


def measure_all(
    options: argparse.Namespace, tasks: Callable[[Results], Iterable[Task]], tables: Callable[[Results], str]
) -> int:
    """Those tasks whose figure `options.figure` has. Returns the exit status."""
    gc.disable()  # a collection here would be taken for the engine's delay
    run = datetime.now(UTC).isoformat(timespec="seconds")
    results = Results.load(options.results) if options.results.exists() else Results(hardware())
    if results.hardware != hardware():
        results = Results(hardware())
    with ExitStack() as stack:
        bootstrap = options.bootstrap_servers or stack.enter_context(Broker(jvm_options=["-Xms1g", "-Xmx1g"])).bootstrap
        bench = stack.enter_context(closing(Bench(bootstrap, options.scale)))
        for figure, job, engine, measure in tasks(results):
            if figure in options.figure:
                measurement = Measurement(figure, job.name, engine.name, run)
                results.add(_take(measurement, partial(measure, bench, job, engine)))
                results.save(options.results)
    print(f"\n{tables(results)}")
    return int(any(each.failure is not None and each.run == run for each in results.measurements))


def _take(measurement: Measurement, measure: Callable[[], dict[str, float]]) -> Measurement:
    began = time.monotonic()
    print(f"{measurement.figure:10} {measurement.job:15} {measurement.engine:11}", end=" ", flush=True)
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
