"""The commands of `kubectl tailrace`."""

import re
import sys
import time
import webbrowser
from dataclasses import dataclass
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.live import Live
from rich.text import Text

from tailrace.cli.confirming import Yes, confirm
from tailrace.cli.main import application
from tailrace.cli.options import AsJson, ResetOptions, StateChoice
from tailrace.cli.output.failures import as_exit_status
from tailrace.cli.output.terminal import err, out, print_json, printable
from tailrace.cli.program import add_command, program
from tailrace.server.client import Client
from tailrace_operator.plugin.deploy.command import deploy
from tailrace_operator.plugin.kubectl import Kubectl, KubectlError, RemoteApp, timestamp
from tailrace_operator.plugin.view import render
from tailrace_operator.status import AppStatus

DEGRADED = 3
_REFRESH_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class Target(Kubectl):
    name: Annotated[str, typer.Argument(metavar="APP", help="The StreamApp's name.")]

    def app(self) -> RemoteApp:
        return RemoteApp(self.name, self)


def status(
    target: Target,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh until interrupted.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show an app's pods, tasks, standbys, lag and restoration. Exits with 3 if it is degraded.

    Example:

        kubectl tailrace status wordcount --watch
    """
    app = target.app()
    while True:
        resource, (pods, silent) = app.resource(), app.with_reports(app.pods())
        if watch and out.is_terminal and not as_json:
            _watch(app, render(resource, pods, silent))
        if as_json:
            document = {"status": resource.get("status"), "pods": {pod.name: pod.report for pod in pods}}
            print_json(document, indent=None if watch else 2)
        else:
            out.print(render(resource, pods, silent))
        if not watch:
            degraded = AppStatus.of(resource).condition("Degraded")
            raise typer.Exit(DEGRADED if degraded is not None and degraded.status == "True" else 0)
        sys.stdout.flush()
        time.sleep(_REFRESH_SECONDS)


def _watch(app: RemoteApp, first: RenderableType) -> None:
    with Live(first, console=out, auto_refresh=False) as live:
        while True:
            time.sleep(_REFRESH_SECONDS)
            try:
                live.update(render(app.resource(), *app.with_reports(app.pods())), refresh=True)
            except KubectlError as error:
                live.update(Text(printable(str(error)), "red"), refresh=True)


def restart(target: Target) -> None:
    """Replace the pods one at a time, each after it has handed its tasks over. It also retries a failed rollout.

    Example:

        kubectl tailrace restart wordcount
    """
    app = target.app()
    app.restart()
    _announce(app, "is restarting")


def reset(target: Target, wanted: ResetOptions, yes: Yes = False) -> None:
    """Stop an app, move it to another point of its input, and start it again. Its output topics stay as they are.

    Example:

        kubectl tailrace reset wordcount --to earliest
    """
    wanted.position()  # so that a slip is told before the question
    app = target.app()
    stores = "Its stores will be emptied." if wanted.state is StateChoice.CLEAR else "Its stores keep what they hold."
    where = "{namespace}/{name}".format(**app.resource()["metadata"])
    if not yes:
        confirm(f"Reset {where} to {printable(wanted.to)}? {stores}")
    app.set_spec(reset={"id": wanted.id or timestamp(), "to": wanted.to, "state": wanted.state})
    _announce(app, "is being reset")


def rebuild(
    target: Target,
    pod: Annotated[str, typer.Option("--pod", metavar="POD", help="The pod's name or ordinal.")],
    yes: Yes = False,
) -> None:
    """Make one pod hand its tasks over, wipe its local state, and restore it from the changelogs.

    Example:

        kubectl tailrace rebuild wordcount --pod wordcount-1
    """
    app = target.app()
    chosen = app.pick(pod)
    if not yes:
        confirm(f"Wipe the state on {chosen.name}, and restore it from Kafka?")
    with app.forward(chosen) as (url, _):
        out.print(printable(Client(url).rebuild()))


def skip(
    target: Target,
    record: Annotated[str, typer.Argument(metavar="TOPIC/PARTITION@OFFSET", help="As the Degraded condition has it.")],
) -> None:
    """Give up on one record that has parked its task, so that the task goes on.

    Example:

        kubectl tailrace skip wordcount lines/3@1042
    """
    place = re.fullmatch("([-._a-zA-Z0-9]+)/([0-9]{1,9})@([0-9]{1,18})", record)
    if place is None:
        raise typer.BadParameter(f"{record!r} is not like lines/3@1042.", param_hint="TOPIC/PARTITION@OFFSET")
    app = target.app()
    with app.forward(app.pick(None)) as (url, _):
        out.print(printable(Client(url).skip(place[1], int(place[2]), int(place[3]))))


def query(
    target: Target,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[STORE [KEY]] [OPTIONS]", help="See `tailrace query --help`.")
    ] = None,
) -> None:
    """Read an app's committed state, from whichever pods hold it.

    Example:

        kubectl tailrace query wordcount word-counts kafka
        kubectl tailrace query wordcount word-counts --prefix k --json
    """
    app = target.app()
    with app.forward(app.pick(None)) as (url, _):
        application(["query"])(["query", f"--url={url}", *(arguments or [])], prog_name="tailrace")


def console(
    target: Target,
    port: Annotated[int | None, typer.Option(min=1, max=65535, metavar="N", help="Default: any free one.")] = None,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
) -> None:
    """Open an app's console, until interrupted. It follows the app from pod to pod through a restart.

    Example:

        kubectl tailrace console wordcount
    """
    app = target.app()
    with app.forward(app.pick(None), port) as (url, tunnel):
        print(f"{url}/console", flush=True)
        if browser:
            webbrowser.open(f"{url}/console")
        tunnel.wait()
    while True:
        try:
            with app.forward(app.pick(None), int(url.rpartition(":")[2])) as (_, tunnel):
                tunnel.wait()
        except KubectlError as error:
            err.print(printable(str(error)), style="dim")
        time.sleep(_REFRESH_SECONDS)


def _announce(app: RemoteApp, doing: str) -> None:
    out.print(f"{app.name} {doing}. `kubectl tailrace status {app.name} --watch` follows it.")


def _kubectl_tailrace() -> None:
    """Deploy, see and repair StreamApps.

    Example:

        kubectl tailrace status wordcount --watch
    """


commands = program(_kubectl_tailrace)
for _command in (deploy, status, console, restart, reset, rebuild, skip):
    add_command(commands, _command)
add_command(commands, query, context_settings={"ignore_unknown_options": True})


def main() -> None:
    with as_exit_status():
        commands(prog_name="kubectl tailrace")
