"""One record's place in Kafka, as the status names it and as commands take it."""

import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import typer

from tailrace.errors import TailraceError
from tailrace.ports import Kafka, Message

FORM = "TOPIC/PARTITION@OFFSET"

AppAndRecord = Annotated[
    list[str] | None,
    typer.Argument(
        metavar=f"[APP] [{FORM}]",
        help="A manifest or `MODULE[:ATTR]`, by default ./streamapp.yaml; and a record, by default the parked one.",
    ),
]


class RecordMissing(TailraceError):
    """Kafka has no committed record at that place."""


class Place(NamedTuple):
    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}@{self.offset}"

    @staticmethod
    def parse(text: str) -> "Place":
        if (found := re.fullmatch("([-._a-zA-Z0-9]+)/([0-9]{1,9})@([0-9]{1,18})", text)) is None:
            raise typer.BadParameter(f"{text!r} is not like lines/3@1042.", param_hint=FORM)
        return Place(found[1], int(found[2]), int(found[3]))


def app_and_place(arguments: Sequence[str] | None) -> tuple[str | None, Place | None]:
    """Either may be left out. A lone argument is a record if it ends in a number as none of APP's forms does."""
    match list(arguments or ()):
        case []:
            return None, None
        case [only] if re.search("[@:/][0-9]+$", only):
            return None, Place.parse(only)
        case [app]:
            return app, None
        case [app, record]:
            return app, Place.parse(record)
    raise typer.BadParameter("Name one record at a time.", param_hint=FORM)


def read_record(kafka: Kafka, place: Place) -> Message:
    admin, (topic, number, offset) = kafka.admin(), place
    if (found := admin.describe([topic]).get(topic)) is None:
        raise RecordMissing(f"Topic {topic} does not exist. Check its spelling.")
    if number >= found.partitions:
        raise RecordMissing(f"Topic {topic} has no partition {number}: its last is {found.partitions - 1}.")
    partition = topic, number
    if offset < (start := admin.start_offsets([partition])[partition]):
        raise RecordMissing(f"{place} has been deleted: the partition now starts at offset {start}.")
    if offset >= (end := admin.end_offsets([partition], stable=True)[partition]):
        raise RecordMissing(f"There is no {place} yet: the partition's committed records end before offset {end}.")
    for message in list(kafka.read_ranges({partition: (offset, offset + 1)})):
        return message
    raise RecordMissing(f"{place} holds no record: it is a transaction's marker, or was aborted or compacted away.")
