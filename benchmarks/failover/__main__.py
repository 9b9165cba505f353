"""Measures pauses from outside, beside Java's Kafka Streams. docs/coordination.md has the method.

python -m benchmarks.failover --save                             everything, and record it
python -m benchmarks.failover --engine tailrace --event kill --repeats 5
"""

import argparse
import gc
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.failover.events import EVENTS, ONLY_OURS, Figures, Setting
from benchmarks.failover.fleet import ENGINES
from benchmarks.failover.results import Results
from benchmarks.usage import hardware
from tailrace.dev.broker import Broker


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--event", nargs="+", choices=EVENTS, default=list(EVENTS))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--patience", type=float, default=15, help="how many seconds of a pause to wait out")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of keys")
    parser.add_argument("--save", action="store_true", help="replace these events' saved results, and the docs' table")
    parser.add_argument("--directory", type=Path, help="where to keep logs and state, instead of deleting them")
    parser.add_argument("--bootstrap-servers", help="a broker to use, instead of starting one")
    options = parser.parse_args()
    if options.save and options.scale != 1:
        parser.error("the docs' table is for --scale 1, so leave out --scale or --save")
    return options


def measure(event: str, setting: Setting, figures: Figures) -> bool:
    """Add to `figures` as far as the event gets, and say whether that was to its end."""
    began, failure = time.monotonic(), None
    print(f"{event:16} {setting.engine.name:11}", end=" ", flush=True)
    try:
        for name, value in EVENTS[event](setting):
            figures[name] = round(value, 3)
            print(f"{name}={value:.2f}", end=" ", flush=True)
    except Exception as error:  # the other events are still worth having
        failure = error
    print(f"({time.monotonic() - began:.0f} s)", "" if failure is None else f"FAILED: {failure!r}", flush=True)
    return failure is None


def main() -> int:
    options = parse_options()
    gc.disable()  # a collection here would be taken for the engine's pause
    results, finished = Results(hardware()), True
    with ExitStack() as stack:
        directory = options.directory or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-")))
        directory.mkdir(parents=True, exist_ok=True)
        bootstrap = options.bootstrap_servers or stack.enter_context(Broker()).bootstrap
        runs = [(event, name) for _ in range(options.repeats) for event in options.event for name in options.engine]
        for event, name in runs:
            if event in ONLY_OURS and ENGINES[name].java:
                continue
            figures: Figures = {}
            results.runs.setdefault(f"{name}/{event}", []).append(figures)
            setting = Setting(ENGINES[name], bootstrap, directory.absolute(), options.scale, options.patience)
            finished &= measure(event, setting, figures)
            if options.save:
                results.over_saved().save()
            gc.collect()
    print(f"\n{results.table()}")
    return int(not finished)


if __name__ == "__main__":
    sys.exit(main())
