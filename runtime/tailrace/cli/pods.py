"""The options of the commands that talk to a running app."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.local.beacon import find_beacon
from tailrace.server.client import Client
from tailrace.server.supervisor import DEFAULT_LISTEN

Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        envvar="TAILRACE_URL",
        help=f"Any pod of the app. Default: the `tailrace dev` of this directory, or {DEFAULT_LISTEN}.",
    ),
]
TokenFile = Annotated[
    Path | None, typer.Option(envvar="TAILRACE_TOKEN_FILE", metavar="FILE", help="Holds the app's token.")
]


def client_for(url: str | None, token_file: Path | None) -> Client:
    if url is None:
        beacon = find_beacon(Path.cwd())
        url = DEFAULT_LISTEN if beacon is None else beacon.url
    return Client(url, None if token_file is None else os.fsdecode(token_file.read_bytes()).strip())
