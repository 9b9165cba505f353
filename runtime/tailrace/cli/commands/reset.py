import uuid
from functools import partial

from tailrace.cli.apps import App, connect
from tailrace.cli.commands.delete_topics import print_deleted
from tailrace.cli.confirming import Caution, confirm
from tailrace.cli.options import DEFAULT_MANIFEST, AppArgument, Connection, ResetOptions, StateChoice
from tailrace.cli.output.terminal import err, out, print_json, printable, table
from tailrace.coordination import administration
from tailrace.coordination.rewinding import Uses


def reset(app: AppArgument = DEFAULT_MANIFEST, *, wanted: ResetOptions, caution: Caution, given: Connection) -> None:
    """Make an app read its inputs again from another place. It may be running. Its output topics stay as they are.

    Example:

        tailrace reset wordcount --application-id wordcount -b localhost:9092 --dry-run
    """
    position = wanted.position()
    found = App.find(app)
    settings = connect(found, given.properties(), application_id=None)
    reset_id = wanted.id or uuid.uuid4().hex[:12]
    blueprint = found.blueprint(settings)
    carry_out = partial(
        administration.reset,
        settings,
        reset_id,
        to=position,
        state="clear" if wanted.state is StateChoice.CLEAR else "keep",
        uses=Uses.of(blueprint),
        owner=settings.owner,
    )
    if caution.must_ask:
        _print_outcome(carry_out(dry_run=True), reset_id, dry_run=True)
        confirm(f"Reset {settings.application_id} at {settings.bootstrap_servers}?")
    if not caution.dry_run:
        err.print(f"Resetting. If this is interrupted, run it again with --id {printable(reset_id)}")
    outcome = carry_out(dry_run=caution.dry_run)
    if caution.as_json:
        print_json(
            {
                "id": reset_id,
                "dry_run": caution.dry_run,
                "already_done": outcome.already_done,
                "offsets": [change._asdict() for change in outcome.offsets],
                "deleted_topics": outcome.deleted_topics,
            }
        )
    else:
        _print_outcome(outcome, reset_id, dry_run=caution.dry_run)


def _print_outcome(outcome: administration.ResetOutcome, reset_id: str, *, dry_run: bool) -> None:
    if outcome.already_done:
        out.print(f"The reset {printable(reset_id)} has already run.")
        return
    rows = [(topic, partition, "none" if old is None else old, new) for topic, partition, old, new in outcome.offsets]
    if rows:
        out.print(table(("Input", "Partition", "Offset", "Would move to" if dry_run else "Moved to"), rows))
    print_deleted(outcome.deleted_topics, dry_run=dry_run)
