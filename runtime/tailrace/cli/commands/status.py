import time
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from tailrace.cli.options import AsJson
from tailrace.cli.output.status_view import memory, problems, render
from tailrace.cli.output.terminal import out, print_json, printable
from tailrace.cli.pods import PodAddress
from tailrace.server.client import Client, Pods, Unreachable
from tailrace.spec.status import Severity

UNHEALTHY = 3


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh every second.")] = False,
    as_json: AsJson = False,
    *,
    pod: PodAddress,
) -> None:
    """Show a running app's tasks, lag, restoration, memory and problems. Exits with 3 if some processing has stopped.

    Example:

        tailrace status --url http://127.0.0.1:8080
    """
    client = pod.client()
    found = client.pods()
    if watch:
        _watch(client, as_json)
    if as_json:
        print_json(found)
    else:
        out.print(_render(found))
    if found.unreachable or any(problem.severity == Severity.ERROR for problem in problems(found.pods)):
        raise typer.Exit(UNHEALTHY)


def _watch(client: Client, as_json: bool) -> None:
    while as_json or not out.is_terminal:
        if as_json:
            print_json(client.pods(), indent=None)
        else:
            out.print(_render(client.pods()))
        out.file.flush()
        time.sleep(1)
    with Live(console=out, auto_refresh=False) as live:
        while True:
            try:
                live.update(_render(client.pods()), refresh=True)
            except Unreachable as error:
                live.update(Text(str(error), "red"), refresh=True)
            time.sleep(1)


def _render(found: Pods) -> RenderableType:
    shown = render(found.pods, memory(found.pods))
    return Group(shown, *(Text(f"{printable(pod)} does not answer.", "red") for pod in found.unreachable))
