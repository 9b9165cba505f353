"""Runs two pods for an hour under faults, and fails unless results are exact and the pod that lives on stays flat.

python -m benchmarks.soak
python -m benchmarks.soak --minutes 5 --fault-seconds 30 --results /tmp/soak.json     a trial
python -m benchmarks.soak.report                      puts the saved results into docs/performance.md
"""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from itertools import cycle
from pathlib import Path

from benchmarks.soak import audit, report
from benchmarks.soak.faults import FAULTS
from benchmarks.soak.flatness import Sampler
from benchmarks.soak.fleet import BUDGET_MB, Fleet
from benchmarks.soak.traffic import Feeder, Querier, repeating
from benchmarks.throughput.bench import Bench
from benchmarks.usage import hardware
from tailrace.dev.broker import Broker
from tests.harness.kafka import TEST_BROKER_PROPERTIES


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--fault-seconds", type=float, default=60, help="from one fault to the next")
    parser.add_argument("--rate", type=float, default=100, help="input records a second")
    parser.add_argument("--results", type=Path, default=report.RESULTS)
    return parser.parse_args()


def soak(fleet: Fleet, options: argparse.Namespace) -> report.Outcome:
    feeder, querier, sampler = Feeder(fleet, options.rate), Querier(fleet), Sampler(fleet)
    began, faults = time.monotonic(), 0
    end = began + 60 * options.minutes
    with repeating(feeder.send, 0.2), repeating(querier.ask, 0.25), repeating(sampler.sample, 2):
        for faults, fault in enumerate(cycle(FAULTS)):
            due = began + (faults + 1) * options.fault_seconds
            time.sleep(max(min(due, end) - time.monotonic(), 0))
            if due >= end or time.monotonic() >= end or fleet.troubles():
                break
            print(f"{(time.monotonic() - began) / 60:5.1f} min  {sampler}  {fault.__name__}", flush=True)
            fault(fleet)
    sent = feeder.finish()
    troubles = fleet.troubles()
    compared, wrong = (0, []) if troubles else audit.wait_until_exact(fleet, sent)
    return report.Outcome(
        hardware=hardware(),
        minutes=options.minutes,
        records=sent,
        faults=faults,
        results=compared,
        queries=querier.answered,
        budget_mb=BUDGET_MB,
        trends=sampler.trends(),
        failures=[*troubles, *wrong, *querier.failures(), *sampler.failures()],
    )


def main() -> int:
    options = parse_options()
    with (
        Broker(properties=TEST_BROKER_PROPERTIES) as broker,
        closing(Bench(broker.bootstrap, 1)) as bench,
        tempfile.TemporaryDirectory(prefix="tailrace-soak-") as directory,
        Fleet(bench, Path(directory)) as fleet,
    ):
        outcome = soak(fleet, options)
        if outcome.failures:
            print(*(f"----- {pod.name}\n{pod.log[-6000:]}" for pod in fleet.pods), sep="\n")
    outcome.save(options.results)
    print(f"\n{report.tables(outcome)}")
    return int(bool(outcome.failures))


if __name__ == "__main__":
    sys.exit(main())
