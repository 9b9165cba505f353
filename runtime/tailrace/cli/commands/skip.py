from typing import Any

from tailrace.cli.apps import App, connect
from tailrace.cli.confirming import Caution, confirm
from tailrace.cli.options import Connection
from tailrace.cli.output.record_view import record_lines
from tailrace.cli.output.terminal import out, plural, print_json, printable
from tailrace.cli.records.places import AppAndRecord, Place, RecordMissing, app_and_place, read_record
from tailrace.cli.records.topic_serdes import topic_text
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.coordination.administration import AdministrationError, ParkedRecord
from tailrace.engine.blueprints import default_dead_letter_topic
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.ports import Kafka
from tailrace.topology import Blueprint


def skip(arguments: AppAndRecord = None, *, caution: Caution, given: Connection) -> None:
    """Give up a record that has parked its task, so that the task goes on. It shows the record, and asks.

    Any record that is not parked is refused. If the app has a dead letter topic, the record is copied there.

    Example:

        tailrace skip
        tailrace skip lines/3@1042 --application-id wordcount -b localhost:9092 --yes
    """
    app, place = app_and_place(arguments)
    found = App.find_if_any(app)
    settings = connect(found, given.properties(), application_id=None)
    blueprint = None if found is None else found.blueprint(settings)
    records = to_skip(administration.parked(settings), place, settings.application_id)
    kafka, letters = ConfluentKafka(settings), _dead_letter_topic(blueprint, settings)
    shown = [_shown(kafka, blueprint, record) for record in records]
    if not caution.as_json:
        for record, content in zip(records, shown, strict=True):
            out.print(printable(f"{record} is parked by {record.cause or 'an error that the log has'}"), style="bold")
            out.print("\n".join(record_lines(content)) if "value" in content else printable(f"  {content['error']}"))
    if caution.must_ask:
        confirm(f"Skip {plural(len(records), 'record')} of {settings.application_id}?")
    if not caution.dry_run:
        for record in records:
            administration.skip(settings, record.topic, record.partition, record.offset)
    if caution.as_json:
        print_json({"dry_run": caution.dry_run, "records": shown, "dead_letter_topic": letters})
        return
    copied = "" if letters is None else f", and copied to {letters}"
    for record in records:
        out.print(printable(f"{record} {'would' if caution.dry_run else 'will'} be skipped{copied}."))


def to_skip(parked: list[ParkedRecord], place: Place | None, application_id: str) -> list[ParkedRecord]:
    """A record that is being retried must be named, or one command in an outage would drop a good record per task."""
    if place is not None:
        return [administration.require_parked(parked, *place)]
    if failed := [record for record in parked if not record.is_retried]:
        return failed
    if parked:
        raise AdministrationError(
            f"Nothing was skipped. {parked[0]} is not at fault: it waits for a service or for a global table's row, "
            "and `tailrace status` says which. To give it up all the same, name it."
        )
    raise AdministrationError(f"No task of {application_id} is parked at a record, so none was skipped.")


def _shown(kafka: Kafka, blueprint: Blueprint | None, record: ParkedRecord) -> dict[str, Any]:
    place = Place(record.topic, record.partition, record.offset)
    try:
        content = topic_text(blueprint, record.topic, "reader").show(read_record(kafka, place))
    except RecordMissing as missing:  # the task may still hold it
        content = {**place._asdict(), "error": str(missing)}
    return content | {"cause": record.cause}


def _dead_letter_topic(blueprint: Blueprint | None, settings: Config) -> str | None:
    """As far as this command knows. The task decides, by its own code and properties."""
    default = None if blueprint is None else default_dead_letter_topic(blueprint, settings)
    return settings.named_dead_letter_topic or default
