"""Works out what `program.py` must give, with no Tailrace, and compares all that it gave."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec

from benchmarks.soak.fleet import Fleet
from benchmarks.soak.records import BURST, KEYS, count_at, group_of, is_good, key_of, value_of
from benchmarks.throughput.bench import pairs_of

PATIENCE = 600
"""Seconds for the last results to come out, from when the pods last got further with their input."""

_OPEN_TAIL = 3000  # the last 30 s of event time, whose windows and timers may still be open
_WINDOW = 1000  # records
_DEDUPLICATED = 900  # records
_UPDATES = ("totals", "grouped")  # tables, which may leave out any update but a key's last


def wait_until_exact(fleet: Fleet, sent: int) -> tuple[int, list[str]]:
    """How many results were compared, and what is still wrong with them once the pods have had their time."""
    least_lag, deadline = sent, time.monotonic() + PATIENCE
    while True:
        if (lag := fleet.input_lag()) is not None and lag < least_lag:
            least_lag, deadline = lag, time.monotonic() + PATIENCE
        is_last_chance = time.monotonic() > deadline or bool(fleet.troubles())
        if lag == 0 or is_last_chance:
            compared, surplus, missing = _compare(fleet, sent)
            if surplus or not missing or is_last_chance:
                return compared, [*_told("wrong or repeated", surplus), *_told("missing", missing)]
        time.sleep(5)


def _compare(fleet: Fleet, sent: int) -> tuple[int, list[object], list[object]]:
    settled = sent - _OPEN_TAIL
    found: Counter[tuple[bytes, bytes]] = Counter()
    latest: dict[str, int] = {}
    surplus: list[object] = []
    updates = 0
    for key, value in (pair for batch in fleet.bench.read(fleet.output) for pair in pairs_of(batch)):
        name, (number, *rest) = key.decode(), msgspec.json.decode(value)
        if (step := name.partition(" ")[0]) in _UPDATES:
            updates += 1
            true = count_at(number) if step == "totals" else group_of(number).upper()
            if (
                (name, rest) != (f"{step} {key_of(number)}", [true])
                or not is_good(number)
                or number < latest.get(name, -1)
            ):
                surplus.append((key, value))
            latest[name] = number
        elif number < settled:
            found[key, value] += 1
    found.update(pair for batch in fleet.bench.read(fleet.dead_letters) for pair in pairs_of(batch))
    expected = Counter(
        (key.encode(), msgspec.json.encode(value)) for key, value in _results(sent) if value[0] < settled
    )
    expected.update((key_of(number).encode(), value_of(number)) for number in range(sent) if not is_good(number))
    tables = [f"{step} {key_of(number)}" for step in _UPDATES for number in range(KEYS)]
    stale = [f"the last updates of {name}" for name in tables if latest.get(name, -1) < settled]
    return found.total() + updates, [*surplus, *(found - expected).elements()], [*stale, *(expected - found).elements()]


def _results(sent: int) -> Iterator[tuple[str, list]]:
    """Those that come exactly once."""
    history: defaultdict[str, list[int]] = defaultdict(list)
    passed: dict[str, int] = {}
    windows: Counter[tuple[str, int]] = Counter()
    bursts: defaultdict[int, list[int]] = defaultdict(list)
    for number in filter(is_good, range(sent)):
        key, before = key_of(number), number - KEYS
        recent = history[key][-10:]
        last, adjacent = recent[-1] if recent else None, before if is_good(before) else None
        in_window = sum(each // _WINDOW == number // _WINDOW for each in recent)
        within_5_seconds = sum(each >= number - 500 for each in recent)
        yield f"stores {key}", [number, len(history[key]), in_window, last, within_5_seconds, last, adjacent, adjacent]
        history[key].append(number)
        if number % 10 == 0:
            yield "timer", [number]
        if adjacent is not None:
            yield f"pairs {key}", [adjacent, number]
        if key not in passed or number - passed[key] >= _DEDUPLICATED:
            passed[key] = number
            yield f"firsts {key}", [number, group_of(number).upper()]
        windows[group_of(number), number - number % _WINDOW] += 1
        bursts[number // BURST].append(number)
    yield from ((f"windows {group}", [start, count]) for (group, start), count in windows.items())
    yield from ((f"sessions {burst}", [numbers[0], len(numbers)]) for burst, numbers in bursts.items())


def _told(what: str, results: list[object]) -> list[str]:
    return [f"{len(results):,} results are {what}, such as {results[:3]}"] if results else []
