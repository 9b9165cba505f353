"""From a dead letter to the record that it holds, for `explain`."""

from tailrace.coordination.letter_rules import is_own
from tailrace.errors import TailraceError
from tailrace.letters import Letter
from tailrace.ports import Message
from tailrace.testing.memory import log


def record_in_letter(message: Message, app: str) -> Message:
    """It is made of the letter's own bytes, since the topic that it came from may no longer have it."""
    letter = Letter.of(message)
    if letter is None or not is_own(letter, app):
        raise TailraceError(f"That record is no dead letter of {app}.")
    if letter.origin.outcome is not None:
        raise TailraceError(f"That record only says what became of the letter {letter.origin.replay_of}.")
    if letter.kind != "record" or letter.topic is None or letter.partition is None or letter.offset is None:
        raise TailraceError(
            f"That letter holds no input record: its kind is {letter.kind}. `tailrace dlq replay --dry-run` tries it."
        )
    parts = letter.key_as_read, letter.value, letter.timestamp[1], letter.headers_as_read
    return log.Message(letter.topic, letter.partition, *parts, letter.offset)
