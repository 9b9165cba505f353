"""How a command reaches a running app."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.local.beacon import find_beacon
from tailrace.cli.program import OptionGroup
from tailrace.config.files import read_credential
from tailrace.server.client import Client
from tailrace.server.supervisor.main import DEFAULT_LISTEN

_PANEL = "Which app"
_URL_HELP = f"Any pod of the app. Default: the `tailrace dev` of this directory, or {DEFAULT_LISTEN}."


@dataclass(frozen=True)
class PodAddress(OptionGroup):
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", envvar="TAILRACE_URL", help=_URL_HELP, rich_help_panel=_PANEL)
    ] = None
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="TAILRACE_TOKEN_FILE", help="Holds its token.", rich_help_panel=_PANEL),
    ] = None

    def client(self) -> Client:
        url = self.url
        if url is None:
            beacon = find_beacon(Path.cwd())
            url = DEFAULT_LISTEN if beacon is None else beacon.url
        return Client(url, None if self.token_file is None else read_credential(self.token_file).strip())
