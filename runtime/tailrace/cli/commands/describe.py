from enum import StrEnum
from typing import Annotated

import msgspec
import typer

from tailrace.cli.apps import App
from tailrace.cli.options import DEFAULT_MANIFEST, AppArgument, Properties
from tailrace.cli.output.escaping import printable_lines
from tailrace.cli.output.terminal import print_json
from tailrace.topology.describe import as_mermaid, as_text


class Form(StrEnum):
    TEXT = "text"
    MERMAID = "mermaid"
    LOCK = "lock"


def describe(
    app: AppArgument = DEFAULT_MANIFEST,
    form: Annotated[
        Form, typer.Option("--format", help="Java's layout, a flowchart, or the JSON that `check --against` takes.")
    ] = Form.TEXT,
    as_json: Annotated[bool, typer.Option("--json", help="The same as `--format lock`.")] = False,
    *,
    given: Properties,
) -> None:
    """Print the app's topology: its steps, stores and topics.

    Example:

        tailrace describe wordcount:builder
        tailrace describe --format lock > topology.lock
    """
    found = App.find(app)
    blueprint = found.blueprint(found.offline_config(given.properties()))
    if as_json or form is Form.LOCK:
        print_json(msgspec.to_builtins(blueprint.lock(), order="deterministic"))
    else:
        print(printable_lines((as_mermaid if form is Form.MERMAID else as_text)(blueprint.graph)))
