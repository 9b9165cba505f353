"""Measures pauses from outside, beside Java's Kafka Streams. docs/coordination.md has the method.

python -m benchmarks.failover                                    everything
python -m benchmarks.failover --engine tailrace --event kill --repeats 5
"""

import argparse
import gc
import json
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.failover.events import EVENTS, ONLY_OURS, Setting
from benchmarks.failover.fleet import ENGINES, RunFailed
from benchmarks.usage import hardware
from tailrace.dev.broker import Broker

ROWS = (
    ("nothing", "gap", "No fault: gap", ""),
    ("sigterm", "gap", "SIGTERM: gap", "under 0.5"),
    ("scale_out", "gap", "Scale-out: gap", "under 0.5"),
    ("rolling_restart", "gap", "Rolling restart: gap", "under 0.5"),
    ("kill", "gap", "`kill -9` of a pod: gap", "under 2"),
    ("kill_leader", "gap", "`kill -9` of the leader's pod: gap", "under 2"),
    ("freeze", "gap", "A frozen pod: gap", "under 11"),
    ("freeze_leader", "gap", "The leader's pod frozen: gap", "under 11"),
    ("large_state", "first_output", "Restart on 2 million keys: first output", "under 2"),
    ("scale_out", "until_it_works", "A new worker: until it carries its share", "under 5"),
    ("large_state", "restored_per_second", "Restore onto an empty disk: records a second", "Java's"),
)

Results = defaultdict[str, list[float]]
"""By `engine/event/figure`."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--event", nargs="+", choices=EVENTS, default=list(EVENTS))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of keys")
    parser.add_argument("--results", type=Path, help="a JSON file to add the figures to, and to print the table from")
    parser.add_argument("--directory", type=Path, help="where to keep logs and state, instead of deleting them")
    parser.add_argument("--bootstrap-servers", help="a broker to use, instead of starting one")
    return parser.parse_args()


def cell(results: Results, key: str) -> str:
    values, bounds = results.get(key, []), results.get(f"{key}_at_least", [])
    if bounds:
        return f"over {min(bounds):.0f}" if not values else f"{min(values):.2f} to over {max(bounds):.0f}"
    texts = [f"{value:,.0f}" if value > 1000 else f"{value:.2f}" for value in sorted(values)]
    return " to ".join(dict.fromkeys(texts[:1] + texts[-1:]))


def table(results: Results) -> str:
    lines = ["| Event (seconds) | Target | Tailrace | Java, defaults | Java, tuned |", "|---|---|---|---|---|"]
    for event, figure, title, target in ROWS:
        cells = [cell(results, f"{engine}/{event}/{figure}") for engine in ENGINES]
        if any(cells):
            lines.append(f"| {' | '.join((title, target, *cells))} |")
    return "\n".join(lines)


def main() -> int:
    options = parse_options()
    gc.disable()  # a collection here would be taken for the engine's pause
    saved = options.results is not None and options.results.exists()
    results: Results = defaultdict(list, json.loads(options.results.read_text()) if saved else {})
    failed = False
    with ExitStack() as stack:
        directory = options.directory or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-")))
        directory.mkdir(parents=True, exist_ok=True)
        bootstrap = options.bootstrap_servers or stack.enter_context(Broker()).bootstrap
        runs = [(event, name) for _ in range(options.repeats) for event in options.event for name in options.engine]
        for event, name in runs:
            if event in ONLY_OURS and ENGINES[name].java:
                continue
            began = time.monotonic()
            print(f"{event:16} {name:11}", end=" ", flush=True)
            try:
                figures = EVENTS[event](Setting(ENGINES[name], bootstrap, directory.absolute(), options.scale))
            except RunFailed as failure:
                print(f"FAILED: {failure}")
                failed = True
                continue
            for figure, value in figures.items():
                results[f"{name}/{event}/{figure}"].append(round(value, 3))
            print(*(f"{k}={v:.2f}" for k, v in figures.items()), f"({time.monotonic() - began:.0f} s)", flush=True)
            if options.results is not None:
                options.results.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
            gc.collect()
    print(f"\n{hardware()}\n\n{table(results)}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
