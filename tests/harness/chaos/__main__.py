"""The long chaos run, on a three-broker Kafka of its own: python -m tests.harness.chaos --faults 200"""

import argparse
import contextlib
import io
import itertools
import math
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.harness.chaos.faults import Chaos
from tests.harness.chaos.network import RelayedCluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=math.inf, help="inject no more faults after this long")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--guarantee", choices=("exactly_once", "at_least_once"), default="exactly_once")
    options = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="tailrace-chaos-"))
    report = partial(print, file=sys.stdout, flush=True)
    report(f"The pods' logs are in {directory}, which is kept if the run fails.")
    began = time.monotonic()
    with (
        contextlib.redirect_stdout(io.StringIO()),  # an App prints its logs as it ends
        RelayedCluster() as cluster,
        Chaos(cluster, directory, options.seed, {"processing.guarantee": options.guarantee}) as chaos,
    ):
        deadline = began + 60 * options.minutes
        faults = itertools.takewhile(lambda _: time.monotonic() < deadline, chaos.schedule(options.faults))
        audit = chaos.run(faults, report)
    for fault, count in chaos.injected.most_common():
        report(f"{count:4} {fault}")
    report(f"{audit}\nSlowest recovery {chaos.slowest_recovery:.1f} s; {(time.monotonic() - began) / 60:.0f} minutes.")
    if audit.exact:
        shutil.rmtree(directory)
    return 0 if audit.exact else 1


if __name__ == "__main__":
    sys.exit(main())
