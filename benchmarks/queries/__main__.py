"""Key lookups over HTTP at a steady rate: on an idle app, and on one that is processing at half its capacity.

python -m benchmarks.queries
"""

import argparse
import asyncio
import gc
import multiprocessing
import random
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import aiohttp

from benchmarks.queries.app import JOB, ROWS, address_of, feed, processed
from benchmarks.throughput import backlog
from benchmarks.throughput.bench import DATED_ON_ARRIVAL, Bench, Run
from benchmarks.throughput.engines import TAILRACE
from benchmarks.usage import hardware
from tailrace.dev.broker import Broker
from tailrace.server.client import Client
from tests.harness.waiting import wait_until


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.queries", description=__doc__.splitlines()[0])
    parser.add_argument("--rate", type=int, default=500, help="lookups a second")
    parser.add_argument("--seconds", type=float, default=15, help="how long to measure under load")
    parser.add_argument("--scale", type=float, default=0.7, help="of the input on which capacity is measured")
    parser.add_argument("--bootstrap-servers", help="a broker to use, instead of starting one")
    options = parser.parse_args()
    gc.disable()  # a collection here would be taken for the app's delay
    with ExitStack() as stack:
        bootstrap = options.bootstrap_servers or stack.enter_context(Broker(jvm_options=["-Xms1g", "-Xmx1g"])).bootstrap
        bench = stack.enter_context(closing(Bench(bootstrap, options.scale)))
        capacity = backlog.measure(bench, JOB, TAILRACE)["records_per_second"]
        print(f"{hardware()}\n{JOB.title}, one worker: its capacity is {capacity:,.0f} records/s\n")
        print("| App | Input, records/s | Lookups/s | p50, ms | p99, ms | Slowest, ms |\n|---|--:|--:|--:|--:|--:|")

        topics, rows = bench.empty_inputs(JOB, DATED_ON_ARRIVAL), list(JOB.dataset.rows(ROWS))
        bench.write(topics, rows)
        keys = sorted({row.key.decode() for row in rows})
        run = stack.enter_context(bench.running(JOB, TAILRACE, topics))
        wait_until(lambda: processed(bench, run) >= ROWS, timeout=backlog.PATIENCE)
        measure("idle", bench, run, keys, options.rate, options.seconds / 3)

        spawning = multiprocessing.get_context("spawn")
        done = spawning.Event()
        feeder = spawning.Process(target=feed, args=(bootstrap, topics, capacity / 2, done), daemon=True)
        feeder.start()
        stack.callback(feeder.join)
        stack.callback(done.set)
        wait_until(lambda: processed(bench, run) >= ROWS + capacity, timeout=backlog.PATIENCE)
        measure("at half capacity", bench, run, keys, options.rate, options.seconds)
        print(f"\nLag at the end: {Client(address_of(run)).status().lag} records")


def measure(title: str, bench: Bench, run: Run, keys: Sequence[str], rate: int, seconds: float) -> None:
    before, began = processed(bench, run), time.monotonic()
    delays = asyncio.run(look_up(address_of(run), random.Random(1).choices(keys, k=round(rate * seconds)), rate))
    elapsed = time.monotonic() - began
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    figures = [f"{(processed(bench, run) - before) / elapsed:,.0f}", f"{len(delays) / elapsed:,.0f}"]
    figures += [f"{1000 * delay:.1f}" for delay in (percentiles[49], percentiles[98], max(delays))]
    print(f"| {' | '.join([title, *figures])} |")


async def look_up(address: str, keys: Sequence[str], rate: int) -> list[float]:
    """Each delay counts from when its lookup was due, so that a stall hides nothing."""
    delays = []

    async def one(key: str, due: float) -> None:
        async with session.get(f"http://{address}/stores/totals/keys/{key}", raise_for_status=True) as response:
            row = await response.json()
        delays.append(time.monotonic() - due)
        assert row["key"] == key and row["value"]["orders"] > 0, row

    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as lookups:
        began = time.monotonic()
        for number, key in enumerate(keys):
            await asyncio.sleep(began + number / rate - time.monotonic())
            lookups.create_task(one(key, began + number / rate))
    return delays


if __name__ == "__main__":
    main()
