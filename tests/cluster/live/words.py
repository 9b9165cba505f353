"""The word count that the cluster tests deploy, and edit in order to upgrade it. Lines that start with ! are orders."""

import os
import time

from tailrace import StreamsBuilder, serdes

VERSION = 1
STORE = "counts"
CRASHES = False


def words(line):
    if CRASHES:
        os._exit(70)
    match line:
        case "!version":
            return [f"version{VERSION}"]
        case "!slow":
            time.sleep(0.02)
            return []
        case "!keyless":
            return [""]
        case "!poison":
            raise ValueError("this text may quote a record, so it stays in the log")
    return line.lower().rstrip(".").split()


builder = StreamsBuilder()

(
    builder.stream(os.environ["INPUT"], value=str)
    .flat_map_values(words)
    .group_by(lambda _key, word: word or None)
    .count(name=STORE)
    .to_stream()
    .to(os.environ["OUTPUT"], value=serdes.Long)
)
