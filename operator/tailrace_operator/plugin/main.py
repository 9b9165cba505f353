"""The commands of `kubectl tailrace`."""

import re
import sys
import time
import webbrowser
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.live import Live
from rich.text import Text

from tailrace.cli.failures import as_exit_status
from tailrace.cli.main import application
from tailrace.cli.terminal import err, out, print_json, printable
from tailrace.errors import TailraceError
from tailrace.server.client import Client
from tailrace_operator.plugin.kubectl import KubectlError, RemoteApp
from tailrace_operator.plugin.view import render
from tailrace_operator.status import AppStatus

DEGRADED = 3
_REFRESH_SECONDS = 2

commands = typer.Typer(
    help="See and repair StreamApps.\n\nExample:\n\n    kubectl tailrace status wordcount --watch",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

_AS_KUBECTL = "As for kubectl"
App = Annotated[str, typer.Argument(metavar="APP", help="The StreamApp's name.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", rich_help_panel=_AS_KUBECTL)]
Context = Annotated[str | None, typer.Option("--context", rich_help_panel=_AS_KUBECTL)]
Kubeconfig = Annotated[Path | None, typer.Option("--kubeconfig", rich_help_panel=_AS_KUBECTL)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


class StateChoice(StrEnum):
    CLEAR = "clear"
    KEEP = "keep"


@commands.command()
def status(
    name: App,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh until interrupted.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show an app's pods, tasks, standbys, lag and restoration. Exits with 3 if it is degraded.

    Example:

        kubectl tailrace status wordcount --watch
    """
    app = RemoteApp(name, namespace, context, kubeconfig)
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


@commands.command()
def restart(name: App, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None) -> None:
    """Replace the pods one at a time, each after it has handed its tasks over. It also retries a failed rollout.

    Example:

        kubectl tailrace restart wordcount
    """
    app = RemoteApp(name, namespace, context, kubeconfig)
    app.set_spec(restartNonce=_timestamp())
    _announce(app, "is restarting")


@commands.command()
def reset(
    name: App,
    to: Annotated[
        str, typer.Option(metavar="WHEN", help="`earliest`, `latest`, or a time like 2026-01-31T09:00:00Z.")
    ] = "earliest",
    state: Annotated[StateChoice, typer.Option(help="Empty the stores, or keep them.")] = StateChoice.CLEAR,
    reset_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="A reset runs once for each id. Default: a new one.")
    ] = None,
    yes: Yes = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Stop an app, move it to another point of its input, and start it again. Its output topics stay as they are.

    Example:

        kubectl tailrace reset wordcount --to earliest
    """
    app = RemoteApp(name, namespace, context, kubeconfig)
    stores = "Its stores will be emptied." if state is StateChoice.CLEAR else "Its stores keep what they hold."
    where = "{namespace}/{name}".format(**app.resource()["metadata"])
    _confirm(f"Reset {where} to {printable(to)}? {stores}", yes)
    app.set_spec(reset={"id": reset_id or _timestamp(), "to": to, "state": state})
    _announce(app, "is being reset")


@commands.command()
def rebuild(
    name: App,
    pod: Annotated[str, typer.Option("--pod", metavar="POD", help="The pod's name or ordinal.")],
    yes: Yes = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Make one pod hand its tasks over, wipe its local state, and restore it from the changelogs.

    Example:

        kubectl tailrace rebuild wordcount --pod wordcount-1
    """
    app = RemoteApp(name, namespace, context, kubeconfig)
    chosen = app.pick(pod)
    _confirm(f"Wipe the state on {chosen.name}, and restore it from Kafka?", yes)
    with app.forward(chosen) as (url, _):
        out.print(printable(Client(url).rebuild()))


@commands.command()
def skip(
    name: App,
    record: Annotated[str, typer.Argument(metavar="TOPIC/PARTITION@OFFSET", help="As the Degraded condition has it.")],
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Give up on one record that has parked its task, so that the task goes on.

    Example:

        kubectl tailrace skip wordcount lines/3@1042
    """
    place = re.fullmatch("([-._a-zA-Z0-9]+)/([0-9]{1,9})@([0-9]{1,18})", record)
    if place is None:
        raise typer.BadParameter(f"{record!r} is not like lines/3@1042.", param_hint="TOPIC/PARTITION@OFFSET")
    app = RemoteApp(name, namespace, context, kubeconfig)
    with app.forward(app.pick(None)) as (url, _):
        out.print(printable(Client(url).skip(place[1], int(place[2]), int(place[3]))))


@commands.command(context_settings={"ignore_unknown_options": True})
def query(
    name: App,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[STORE [KEY]] [OPTIONS]", help="See `tailrace query --help`.")
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Read an app's committed state, from whichever pods hold it.

    Example:

        kubectl tailrace query wordcount word-counts kafka
        kubectl tailrace query wordcount word-counts --prefix k --json
    """
    app = RemoteApp(name, namespace, context, kubeconfig)
    with app.forward(app.pick(None)) as (url, _):
        application(["query"])(["query", f"--url={url}", *(arguments or [])], prog_name="tailrace")


@commands.command()
def console(
    name: App,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The local port. Default: any free one.")] = None,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Open an app's console, until interrupted. It follows the app from pod to pod through a restart.

    Example:

        kubectl tailrace console wordcount
    """
    app = RemoteApp(name, namespace, context, kubeconfig)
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


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _announce(app: RemoteApp, doing: str) -> None:
    out.print(f"{app.name} {doing}. `kubectl tailrace status {app.name} --watch` follows it.")


def _confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise TailraceError("Nothing was changed. There is no terminal to ask at, so pass --yes to go ahead.")
    if not typer.confirm(question, err=True):
        raise TailraceError("Nothing was changed.")


def main() -> None:
    with as_exit_status():
        commands(prog_name="kubectl tailrace")
