"""An explanation for the eye: the record, each task's steps in the order that they ran, and what it comes to."""

from collections.abc import Iterator

from msgspec import UNSET
from rich.text import Text

from tailrace.cli.explaining.explanation import Explanation, trace
from tailrace.cli.output.escaping import printable_lines
from tailrace.cli.output.record_view import record_lines
from tailrace.cli.output.terminal import printable
from tailrace.cli.records.halves import as_json_text
from tailrace.sandbox import Event, Hop
from tailrace.times import instant_text

_LONGEST_VALUE = 400
_VERDICTS = {
    "not_called": "not called",
    "no_result": "gave nothing",
    "held": "held, until time moves on",
    "null_key": "dropped, as it has no key",
    "null_value": "dropped, as it has no value",
}


def as_lines(explanation: Explanation) -> Iterator[Text]:
    record, hops = explanation.record, explanation.outcome.hops
    yield Text("{topic}/{partition}@{offset}".format(**record), "bold")
    yield from map(Text, record_lines(record))
    width = max((len(event.step or "") for hop in hops for event in hop.events), default=0)
    for hop in (hop for hop in hops if hop.events):
        yield Text()
        yield Text.assemble((f"Task {hop.task}", "bold"), (_state_of(explanation, hop), "dim"))
        given = None
        for event in hop.events:
            is_unchanged = event.kind == "gave" and given == (event.key, event.value)
            given = (event.key, event.value) if event.kind == "gave" else given
            what = Text("passed it on", "dim") if is_unchanged else _what(event, explanation.event_time)
            yield Text.assemble(
                f"  {printable(event.step or ''):<{width}}  ", what, (" (released by time)" * event.by_time, "dim")
            )
    yield Text()
    for failure in explanation.outcome.failures:
        yield Text(printable_lines(trace(failure)))
    yield Text(printable(explanation.conclusion()), "bold")
    for remark in explanation.remarks():
        yield Text(printable(remark), "yellow")


def _state_of(explanation: Explanation, hop: Hop) -> str:
    recency = explanation.recency(hop)
    if not recency.stores:
        return ""
    offsets = [f"{topic}/{hop.task.partition}@{each.offset}" for topic, each in recency.committed.items()]
    time = f", whose latest record is of {instant_text(recency.time)}" if recency.time >= 0 else ""
    return f", on its state from before {' and '.join(offsets)}{time}" if offsets else ", which has yet to commit"


def _what(event: Event, record_time: int) -> Text:
    if event.key is UNSET:
        detail = "" if event.detail is None else f": {printable(event.detail)}"
        style = "red" if event.kind == "failed" else "yellow"
        return Text(_VERDICTS.get(event.kind, event.kind.replace("_", " ")) + detail, style)
    key, value = _short(event.key), _short(event.value)
    match event.kind:
        case "gave":
            return Text(f"gave {key}: {value}")
        case "sent":
            return Text(f"sent {key}: {value} to {event.place}", "green")
        case "read" if event.value is None:
            return Text(f"found no row {key} in {event.place}")
        case "read":
            is_newer = event.timestamp is not None and event.timestamp > record_time
            newer = f" (of {instant_text(event.timestamp or 0)}, later than the record)" if is_newer else ""
            return Text.assemble(f"read {key}: {value} in {event.place}", (newer, "yellow"))
        case _:
            return Text(
                f"deleted {key} in {event.place}" if event.value is None else f"wrote {key}: {value} in {event.place}"
            )


def _short(plain: object) -> str:
    text = as_json_text(plain)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters)"
