"""Makes up an auction site's events from a seed. Run it to write them to `samples/`, for `tailrace dev`."""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

START = 1_767_225_600_000  # 2026-01-01
PLACES = [("Fresno", "CA"), ("Boise", "ID"), ("Salem", "OR"), ("Reno", "NV"), ("Ogden", "UT"), ("Yakima", "WA")]
NAMES = ["Ada", "Ben", "Cleo", "Dev", "Elif", "Femi", "Gus", "Hana"]
PEOPLE, AUCTIONS, BIDS = 1, 3, 46  # of every 50 events, as in the benchmark


class Event(NamedTuple):
    topic: str
    key: str | None
    value: dict[str, Any]
    arrival: int
    """When it reaches Kafka. Its timestamp is the `time` in its value."""


def events(seed: int, seconds: int, per_second: int, disorder_ms: int = 0) -> list[Event]:
    """In order of arrival. One in five is delayed on its way, by up to `disorder_ms`."""
    made, delays = _in_order(random.Random(seed), seconds * per_second, per_second), random.Random(seed + 1)
    delayed = (
        event._replace(arrival=event.arrival + delays.randint(0, disorder_ms)) if delays.random() < 0.2 else event
        for event in made
    )
    return sorted(delayed, key=lambda event: event.arrival)


def _in_order(chance: random.Random, count: int, per_second: int) -> Iterator[Event]:
    def recent(prefix: str, made: int, among: int) -> str:
        """The newest are the most active."""
        return f"{prefix}{max(0, made - 1 - int(among * chance.random() ** 2))}"

    people = auctions = 0
    for number in range(count):
        time, place = START + number * 1000 // per_second, number % (PEOPLE + AUCTIONS + BIDS)
        if place < PEOPLE:
            key, (city, state), people = f"p{people}", chance.choice(PLACES), people + 1
            topic, value = "people", {"id": key, "name": chance.choice(NAMES), "city": city, "state": state}
        elif place < PEOPLE + AUCTIONS:
            key, expires, auctions = f"a{auctions}", time + chance.randint(2_000, 60_000), auctions + 1
            seller, category = recent("p", people, 10), chance.randint(10, 14)
            topic, value = "auctions", {"id": key, "seller": seller, "category": category, "expires": expires}
        else:
            key, price = None, 100 * chance.randint(1, 200)  # so few prices that the highest is sometimes shared
            auction, bidder = recent("a", auctions, 30), recent("p", people, 60)
            topic, value = "bids", {"auction": auction, "bidder": bidder, "price": price}
        yield Event(topic, key, value | {"time": time}, time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--seed", 1), ("--seconds", 120), ("--per-second", 20), ("--disorder-ms", 0)):
        parser.add_argument(name, type=int, default=default, help=f"default: {default}")
    made, samples = events(**vars(parser.parse_args())), Path(__file__).with_name("samples")
    samples.mkdir(exist_ok=True)
    for topic in ("people", "auctions", "bids"):
        records = ({"key": e.key, "value": e.value, "timestamp": e.value["time"]} for e in made if e.topic == topic)
        (samples / f"{topic}.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))


if __name__ == "__main__":
    main()
