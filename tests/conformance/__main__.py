"""Compares cases with Java, and shows each difference on the shortest input that has it.

python -m tests.conformance session 'table_table-*'          cases by prefix or pattern; none means all
python -m tests.conformance sliding --seeds 50               look harder
python -m tests.conformance session-0-update --show 'a@1 a@6 b=-@12'     what each side writes, step by step
"""

import argparse
import sys
import traceback
from fnmatch import fnmatch

from tests.conformance import ours
from tests.conformance.cases import LIKE_JAVA
from tests.conformance.comparison import explain
from tests.conformance.reference import Java
from tests.conformance.scripts import LENGTH, SEEDS, written


def show(side, transcript, script):
    print(f"--- {side}: internal topics {sorted(transcript.internal_topics)}")
    for step, topics in zip(script, transcript.steps, strict=True):
        print(step)
        for topic in sorted(topics):
            for record in topics[topic]:
                print(f"    {topic}: {record}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--show", metavar="SCRIPT", help="words of the form [topic:]key[=value]@time; - is null")
    options = parser.parse_args()
    chosen = [case for name, case in LIKE_JAVA.items() if any(fnmatch(name, f"{wanted}*") for wanted in options.cases)]
    if not chosen:
        parser.error(f"no such case. There are: {' '.join(LIKE_JAVA)}")
    differing = 0
    with Java() as java:
        for case in chosen:
            if options.show is not None:
                script = written(options.show)
                show(f"{case.name}, Java", java.play(case, script), script)
                show(f"{case.name}, Tailrace", ours.play(case, script), script)
                continue
            scripts = case.scripts(range(options.seeds), LENGTH).values()
            try:
                report = next(filter(None, (explain(case, script, java, shortest=True) for script in scripts)), None)
            except Exception:
                report = f"{case.name} raises:\n{traceback.format_exc(limit=-3)}"
            if report is not None:
                differing += 1
                print(report, end="\n\n")
    if options.show is None:
        print(f"{len(chosen) - differing} of {len(chosen)} cases agree with Java")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
