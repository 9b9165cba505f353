"""Runs the seeds from FIRST up to END, or FIRST alone: python -m tests.unit.engine.simulation FIRST [END]"""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter

from tests.unit.engine.simulation.draws import draw
from tests.unit.engine.simulation.reduction import run_case
from tests.unit.engine.simulation.schedule import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.unit.engine.simulation", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?")
    parser.add_argument("--keep-going", action="store_true", help="give one line for each failure, and reduce none")
    parser.add_argument("--counts", action="store_true", help="show how often each fault and operator was met")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + 1 if arguments.end is None else arguments.end)
    gc.freeze()
    gc.set_threshold(100_000, 20, 10)  # as a worker in production has it
    happened, failed, began = Counter(), 0, time.process_time()
    for seed in seeds:
        try:
            happened.update((run if arguments.keep_going else run_case)(draw(seed)).happened)
        except Exception as error:
            if not arguments.keep_going:
                traceback.print_exception(error)
                return 1
            failed += 1
            print(f"Seed {seed}: {type(error).__name__}: {str(error).partition(chr(10))[0][:200]}", flush=True)
    if arguments.counts:
        print(*(f"{count:8} {name}" for name, count in sorted(happened.items())), sep="\n")
    each_ms = 1000 * (time.process_time() - began) / max(len(seeds), 1)
    print(f"{len(seeds) - failed} of {len(seeds)} schedules passed, at {each_ms:.0f} ms of CPU each.")
    return 1 if failed else 0


sys.exit(main())
