import os
from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.packages.environment import activate
from tailrace.cli.packages.pins import read_pins
from tailrace.cli.packages.pip import Index


def install(
    requirements: Annotated[Path, typer.Argument(metavar="FILE", help="Requirements that are pinned with hashes.")],
    into: Annotated[Path, typer.Option(metavar="DIR", help="A directory for this command alone.")],
    index_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Its login is in `TAILRACE_INDEX_USERNAME` and `TAILRACE_INDEX_PASSWORD`."),
    ] = None,
) -> None:
    """Install an app's requirements, as a pod does for `spec.source`, unless they are there already.

    `DIR/current/bin/python` then has them, and Tailrace.

    Example:

        tailrace install requirements.txt --into /var/lib/shop
    """
    login = (os.environ.get(f"TAILRACE_INDEX_{part}", "").strip("\r\n") for part in ("USERNAME", "PASSWORD"))
    activate(into.absolute(), read_pins(requirements), None if index_url is None else Index(index_url, *login))
    print("The requirements are installed.")
