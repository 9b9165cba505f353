"""The arguments and options that several commands share, and the properties that they add up to."""

from pathlib import Path
from typing import Annotated

import typer

from tailrace.config import parse_assignments, read_properties

APP_HELP = "A StreamApp manifest, or `MODULE[:ATTR]` in the working directory."
DEFAULT_MANIFEST = "streamapp.yaml"
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
_KAFKA = "Connection and properties"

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
