from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.options import Connection, is_manifest
from tailrace.errors import ConfigError
from tailrace.server.supervisor.main import supervise


def run(
    module: Annotated[str, typer.Argument(metavar="MODULE[:ATTR]", help="The topology, in the working directory.")],
    state_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Where stores are kept: `state.dir`.")] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where to serve status, metrics and queries. Default: 127.0.0.1:8080."),
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many worker processes to run.")] = None,
    *,
    given: Connection,
) -> None:
    """Run an app until it is stopped. Start it on several machines, and they share the work.

    Example:

        tailrace run wordcount --application-id wordcount -b localhost:9092
    """
    if is_manifest(module):
        raise ConfigError(
            f"{module} is a manifest, and `tailrace run` takes a module. "
            f"Use `tailrace dev {module}` to run it here, or `kubectl apply -f {module}` to run it on Kubernetes."
        )
    properties = given.properties()
    if state_dir is not None:
        properties["state.dir"] = str(state_dir)
    raise typer.Exit(supervise(module, properties, search_path=Path.cwd(), listen=listen, workers=workers))
