"""What metrics and status cost a worker that is working flat out, and is scraped every second.

python -m benchmarks.queries.metrics_cost

They are switched on and off in turns within one process, since two runs differ by more than they cost. Off, the step
sampler is stopped, no status is gathered and the supervisor is frozen. The per-batch counters run either way.
"""

import argparse
import re
import signal
import statistics
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

import psutil

from benchmarks.queries.app import JOB, address_of, processed
from benchmarks.throughput.backlog import PATIENCE
from benchmarks.throughput.bench import Bench, Run
from benchmarks.throughput.engines import TAILRACE
from benchmarks.usage import hardware
from tailrace.dev.broker import Broker
from tests.harness.waiting import wait_until

TURN_SECONDS = 1.0
WATCHED = TAILRACE._replace(
    command=lambda launch: [re.sub(r".*:aggregate$", "benchmarks.queries.watched", w) for w in TAILRACE.command(launch)]
)
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Pair(NamedTuple):
    on: float  # records a second
    off: float
    in_worker: float  # CPU seconds spent on being seen, for each second on
    in_supervisor: float


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.queries.metrics_cost", description=__doc__)
    parser.add_argument("--pairs", type=int, default=10, help="how many turns on, and off")
    parser.add_argument("--scale", type=float, default=1, help="of the input, which is read as often as needed")
    parser.add_argument("--bootstrap-servers", help="a broker to use, instead of starting one")
    options = parser.parse_args()
    pairs: list[Pair] = []
    with ExitStack() as stack:
        bootstrap = options.bootstrap_servers or stack.enter_context(Broker(jvm_options=["-Xms1g", "-Xmx1g"])).bootstrap
        bench = stack.enter_context(closing(Bench(bootstrap, options.scale)))
        backlog = bench.backlog(JOB, WATCHED)
        while len(pairs) < options.pairs:
            with bench.running(JOB, WATCHED, backlog.topics) as run:
                found = list(alternate(bench, run, backlog.records, len(pairs)))
            if not found:
                parser.error("the input is too small to time: use a larger --scale")
            pairs += found
    on, off, in_worker, in_supervisor = map(statistics.mean, zip(*pairs, strict=True))
    error = 2 * statistics.stdev(pair.on - pair.off for pair in pairs) / len(pairs) ** 0.5 / off
    print(f"{hardware()}\n{JOB.title}, one worker, {len(pairs)} pairs of turns\n")
    print(f"On {on:,.0f} and off {off:,.0f} records/s: they cost {1 - on / off:.1%} ± {error:.1%} (2 standard errors)")
    print(f"CPU spent on them: {in_worker:.2%} of a core in the worker, and {in_supervisor:.2%} in the supervisor")


def alternate(bench: Bench, run: Run, records: int, done: int) -> Iterator[Pair]:
    wait_until(lambda: processed(bench, run) > records / 10, timeout=PATIENCE)
    supervisor = psutil.Process(run.process.pid)
    (worker,) = supervisor.children()

    def spent() -> tuple[float, float]:
        text = HTTP.open(f"http://{address_of(run)}/metrics").read().decode()
        return float(re.search(r"^watching_seconds\S+ (\S+)", text, re.MULTILINE)[1]), sum(supervisor.cpu_times()[:2])

    def turn(on: bool) -> float:
        worker.send_signal(signal.SIGUSR1 if on else signal.SIGUSR2)
        (supervisor.resume if on else supervisor.suspend)()
        before, began = next_commit(bench, run, records)
        if on:
            readings.append(spent())
        time.sleep(max(0.0, began + TURN_SECONDS - time.monotonic()))
        after, ended = next_commit(bench, run, records)
        return (after - before) / (ended - began)

    readings = [spent()]
    turn(True)
    while True:
        done += 1
        rates = {on: turn(on) for on in ((True, False) if done % 2 else (False, True))}  # so that a drift cancels
        if processed(bench, run) >= records:
            return
        yield Pair(rates[True], rates[False], *((b - a) / TURN_SECONDS for a, b in zip(*readings[-2:], strict=True)))


def next_commit(bench: Bench, run: Run, records: int) -> tuple[int, float]:
    """A turn starts and ends just after a commit, or its rate would be off by up to a commit's worth."""
    before, deadline = processed(bench, run), time.monotonic() + 30
    while (now := processed(bench, run)) == before < records:
        if time.monotonic() > deadline:
            raise run.fail("no commit in 30 s")
        time.sleep(0.003)
    return now, time.monotonic()


if __name__ == "__main__":
    main()
