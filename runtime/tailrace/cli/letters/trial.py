"""The dry run of a replay: this code's own tasks take the letters, in a sandbox."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stdout
from functools import partial

from tailrace.cli.output.terminal import counted, err, printable
from tailrace.cli.sandboxing import hosting_a_sandbox
from tailrace.coordination.formats import Replay, Share
from tailrace.coordination.letter_rules import input_of
from tailrace.coordination.replays import DeadLetters, Standing, note_outcome
from tailrace.engine.letter_feed import with_superseded_rows
from tailrace.engine.restore.lookups import Lookups
from tailrace.engine.task.replayer import Batch, Delivery
from tailrace.engine.task.stream_task import StreamTask
from tailrace.letters import Letter, LetterId
from tailrace.sandbox import MayCall, Outcome, Sandbox

_LATE = "late", "partly_late"


def try_letters(letters: DeadLetters, chosen: Sequence[Letter], may_call: MayCall) -> list[Standing]:
    """What would become of each. A letter meets the state that the ones before it have left."""
    if not chosen:
        return []
    standings, not_called = [], set()
    with (
        hosting_a_sandbox(),
        Sandbox(letters.blueprint, letters.kafka, may_call, progress=counted, clock=letters.ports.clock) as sandbox,
        redirect_stdout(sys.stderr),  # what the steps print is not this command's data
    ):
        for number, (delivery, share) in enumerate(_deliveries(letters, chosen), start=1):
            order = Replay(number, letters.topic, topic_id="", setting="", letters={}, shares=(share,))
            outcome = sandbox.run_in(*share.input, partial(_give, order, delivery))
            standings.append(_standing(delivery.letter, outcome, letters.topic))
            not_called.update(outcome.not_called)
    if not_called:
        err.print(
            f"These steps may have side effects, so they were not tried: {printable(', '.join(sorted(not_called)))}. "
            "A letter that would pass may still fail in them, or after them."
        )
    return standings


def _deliveries(letters: DeadLetters, chosen: Sequence[Letter]) -> Iterator[tuple[Delivery, Share]]:
    inputs_by_store = letters.rules(letters.plan()).inputs_by_store
    shares = {each.id: Share(*entry, each.id, each.id) for each in chosen if (entry := input_of(each, inputs_by_store))}
    deliveries = [Delivery(each, shares[each.id].topic) for each in chosen if each.id in shares]
    with closing(Lookups(letters.kafka, letters.kafka.admin(), letters.ports.background, lambda: None)) as lookups:
        deliveries = with_superseded_rows(lookups, letters.blueprint, deliveries)
    return ((each, shares[each.letter.id]) for each in deliveries)


def _give(order: Replay, delivery: Delivery, task: StreamTask) -> None:
    task.follow_replay(order)
    if task.replayer is not None and task.replayer.needs_letters:
        task.replayer.give(Batch([delivery], is_last=True))


def _standing(letter: Letter, outcome: Outcome, letters_topic: str) -> Standing:
    """The letter's own task writes what became of it. Behind a repartition, only the sandbox's trace tells."""
    written: dict[LetterId, tuple[str, str]] = {}
    for later in (Letter.of(message) for message in outcome.sent if message.topic() == letters_topic):
        if later is not None and later.origin.replay_of is not None:
            note_outcome(written, later)
    state, why = written.get(letter.id, ("replayed", ""))
    if state != "failed again" and outcome.failures:
        return Standing(letter, "failed again", str(outcome.failures[0]))
    late = (event.step for hop in outcome.hops for event in hop.events if event.kind in _LATE and not event.by_time)
    if state == "replayed" and (step := next(late, None)) is not None:
        return Standing(letter, "late", f"too late for step {step}")
    return Standing(letter, state, why)
