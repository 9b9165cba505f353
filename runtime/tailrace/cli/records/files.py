"""Sending files of records to a topic."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tailrace.cli.output.terminal import counted, plural
from tailrace.cli.records.lines import InputError, read_lines
from tailrace.cli.records.text import LineFormat, Outgoing, TopicText
from tailrace.config import Config
from tailrace.errors import SerdeError, TailraceError
from tailrace.kafka.records import Writer

STANDARD_INPUT = Path("-")
_RECORD_SUFFIXES = (".jsonl", ".ndjson")
_RECORD_OVERHEAD = 100  # more than Kafka's framing adds to a key and a value


@dataclass(frozen=True)
class Reading:
    """How lines become records."""

    text: TopicText
    form: LineFormat | None = None
    encoding: str | None = None
    key_separator: str | None = None
    key_field: str | None = None

    def records(self, path: Path, largest: int) -> Iterator[Outgoing]:
        name = "standard input" if path == STANDARD_INPUT else str(path)
        keyed = self.key_separator is not None or self.key_field is not None
        by_suffix = LineFormat.RECORDS if path.suffix.lower() in _RECORD_SUFFIXES and not keyed else LineFormat.VALUES
        with os.fdopen(0, "rb", closefd=False) if path == STANDARD_INPUT else path.open("rb") as file:
            for number, line in read_lines(file, name, self.encoding):
                try:
                    record = self._parse(line, self.form or by_suffix)
                except SerdeError as error:
                    raise InputError(f"{name}, line {number}: {str(error).rstrip('.')}.") from None
                if (size := len(record.key or b"") + len(record.value or b"")) + _RECORD_OVERHEAD > largest:
                    raise InputError(
                        f"{name}, line {number}: its {size:,} bytes do not fit in a record of {largest:,}. Split it, "
                        "or raise message.max.bytes with --config, and max.message.bytes on the topic."
                    )
                yield record

    def _parse(self, line: str, form: LineFormat) -> Outgoing:
        if form is LineFormat.RECORDS:
            return self.text.parse_record(line)
        return self.text.parse_value(line, key_separator=self.key_separator, key_field=self.key_field)


def send_files(
    config: Config, topic: str, paths: Sequence[Path], reading: Reading, partition: int | None = None
) -> int:
    """Returns how many records were sent. Files are read through first, so that a bad line sends nothing."""
    largest = int(config.client("producer").get("message.max.bytes", 1_000_000))
    total = 0
    pipes = [path for path in paths if path == STANDARD_INPUT or (path.exists() and not path.is_file())]
    try:
        for path in paths:
            if path not in pipes:
                total += sum(1 for _ in counted(reading.records(path, largest), f"Checking {path.name}"))
    except InputError as error:
        raise InputError(f"{error} Nothing was sent.") from None
    records = (record for path in paths for record in reading.records(path, largest))
    sent = 0
    try:
        with Writer(config) as writer:
            for key, value, timestamp, headers in records if pipes else counted(records, f"Writing {topic}", total):
                writer.write(topic, key, value, timestamp=timestamp, headers=headers, partition=partition)
                sent += 1
    except InputError as error:
        outcome = f"The {plural(sent, 'record')} before it had been sent." if sent > 0 else "Nothing was sent."
        raise TailraceError(f"{error} {outcome}") from None
    return sent
