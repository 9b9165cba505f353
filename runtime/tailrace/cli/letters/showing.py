"""Dead letters for the eye, and as JSON."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from tailrace.cli.options import SerdeName
from tailrace.cli.output.terminal import out, plural, print_json, printable, table
from tailrace.cli.records.halves import Half
from tailrace.cli.records.text import as_text
from tailrace.cli.records.topic_serdes import topic_text
from tailrace.coordination.replays import STATES, Standing
from tailrace.letters import Letter
from tailrace.topology import Blueprint

_LONGEST_CELL = 200
_WOULD = {
    "replayed": "would pass",
    "late": "would be late",
    "superseded": "would be superseded",
    "failed again": "would fail again",
}


def failed_at(letter: Letter) -> int:
    """A letter that does not say has only its record's time."""
    return letter.timestamp[1] if letter.failed_at is None else letter.failed_at


class LetterText:
    """Decodes a record's letter with the serdes of the topic that it was read from, and a result's as JSON."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._halves: dict[str | None, tuple[Half, Half]] = {}

    def key(self, letter: Letter) -> str:
        return as_text(self._halves_of(letter)[0].show(letter.key)[0])

    def document(self, standing: Standing) -> dict[str, Any]:
        letter = standing.letter
        keys, values = self._halves_of(letter)
        return {
            "letter": str(letter.id),
            "state": standing.state,
            "why": standing.why or None,
            "kind": letter.kind,
            "topic": letter.topic,
            "partition": letter.partition,
            "offset": letter.offset,
            "key": keys.show(letter.key)[0],
            "value": values.show(letter.value)[0],
            "timestamp": letter.timestamp[1],
            "failed_at": letter.failed_at,
            "message": letter.message,
        }

    def _halves_of(self, letter: Letter) -> tuple[Half, Half]:
        topic = letter.topic if letter.kind == "record" else None
        if topic not in self._halves:
            if topic is None:
                text = topic_text(None, "", "reader", SerdeName.JSON, SerdeName.JSON)
            else:
                text = topic_text(self._blueprint, topic, "reader")
            self._halves[topic] = Half(text.key, is_key=True), Half(text.value, is_key=False)
        return self._halves[topic]


def print_listing(standings: Sequence[Standing], text: LetterText, *, show: int, as_json: bool) -> None:
    by_cause: dict[tuple[object, ...], list[Standing]] = {}
    for each in standings:
        letter = each.letter
        by_cause.setdefault((letter.step, letter.exception, letter.file, letter.line), []).append(each)
    groups = [_group(members, text, show) for members in sorted(by_cause.values(), key=len, reverse=True)]
    if as_json:
        print_json({"count": len(standings), "states": _tally(standings), "groups": groups})
        return
    for group in groups:
        place = "" if group["file"] is None else f" at {group['file']}:{group['line']}"
        step = "" if group["step"] is None else f" in step {group['step']}"
        out.print(Text(printable(f"{group['exception']}{place}{step}"), "bold"))
        times = f"from {_as_time(group['first_at'])} to {_as_time(group['last_at'])}"
        out.print(f"{plural(group['count'], 'letter')}, {times}: {_in_words(group['states'])}")
        if group["letters"]:
            _print_letters(group["letters"])
        out.print()
    out.print(f"{plural(len(standings), 'dead letter')}{': ' if standings else ''}{_in_words(_tally(standings))}.")


def print_outcomes(standings: Sequence[Standing], text: LetterText, *, dry_run: bool, as_json: bool) -> None:
    """It lists every letter that did not have its whole effect."""
    listed, states = [text.document(each) for each in standings if each.state != "replayed"], _tally(standings)
    if as_json:
        print_json({"dry_run": dry_run, "count": len(standings), "states": states, "letters": listed})
    elif not standings:
        out.print("No letter is waiting to be replayed.")
    else:
        if listed:
            _print_letters(listed)
        worded = {_WOULD.get(state, state) if dry_run else state: count for state, count in states.items()}
        ending = " Nothing was changed." if dry_run else ""
        out.print(f"Of {plural(len(standings), 'letter')}: {_in_words(worded)}.{ending}")
        if "held back" in states:
            out.print("If you know that those held back are safe, add --force.")


def _group(members: Sequence[Standing], text: LetterText, show: int) -> dict[str, Any]:
    letter, times = members[0].letter, [failed_at(each.letter) for each in members]
    return {
        "step": letter.step,
        "exception": letter.exception,
        "file": letter.file,
        "line": letter.line,
        "count": len(members),
        "first_at": min(times),
        "last_at": max(times),
        "states": _tally(members),
        "letters": [text.document(each) for each in members[:show]],
    }


def _print_letters(documents: Sequence[dict[str, Any]]) -> None:
    rows = [
        (
            f"{each['topic']}/{each['partition']}@{each['offset']}" if each["kind"] == "record" else each["kind"],
            _cut(as_text(each["key"])),
            _cut(as_text(each["value"])),
            each["state"],
            _cut(each["why"] or each["message"]),
        )
        for each in documents
    ]
    out.print(table(("Record", "Key", "Value", "State", "Why"), rows))


def _tally(standings: Sequence[Standing]) -> dict[str, int]:
    counts = Counter(each.state for each in standings)
    return {state: counts[state] for state in STATES if state in counts}


def _in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"


def _as_time(milliseconds: int) -> str:
    try:
        return datetime.fromtimestamp(milliseconds // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError):  # a record can have any timestamp
        return str(milliseconds)
