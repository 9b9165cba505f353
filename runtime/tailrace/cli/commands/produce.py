import os
from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.apps import App, connect
from tailrace.cli.options import AppOption, Connection, Encoding, KeySerde, ValueSerde
from tailrace.cli.output.terminal import err, plural
from tailrace.cli.records.files import STANDARD_INPUT, Reading, send_files
from tailrace.cli.records.text import LineFormat
from tailrace.cli.records.topic_serdes import topic_text


def produce(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="The topic to write to.")],
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE", help="Default: standard input.")] = None,
    app: AppOption = None,
    form: Annotated[
        LineFormat | None,
        typer.Option(
            "--format",
            help="Each line is a value, or a whole record as `consume --json` prints it. "
            "Default: records for a .jsonl file, else values.",
        ),
    ] = None,
    key_separator: Annotated[
        str | None, typer.Option(metavar="TEXT", help=r"Each line is a key, this, and a value. `\t` is a tab.")
    ] = None,
    key_field: Annotated[str | None, typer.Option(metavar="NAME", help="The key is this field of the value.")] = None,
    key_serde: KeySerde = None,
    value_serde: ValueSerde = None,
    encoding: Encoding = None,
    partition: Annotated[int | None, typer.Option(min=0, metavar="N", help="Default: by key, as Java does.")] = None,
    *,
    given: Connection,
) -> None:
    """Write one record for each line of text, with the app's serdes and Java's partitioner.

    Example:

        tailrace produce text-input book.txt -b localhost:9092
        tailrace produce orders orders.json --key-field customer
    """
    if [form is LineFormat.RECORDS, key_separator is not None, key_field is not None].count(True) > 1:
        raise typer.BadParameter("Keys can come from only one of --format records, --key-separator and --key-field.")
    if key_separator == "":
        raise typer.BadParameter("It cannot be empty.", param_hint="--key-separator")
    found = App.find_if_any(app)
    settings = connect(found, given.properties())
    text = topic_text(None if found is None else found.blueprint(settings), topic, "reader", key_serde, value_serde)
    reading = Reading(text, form, encoding, "\t" if key_separator == r"\t" else key_separator, key_field)
    if not files and os.isatty(0):
        err.print("Type one record a line. Ctrl-D ends.", style="dim")
    sent = send_files(settings, topic, files or [STANDARD_INPUT], reading, partition)
    err.print(f"Sent {plural(sent, 'record')} to {topic} at {settings.bootstrap_servers}.")
