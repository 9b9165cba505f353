from collections.abc import Sequence
from functools import partial

from tailrace.cli.apps import connect
from tailrace.cli.confirming import Caution, confirm
from tailrace.cli.options import Connection
from tailrace.cli.output.terminal import err, out, print_json, printable
from tailrace.coordination import administration


def delete_topics(caution: Caution, given: Connection) -> None:
    """Delete a stopped app's internal topics, and with them its state. Its inputs and outputs stay.

    Example:

        tailrace delete-topics --application-id wordcount -b localhost:9092 --dry-run
    """
    settings = connect(None, given.properties(), application_id=None)
    carry_out = partial(administration.delete_topics, settings, owner=settings.owner)
    if caution.must_ask:
        print_deleted(carry_out(dry_run=True), dry_run=True)
        confirm(f"Delete the topics of {settings.application_id} at {settings.bootstrap_servers}?")
    with err.status("Looking" if caution.dry_run else "Deleting"):
        topics = carry_out(dry_run=caution.dry_run)
    if caution.as_json:
        print_json({"dry_run": caution.dry_run, "deleted_topics": topics})
    else:
        print_deleted(topics, dry_run=caution.dry_run)


def print_deleted(topics: Sequence[str], *, dry_run: bool) -> None:
    for topic in topics or ["No topic"]:
        out.print(f"{printable(topic)} {'would be' if dry_run else 'was'} deleted.")
