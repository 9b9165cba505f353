import re
import sys
from collections.abc import Iterable
from itertools import islice
from typing import Annotated

import typer

from tailrace.cli.apps import App, connect
from tailrace.cli.options import POSITION_HELP, AppOption, AsJson, Connection, KeySerde, ValueSerde, parse_position
from tailrace.cli.output.terminal import counted, err, plural, printable
from tailrace.cli.records.text import as_line, dead_letter_cause
from tailrace.cli.records.topic_serdes import topic_text
from tailrace.kafka.records import read
from tailrace.ports import Message

_NO_END = 2**63


def consume(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="The topic to read.")],
    app: AppOption = None,
    start: Annotated[str, typer.Option("--from", metavar="WHEN", help=POSITION_HELP)] = "earliest",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep waiting for more.")] = False,
    table: Annotated[bool, typer.Option("--table", help="Only each key's last value, in key order.")] = False,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after this many.")] = None,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help="Only this key, as it is printed.")] = None,
    partition: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this partition.")] = None,
    offset: Annotated[
        str | None, typer.Option(metavar="N[-[M]]", help="Only this offset, those from N on, or N to M.")
    ] = None,
    where: Annotated[bool, typer.Option("--where", help="Start each line with TOPIC/PARTITION@OFFSET.")] = False,
    key_serde: KeySerde = None,
    value_serde: ValueSerde = None,
    as_json: AsJson = False,
    *,
    given: Connection,
) -> None:
    """Print a topic's committed records, decoded with the app's serdes. It joins no group and commits no offset.

    Example:

        tailrace consume word-count-output --table -b localhost:9092
        tailrace consume alerts --follow --json
        tailrace consume payments --key ada --where
    """
    if table and follow:
        raise typer.BadParameter("--table needs the end of the topic, and --follow never gets there.")
    position = parse_position(start, "--from")
    offsets = None if offset is None else _offsets(offset)
    if follow and offsets is not None and offsets.stop != _NO_END:
        raise typer.BadParameter("--follow has no end, so write the offset as N-.", param_hint="--offset")
    found = App.find_if_any(app)
    settings = connect(found, given.properties())
    text = topic_text(None if found is None else found.blueprint(settings), topic, "writer", key_serde, value_serde)
    messages: Iterable[Message] = read(
        settings, [topic], start=position, follow=follow, only=partition, offsets=offsets
    )
    if key is not None:
        messages = (message for message in messages if text.has_key(message, key))
    unreadable = 0
    for message in islice(_last_of_each_key(counted(messages, "Reading")) if table else messages, limit):
        if as_json:
            line, error = text.as_copy(message)
        else:
            record = text.show(message)
            line, error = as_line(record), record.get("error")
            if (cause := dead_letter_cause(message)) is not None:
                line += f"\t{cause}"
            if where:
                line = f"{topic}/{message.partition()}@{message.offset()}\t{line}"
        print(line)
        if follow:
            sys.stdout.flush()
        if error is not None:
            unreadable += 1
            if unreadable == 1:
                err.print(printable(f"{topic}/{message.partition()}@{message.offset()}: {error}"))
    if unreadable > 0:
        err.print(f"Shown as bytes: {plural(unreadable, 'record')}. Try --app, --key-serde or --value-serde.")
        raise typer.Exit(1)


def _offsets(text: str) -> range:
    found = re.fullmatch("([0-9]{1,18})(-([0-9]{1,18})?)?", text)
    if found is None or int(found[3] or found[1]) < int(found[1]):
        raise typer.BadParameter(f"{text!r} is not like 17, 17- or 17-20.", param_hint="--offset")
    return range(int(found[1]), _NO_END if found[2] == "-" else int(found[3] or found[1]) + 1)


def _last_of_each_key(messages: Iterable[Message]) -> list[Message]:
    last, keyless = {}, 0
    for message in messages:
        if (key := message.key()) is None:
            keyless += 1
        else:
            last[key] = message
    if keyless > 0:
        err.print(f"Left out of the table: {plural(keyless, 'record')} with no key.")
    return [last[key] for key in sorted(last) if last[key].value() is not None]
