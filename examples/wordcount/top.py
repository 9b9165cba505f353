"""Prints the most frequent words, given the records of the output topic as `tailrace consume --json` writes them."""

import json
import sys
from collections import Counter

sys.stdout.reconfigure(errors="backslashreplace")
counts = Counter({record["key"]: record["value"] for record in map(json.loads, sys.stdin.buffer)})
if counts:
    print(f"\n{counts.total():,} words, {len(counts):,} of them different. The most frequent:\n")
    most = max(counts.values())
    for word, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:15]:
        print(f"{count:>9,}  {word:<14} {'#' * (40 * count // most)}")
