"""The arguments and options that several commands share, and the properties that they add up to."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from tailrace.cli.program import OptionGroup
from tailrace.config import parse_assignments, read_properties
from tailrace.times import instant_ms

APP_HELP = "A StreamApp manifest, or `MODULE[:ATTR]` in the working directory."
_STAYING_HELP = "After something else has moved the offsets: `committed` accepts them, and `processed` moves them back."
POSITION_HELP = "`earliest`, `latest`, or a time like 2026-01-31T09:00:00Z."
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


class StateChoice(StrEnum):
    CLEAR = "clear"
    KEEP = "keep"


AppArgument = Annotated[str, typer.Argument(metavar="APP", help=APP_HELP)]
AppOption = Annotated[
    str | None,
    typer.Option("--app", "-a", metavar="APP", help=f"Whose serdes to use. {APP_HELP} Default: ./{DEFAULT_MANIFEST}."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--config", "-c", metavar="KEY=VALUE", help="A property. May be repeated.", rich_help_panel=_KAFKA),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The input's encoding. Default: its byte order mark's, or UTF-8.")
]
KeySerde = Annotated[
    SerdeName | None, typer.Option(case_sensitive=False, metavar="NAME", help="Instead of the app's: as for values.")
]
ValueSerde = Annotated[
    SerdeName | None,
    typer.Option(case_sensitive=False, metavar="NAME", help=f"Instead of the app's: {', '.join(SerdeName)}."),
]


@dataclass(frozen=True)
class Properties(OptionGroup):
    """For a command that never connects."""

    application_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Sets `application.id`.", rich_help_panel=_KAFKA)
    ] = None
    config: Assignments = None
    config_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Java-style properties file.", rich_help_panel=_KAFKA)
    ] = None

    def properties(self) -> dict[str, str]:
        """The file's, overridden by `--config`, overridden by the flags that name one property."""
        return {
            **({} if self.config_file is None else read_properties(self.config_file)),
            **parse_assignments(self.config or ()),
            **({} if self.application_id is None else {"application.id": self.application_id}),
        }


@dataclass(frozen=True)
class Connection(Properties):
    bootstrap_servers: Annotated[
        str | None,
        typer.Option(
            "--bootstrap-servers", "-b", metavar="HOSTS", help="Sets `bootstrap.servers`.", rich_help_panel=_KAFKA
        ),
    ] = None

    def properties(self) -> dict[str, str]:
        servers = self.bootstrap_servers
        return super().properties() | ({} if servers is None else {"bootstrap.servers": servers})


@dataclass(frozen=True)
class ResetOptions(OptionGroup):
    to: Annotated[str, typer.Option(metavar="WHEN", help=f"{POSITION_HELP} {_STAYING_HELP}")] = "earliest"
    state: Annotated[StateChoice, typer.Option(help="Empty the stores, or keep them.")] = StateChoice.CLEAR
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="A reset runs once for each id. Default: a new one.")
    ] = None

    def position(self) -> Literal["earliest", "latest", "committed", "processed"] | int:
        if self.to not in ("committed", "processed"):
            return parse_position(self.to, "--to")
        if self.state is StateChoice.CLEAR:
            raise typer.BadParameter(f"{self.to} goes on with the state as it is: add --state keep.", param_hint="--to")
        return "committed" if self.to == "committed" else "processed"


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
