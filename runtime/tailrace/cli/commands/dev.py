import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tailrace.cli.apps import App
from tailrace.cli.local.beacon import Beacon, announce, claim_directory
from tailrace.cli.local.changes import saves
from tailrace.cli.local.session import run_once
from tailrace.cli.local.setting import Setting
from tailrace.cli.options import DEFAULT_MANIFEST, AsJson, Assignments, Encoding
from tailrace.cli.output.terminal import err, printable
from tailrace.config import parse_assignments
from tailrace.dev.broker import KAFKA_VERSION, Broker
from tailrace.dev.child import Child
from tailrace.dev.ports import free_port
from tailrace.dev.registry import SchemaRegistry
from tailrace.errors import ConfigError
from tailrace.spec.properties import app_properties

LEFT_OUT = 3


def dev(
    manifest: Annotated[Path, typer.Argument(metavar="MANIFEST", help="A StreamApp, or its directory.")] = Path(
        DEFAULT_MANIFEST
    ),
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="TOPIC=FILE", help="Input to use instead of `samples/`. May be repeated."),
    ] = None,
    encoding: Encoding = None,
    topic: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A topic to create that the topology does not name.")
    ] = None,
    partitions: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="Of each topic. Default: as in `spec.topics`, or 1.")
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Process the input, print the output and the drops, and exit.")
    ] = False,
    browser: Annotated[bool, typer.Option(help="Open the console, when at a desktop.")] = True,
    as_json: AsJson = False,
    config: Assignments = None,
) -> None:
    """Run an app on a Kafka of its own, with a live view. Every save starts it again from the sample input.

    The input is `samples/TOPIC.txt` or `samples/TOPIC.jsonl`, beside the manifest. While it runs, `produce`, `consume`,
    `status` and `query` need no address in that directory.

    Example:

        tailrace dev
        tailrace dev examples/wordcount --once --input text-input=book.txt
    """
    app = App.find(str(manifest))
    if app.manifest is None:
        raise ConfigError(f"{manifest} is not a manifest. Name a StreamApp's .yaml file; `tailrace init` makes one.")
    given, files = parse_assignments(config or ()), list(_inputs(inputs or []))
    if "bootstrap.servers" in given or "state.dir" in given:
        raise ConfigError("`tailrace dev` empties its topics and state, so it uses only its own. Try `tailrace run`.")
    checked = app.offline_config(given)
    if once:
        app.blueprint(checked)  # so that a mistake shows before Kafka starts
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as stack:
        beacon_file = None if once else stack.enter_context(claim_directory(app.directory))
        err.print(f"Starting Kafka {KAFKA_VERSION}")
        properties = {"bootstrap.servers": stack.enter_context(Broker()).bootstrap, **given}
        if "schema.registry.url" in app_properties(app.manifest).keys() - given.keys():
            err.print("Starting a schema registry")
            properties["schema.registry.url"] = stack.enter_context(SchemaRegistry()).url
        setting = Setting(
            manifest=str(manifest),
            properties=properties,
            port=free_port(),
            scratch=stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-dev-")),
            inputs=files,
            encoding=encoding,
            topics=topic or [],
            partitions=partitions,
            as_json=as_json,
            open_console=browser and _at_a_desktop(),
        )
        if beacon_file is None:
            if run_once(setting):
                raise typer.Exit(LEFT_OUT)
        else:
            announce(beacon_file, Beacon(setting.url, properties))
            _run_on_every_save(setting, app.directory)


def _run_on_every_save(setting: Setting, directory: Path) -> None:
    """Each session is a new process, since that is the only sure way to import a module again."""
    # Python takes cached bytecode for fresh if a file changes within a second and keeps its size.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    session: Child | None = None
    try:
        for changed in saves(directory, [Path(file) for _, file in setting.inputs]):
            if session is not None:
                session.stop()
                err.rule(printable(f"{', '.join(sorted(path.name for path in changed))} changed: starting again"))
            command = [sys.executable, "-P", "-m", "tailrace.cli.local.session", msgspec.json.encode(setting).decode()]
            session = Child(command, None, environment=environment)
    except KeyboardInterrupt:
        pass
    finally:
        if session is not None:
            session.stop()


def _inputs(assignments: list[str]) -> Iterator[tuple[str, str]]:
    for assignment in assignments:
        topic, _, file = assignment.partition("=")
        if not topic or not file:
            raise typer.BadParameter(f"{assignment!r} is not TOPIC=FILE.", param_hint="--input")
        path = Path(file).expanduser()
        if path.is_dir() or not path.exists():
            raise ConfigError(
                f"The input {path} {'is a directory' if path.is_dir() else 'does not exist'}. Name a file."
            )
        yield topic, str(path)


def _at_a_desktop() -> bool:
    """Elsewhere Python would start a text browser, in the terminal that the live view is using."""
    return err.is_terminal and (sys.platform == "darwin" or not {"DISPLAY", "WAYLAND_DISPLAY"}.isdisjoint(os.environ))
