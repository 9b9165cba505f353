"""Runs the seeds from FIRST up to END, or FIRST alone: python -m tests.unit.engine.simulation.ordered FIRST [END]"""

import sys

from tests.unit.engine.simulation.ordered.program import draw
from tests.unit.engine.simulation.ordered.schedule import run


def main(first, end=None):
    seeds, failed = range(first, first + 1 if end is None else end), 0
    for seed in seeds:
        try:
            run(draw(seed))
        except Exception as error:
            if end is None:
                raise
            failed += 1
            print(f"Seed {seed}, {draw(seed).stages}: {type(error).__name__}: {str(error)[:200]}", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} schedules passed.")
    return 1 if failed else 0


sys.exit(main(*map(int, sys.argv[1:])))
