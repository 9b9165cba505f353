"""The commands of `kubectl tailrace`."""

import sys
import time
import webbrowser
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import RenderableType
from rich.live import Live
from rich.text import Text

from tailrace.cli.confirming import Caution, Yes, confirm
from tailrace.cli.explaining.options import AsTest, CallNoStep, CallSteps, Debug
from tailrace.cli.explaining.saving import save_test
from tailrace.cli.main import application
from tailrace.cli.options import AsJson, ResetOptions, StateChoice
from tailrace.cli.output.failures import as_exit_status
from tailrace.cli.output.terminal import err, out, print_json, printable
from tailrace.cli.program import add_command, program
from tailrace.cli.records.places import FORM, Place
from tailrace.server.client import Client
from tailrace_operator.plugin.deploy.command import deploy
from tailrace_operator.plugin.kubectl import Kubectl, KubectlError, RemoteApp, timestamp
from tailrace_operator.plugin.view import render
from tailrace_operator.status import AppStatus

DEGRADED = 3
_REFRESH_SECONDS = 2

Record = Annotated[str | None, typer.Argument(metavar=f"[{FORM}]", help="Default: the one that is parked.")]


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


def skip(target: Target, record: Record = None, *, caution: Caution) -> None:
    """Give up a record that has parked its task, so that the task goes on. Without one, it shows the record and asks.

    Example:

        kubectl tailrace skip wordcount
        kubectl tailrace skip wordcount lines/3@1042
    """
    place = None if record is None else Place.parse(record)
    app = target.app()
    if place is None or caution.dry_run or caution.as_json:
        flags = {"--dry-run": caution.dry_run, "--yes": caution.yes, "--json": caution.as_json}
        app.run_in_pod(["skip"], [*([] if record is None else [record]), *_given(flags)])
        return
    with app.forward(app.pick(None)) as (url, _):  # which takes a lesser right than running a command in the pod
        out.print(printable(Client(url).skip(*place)))


def explain(
    target: Target,
    record: Record = None,
    debug: Debug = False,
    as_test: AsTest = False,
    yes: CallSteps = False,
    dry_run: CallNoStep = False,
    as_json: AsJson = False,
) -> None:
    """Run one record through the topology, on a copy of the state, in one of the app's pods. It commits nothing.

    Example:

        kubectl tailrace explain wordcount lines/3@1042 --pdb
    """
    place = None if record is None else Place.parse(record)
    if as_test and (place is None or debug or as_json):
        raise typer.BadParameter("Here it needs the record, and goes without --pdb and --json.", param_hint="--as-test")
    flags = {"--pdb": debug, "--print-test": as_test, "--yes": yes, "--dry-run": dry_run, "--json": as_json}
    printed = target.app().run_in_pod(
        ["explain"], [*([] if record is None else [record]), *_given(flags)], capture=as_test
    )
    if as_test and place is not None:
        save_test(Path.cwd(), place, printed)


def _given(flags: dict[str, bool]) -> list[str]:
    return [flag for flag, is_given in flags.items() if is_given]


def dlq(
    action: Annotated[Literal["list", "replay"], typer.Argument(metavar="list|replay")],
    target: Target,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[OPTIONS]", help="See `tailrace dlq replay --help`.")
    ] = None,
) -> None:
    """List an app's dead letters, or have them processed after a fix. It runs in one of the app's pods.

    Example:

        kubectl tailrace dlq list wordcount --cause KeyError
        kubectl tailrace dlq replay wordcount --dry-run
    """
    target.app().run_in_pod(["dlq", action], arguments or [])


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
for _command in (deploy, status, console, restart, reset, rebuild, explain, skip):
    add_command(commands, _command)
for _passing_on in (dlq, query):
    add_command(commands, _passing_on, context_settings={"ignore_unknown_options": True})


def main() -> None:
    with as_exit_status():
        commands(prog_name="kubectl tailrace")
