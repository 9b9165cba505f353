"""One record's run in a sandbox, with all that a reader must know in order not to be misled by it."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tailrace.cli.output.terminal import plural
from tailrace.cli.records.topic_serdes import topic_text
from tailrace.errors import TailraceError
from tailrace.failure import Failure
from tailrace.logs import redact
from tailrace.ports import Message
from tailrace.sandbox import Hop, Outcome, Recency, Sandbox
from tailrace.topology import Blueprint
from tailrace.topology.graph import PACKAGE

_PARKS = "The app parks its task at this record."
_RESPONSES = {
    "fail": _PARKS,
    "parks": _PARKS,
    "retries": "The app tries it again every second.",
    "skip": "The app leaves out what failed.",
    "dead_letter": "The app sends what failed to its dead letter topic.",
}


@dataclass(frozen=True)
class Explanation:
    blueprint: Blueprint
    sandbox: Sandbox
    message: Message
    outcome: Outcome

    @staticmethod
    def of(blueprint: Blueprint, sandbox: Sandbox, message: Message) -> "Explanation":
        topic = message.topic()
        if topic in blueprint.graph.global_topics.values():
            raise TailraceError(
                f"{topic} feeds a global table, whose records go through no step. See `tailrace state`."
            )
        if sandbox.task_of(topic, message.partition()) is None:
            read = sorted(name for names in sandbox.state.partitioning.inputs.values() for name in names)
            raise TailraceError(f"The topology does not read {topic}. It reads {', '.join(read)}.")
        return Explanation(blueprint, sandbox, message, sandbox.run(message))

    @property
    def record(self) -> dict[str, Any]:
        return topic_text(self.blueprint, self.message.topic(), "reader").show(self.message)

    @property
    def event_time(self) -> int:
        """As the source has dated the record."""
        events = self.outcome.hops[0].events
        dated = next((each.timestamp for each in events if each.kind == "gave" and not each.by_time), None)
        return self.message.timestamp()[1] if dated is None else dated

    @property
    def was_taken(self) -> bool:
        """Whether the app has already had the record, so that the state is newer than it."""
        return self.recency(self.outcome.hops[0]).has_taken(self.message)

    @property
    def outputs(self) -> list[Message]:
        return [each for each in self.outcome.sent if each.topic() not in self.blueprint.internal_topics]

    def recency(self, hop: Hop) -> Recency:
        return self.sandbox.state.recency[hop.task]

    def remarks(self) -> Iterator[str]:
        """Where this run may differ from the app's own."""
        outcome, state = self.outcome, self.sandbox.state
        if state.plan is None:
            name = self.blueprint.application_id
            yield f"{name} has not run on this Kafka, so it has no state. Check --application-id."
        elif state.watched:
            yield from self._age_of_state()
        if empty := sorted({name for each in state.recency.values() for name in each.empty_stores}):
            yield f"With no changelog to copy, these stores started empty: {', '.join(empty)}."
        if cut := sorted({name for each in state.recency.values() for name in each.cut_stores}):
            yield f"Their changelogs have lost records, so these stores may lack rows: {', '.join(cut)}."
        if (cause := self.recency(outcome.hops[0]).parked_by(self.message)) is not None and not outcome.failures:
            yield (
                f"The app is parked at this record by {cause or 'an error'}, but it does not fail here. Either this "
                "code differs, or the cause is outside it, as when Kafka refuses a result."
            )
        if outcome.not_called:
            yield f"Not called, as they may have side effects: {', '.join(outcome.not_called)}. --yes calls them."
        if outcome.results_left_out:
            yield f"It gave too many results to follow, and {outcome.results_left_out:,} were left out."
        if outcome.events_left_out:
            yield f"{plural(outcome.events_left_out, 'more line')} did not fit."

    def _age_of_state(self) -> Iterator[str]:
        committed = self.recency(self.outcome.hops[0]).committed.get(self.message.topic())
        ahead = 0 if committed is None else committed.offset - self.message.offset()
        if self.was_taken:
            since = f", and {plural(ahead - 1, 'offset')} after it" if ahead > 1 else ""
            yield (
                f"The state is newer than this record: the app has already taken it{since}. So this is what would "
                "happen if it came again now. A total may count it twice, a row may have changed, and a window may "
                "have closed since."
            )
        elif committed is None:
            yield "The app has taken nothing from this partition yet."
        elif ahead < 0:
            yield f"The state is older than this record: the app has yet to take {plural(-ahead, 'offset')} before it."

    def conclusion(self) -> str:
        if self.outcome.failures:
            on_error = self.outcome.halt or self.blueprint.topology.on_error
            response = "The app asks its on_error function what to do." if callable(on_error) else _RESPONSES[on_error]
            return f"It fails in step {self.outcome.failures[0].step}. {response}"
        topics = [each.topic() for each in self.outputs]
        sent = ", ".join(f"{plural(topics.count(topic), 'record')} to {topic}" for topic in dict.fromkeys(topics))
        return f"It sends {sent}." if sent else "It gives no output."

    def document(self) -> dict[str, Any]:
        return {
            "record": self.record,
            "verdict": self.outcome.verdict,
            "already_taken": self.was_taken,
            "copied_at": self.sandbox.now_ms,
            "hops": [self._hop_document(hop) for hop in self.outcome.hops],
            "outputs": [topic_text(self.sandbox.blueprint, m.topic(), "writer").show(m) for m in self.outputs],
            "failures": [
                {"step": each.step, "stage": each.stage, "file": each.file, "line": each.line, "traceback": trace(each)}
                for each in self.outcome.failures
            ],
            "not_called": self.outcome.not_called,
            "remarks": list(self.remarks()),
        }

    def _hop_document(self, hop: Hop) -> dict[str, Any]:
        recency = self.recency(hop)
        state = {
            "offsets": {topic: each.offset for topic, each in recency.committed.items()},
            "time": recency.time if recency.time >= 0 else None,
            "stores": recency.stores,
        }
        return {"task": str(hop.task), "topic": hop.topic, "state": state, "events": hop.events}


def trace(failure: Failure) -> str:
    """Its traceback, without the engine's frames."""
    report = traceback.TracebackException.from_exception(failure.error)
    each: traceback.TracebackException | None = report
    while each is not None:
        each.stack[:] = [frame for frame in each.stack if not frame.filename.startswith((PACKAGE, "<tailrace"))]
        each = each.__cause__ or each.__context__
    return redact("".join(report.format()))
