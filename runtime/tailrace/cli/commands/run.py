from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.options import DEFAULT_MANIFEST, AppArgument, Connection, is_manifest
from tailrace.errors import ConfigError
from tailrace.server.supervisor.main import supervise


def run(
    app: AppArgument = DEFAULT_MANIFEST,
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
        tailrace run streamapp.yaml -b localhost:9092
    """
    module, directory, properties = app, Path.cwd(), given.properties()
    if is_manifest(app):
        from tailrace.cli.apps import App  # not at the top: it loads the whole library, and a pod's start need not

        found = App.find(app)
        if "bootstrap.servers" not in properties:
            raise ConfigError(
                "Name a Kafka with --bootstrap-servers HOST:PORT: the manifest's is only for its pods. "
                "`tailrace dev` starts one of its own."
            )
        found.set_environment()
        module, directory, properties = found.module, found.directory, found.properties | properties
    if state_dir is not None:
        properties["state.dir"] = str(state_dir)
    raise typer.Exit(supervise(module, properties, search_path=directory, listen=listen, workers=workers))
