"""The two commands that destroy something. Each first shows what it would do, and then asks."""

import os
import uuid
from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from tailrace.cli.apps import App, connect
from tailrace.cli.options import (
    DEFAULT_MANIFEST,
    AppArgument,
    ApplicationId,
    AsJson,
    Assignments,
    BootstrapServers,
    ConfigFile,
    given_properties,
    parse_position,
)
from tailrace.cli.terminal import err, out, print_json, printable, table
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.errors import TailraceError

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would happen.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


class StateChoice(StrEnum):
    CLEAR = "clear"
    KEEP = "keep"


def reset(
    app: AppArgument = DEFAULT_MANIFEST,
    to: Annotated[
        str, typer.Option(metavar="WHEN", help="`earliest`, `latest`, or a time like 2026-01-31T09:00Z.")
    ] = "earliest",
    state: Annotated[StateChoice, typer.Option(help="Empty the stores, or keep them.")] = StateChoice.CLEAR,
    reset_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="A reset runs once for each id. Default: a new one.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
    application_id: ApplicationId = None,
    bootstrap_servers: BootstrapServers = None,
    config: Assignments = None,
    config_file: ConfigFile = None,
) -> None:
    """Make an app read its inputs again from another place. It may be running. Its output topics stay as they are.

    Example:

        tailrace reset wordcount --application-id wordcount -b localhost:9092 --dry-run
    """
    _check_asking(as_json=as_json, decided=dry_run or yes)
    position = parse_position(to, "--to")
    found = App.find(app)
    given = given_properties(config_file, config, application_id=application_id, bootstrap_servers=bootstrap_servers)
    settings = connect(found, given, application_id=None)
    reset_id = reset_id or uuid.uuid4().hex[:12]
    blueprint = found.blueprint(settings)
    carry_out = partial(
        administration.reset,
        settings,
        reset_id,
        to=position,
        state="clear" if state is StateChoice.CLEAR else "keep",
        inputs=blueprint.input_topics,
        internal_topics=blueprint.internal_topics,
        owner=settings.owner,
    )
    if not (dry_run or yes):
        _print_reset(carry_out(dry_run=True), reset_id, dry_run=True)
        _confirm("Reset", settings)
    if not dry_run:
        err.print(f"Resetting. If this is interrupted, run it again with --id {printable(reset_id)}")
    outcome = carry_out(dry_run=dry_run)
    if as_json:
        print_json(
            {
                "id": reset_id,
                "dry_run": dry_run,
                "already_done": outcome.already_done,
                "offsets": [change._asdict() for change in outcome.offsets],
                "deleted_topics": outcome.deleted_topics,
            }
        )
    else:
        _print_reset(outcome, reset_id, dry_run=dry_run)


def delete_topics(
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
    application_id: ApplicationId = None,
    bootstrap_servers: BootstrapServers = None,
    config: Assignments = None,
    config_file: ConfigFile = None,
) -> None:
    """Delete a stopped app's internal topics, and with them its state. Its inputs and outputs stay.

    Example:

        tailrace delete-topics --application-id wordcount -b localhost:9092 --dry-run
    """
    _check_asking(as_json=as_json, decided=dry_run or yes)
    given = given_properties(config_file, config, application_id=application_id, bootstrap_servers=bootstrap_servers)
    settings = connect(None, given, application_id=None)
    carry_out = partial(administration.delete_topics, settings, owner=settings.owner)
    if not (dry_run or yes):
        _print_topics(carry_out(dry_run=True), dry_run=True)
        _confirm("Delete the topics of", settings)
    with err.status("Looking" if dry_run else "Deleting"):
        topics = carry_out(dry_run=dry_run)
    if as_json:
        print_json({"dry_run": dry_run, "deleted_topics": topics})
    else:
        _print_topics(topics, dry_run=dry_run)


def _check_asking(*, as_json: bool, decided: bool) -> None:
    if as_json and not decided:
        raise typer.BadParameter("--json leaves no room to ask, so it needs --dry-run or --yes.")


def _confirm(verb: str, config: Config) -> None:
    if not os.isatty(0):
        raise TailraceError("Nothing was changed. There is no terminal to ask at, so pass --yes to go ahead.")
    if not typer.confirm(f"{verb} {config.application_id} at {config.bootstrap_servers}?", err=True):
        raise TailraceError("Nothing was changed.")


def _print_reset(outcome: administration.ResetOutcome, reset_id: str, *, dry_run: bool) -> None:
    if outcome.already_done:
        out.print(f"The reset {printable(reset_id)} has already run.")
        return
    rows = [(topic, partition, "none" if old is None else old, new) for topic, partition, old, new in outcome.offsets]
    if rows:
        out.print(table(("Input", "Partition", "Offset", "Would move to" if dry_run else "Moved to"), rows))
    _print_topics(outcome.deleted_topics, dry_run=dry_run)


def _print_topics(topics: Sequence[str], *, dry_run: bool) -> None:
    for topic in topics or ["No topic"]:
        out.print(f"{printable(topic)} {'would be' if dry_run else 'was'} deleted.")
