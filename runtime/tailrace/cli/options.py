"""The arguments and options that several commands share, and the properties that they add up to."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from tailrace.config import parse_assignments, read_properties
from tailrace.times import instant_ms

APP_HELP = "A StreamApp manifest, or `MODULE[:ATTR]` in the working directory."
DEFAULT_MANIFEST = "streamapp.yaml"
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
_KAFKA = "Connection and properties"


class SerdeName(StrEnum):
    STRING = "string"
    JSON = "json"
    BYTES = "bytes"
    SHORT = "short"
    INTEGER = "integer"
    LONG = "long"
    FLOAT = "float"
    DOUBLE = "double"
    BOOLEAN = "boolean"
    UUID = "uuid"


AppArgument = Annotated[str, typer.Argument(metavar="APP", help=APP_HELP)]
AppOption = Annotated[
    str | None,
    typer.Option("--app", "-a", metavar="APP", help=f"Whose serdes to use. {APP_HELP} Default: ./{DEFAULT_MANIFEST}."),
]
ApplicationId = Annotated[
    str | None, typer.Option("--application-id", metavar="ID", help="Sets `application.id`.", rich_help_panel=_KAFKA)
]
BootstrapServers = Annotated[
    str | None,
    typer.Option(
        "--bootstrap-servers", "-b", metavar="HOSTS", help="Sets `bootstrap.servers`.", rich_help_panel=_KAFKA
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--config", "-c", metavar="KEY=VALUE", help="A property. May be repeated.", rich_help_panel=_KAFKA),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config-file", metavar="FILE", help="A Java-style properties file.", rich_help_panel=_KAFKA),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The input's encoding. Default: its byte order mark's, or UTF-8.")
]
KeySerde = Annotated[
    SerdeName | None, typer.Option(case_sensitive=False, metavar="NAME", help="Instead of the app's: as below.")
]
ValueSerde = Annotated[
    SerdeName | None,
    typer.Option(case_sensitive=False, metavar="NAME", help=f"Instead of the app's: {', '.join(SerdeName)}."),
]


def given_properties(
    config_file: Path | None,
    assignments: list[str] | None,
    *,
    application_id: str | None = None,
    bootstrap_servers: str | None = None,
) -> dict[str, str]:
    """The file's properties, overridden by `--config`, overridden by the flags that name one property."""
    named = {"application.id": application_id, "bootstrap.servers": bootstrap_servers}
    return {
        **({} if config_file is None else read_properties(config_file)),
        **parse_assignments(assignments or ()),
        **{name: value for name, value in named.items() if value is not None},
    }


def is_manifest(app: str) -> bool:
    return app.lower().endswith(MANIFEST_SUFFIXES)


def parse_position(text: str, option: str) -> Literal["earliest", "latest"] | int:
    """A place in a topic: an end, or a time in epoch milliseconds."""
    if text == "earliest":
        return "earliest"
    if text == "latest":
        return "latest"
    try:
        # Bare digits might be an offset, seconds or milliseconds, and Python would read some of them as a date.
        if "-" in text[1:5] and (milliseconds := instant_ms(datetime.fromisoformat(text.upper()))) >= 0:
            return milliseconds
    except ValueError:
        pass
    raise typer.BadParameter(
        f"{text!r} is not earliest, latest, or a time with its zone, like 2026-01-31T09:00:00Z.", param_hint=option
    )
