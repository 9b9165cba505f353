"""What goes into a topology, and what comes out. Neither side's library is needed to say so."""

import os
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

SEEDS = int(os.environ.get("CONFORMANCE_SEEDS", "1"))  # for each case; every case has seeds of its own
LENGTH = 200

Headers = tuple[tuple[str, bytes | None], ...]


class Send(NamedTuple):
    topic: str
    key: str | None
    value: str | None
    timestamp: int
    headers: Headers = ()

    def __str__(self):
        return f"{self.topic}: {self.key!r} = {self.value!r} @ {self.timestamp}"


class Wait(NamedTuple):
    milliseconds: int

    def __str__(self):
        return f"the wall clock moves {self.milliseconds} ms"


Script = list[Send | Wait]


class Sent(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int | None  # Java leaves some changelogs' timestamps to the producer
    headers: Headers

    def __str__(self):
        return f"{self.key!r} = {self.value!r} @ {self.timestamp} {list(self.headers) or ''}".rstrip()


class Transcript(NamedTuple):
    steps: list[dict[str, list[Sent]]]  # for each step of the script, what it wrote to each topic
    internal_topics: dict[str, dict[str, str]]


def written(text: str) -> Script:
    """A script from `key@time` words. `topic:` in front and `=value` before the `@` are optional; `-` is null."""
    script: Script = []
    for number, word in enumerate(text.split()):
        topic, _, rest = word.rpartition(":")
        row, timestamp = rest.split("@")
        key, stated, value = row.partition("=")
        key, value = (None if part == "-" else part for part in (key, value if stated else f"v{number}"))
        script.append(Send(topic or "in", key, value, int(timestamp), (("n", b"%d" % number),)))
    return script


def traffic(
    topics: Sequence[str] = ("in",),
    *,
    keys: Sequence[str] = ("a", "ab", "b", ""),
    values: Sequence[str] | None = None,
    null_keys: float = 0.06,
    null_values: float = 0.12,
    lateness: int = 20,
    waits: bool = False,
) -> Callable[[str, int], Script]:
    """A maker of random scripts, from a seed and a length.

    Time moves in steps of a few milliseconds, so that with windows of 5 to 10 ms records keep landing on boundaries.
    There are ties, jumps, and records up to `lateness` behind the newest. Values are all different unless `values` are
    given. One key is a prefix of another and one is empty, to catch sloppy key layouts and tests of truthiness.
    """

    def make(seed: str, length: int) -> Script:
        chance = random.Random(seed)
        script: Script = []
        now = 1  # librdkafka cannot write a timestamp of 0
        for number in range(length):
            if waits and chance.random() < 0.3:
                script.append(Wait(chance.choice([1, 4, 5, 9, 10, 11, 35])))
                continue
            now += chance.choices([0, 1, 2, 3, 5, 6, 11, 40], [20, 25, 20, 12, 10, 6, 5, 2])[0]
            behind = chance.randint(0, lateness) if chance.random() < 0.3 else 0
            key = None if chance.random() < null_keys else chance.choice(keys)
            value = f"v{number}" if values is None else chance.choice(values)
            if chance.random() < null_values:
                value = None
            headers = chance.choice([(), (("n", b"%d" % number),), (("n", b"%d" % number), ("n", None), ("é", b""))])
            script.append(Send(chance.choice(topics), key, value, max(1, now - behind), headers))
        return script

    return make
