import pdb
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from tailrace.cli.apps import App, connect
from tailrace.cli.confirming import consent
from tailrace.cli.explaining.as_test_source import driver_test
from tailrace.cli.explaining.explanation import Explanation
from tailrace.cli.explaining.options import AsTest, CallNoStep, CallSteps, Debug
from tailrace.cli.explaining.saving import save_test
from tailrace.cli.explaining.view import as_lines
from tailrace.cli.letters.unwrapping import record_in_letter
from tailrace.cli.options import DEFAULT_MANIFEST, AsJson, Connection
from tailrace.cli.output.terminal import counted, err, out, print_json
from tailrace.cli.records.places import AppAndRecord, Place, app_and_place, read_record
from tailrace.cli.sandboxing import hosting_a_sandbox
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.errors import TailraceError
from tailrace.failure import Failure
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.sandbox import Sandbox


def explain(
    arguments: AppAndRecord = None,
    debug: Debug = False,
    as_test: AsTest = False,
    yes: CallSteps = False,
    dry_run: CallNoStep = False,
    as_json: AsJson = False,
    print_test: Annotated[bool, typer.Option("--print-test", hidden=True)] = False,  # for `kubectl tailrace`
    *,
    given: Connection,
) -> None:
    """Run one record through the topology, on a copy of the app's state, and show what each step does with it.

    It commits nothing, and the app may be running. It asks before it calls a step that may have side effects.

    Example:

        tailrace explain orders/0@17
        tailrace explain shop:builder orders/0@17 --application-id shop -b localhost:9092 --pdb
    """
    if debug and as_json:
        raise typer.BadParameter("--pdb needs the terminal, which --json leaves no room for.")
    app, place = app_and_place(arguments)
    found = App.find(app or DEFAULT_MANIFEST)
    settings = connect(found, given.properties(), application_id=None)
    blueprint, kafka = found.blueprint(settings), ConfluentKafka(settings)
    place = place or _parked_record(settings)
    message = read_record(kafka, place)
    if place.topic == settings.dead_letter_topic:
        message = record_in_letter(message, settings.application_id)
    may_call = consent(yes=yes and not dry_run, may_ask=not (dry_run or as_json))
    with (
        hosting_a_sandbox(),
        # Only a task that parks keeps its frames' variables for the debugger.
        Sandbox(blueprint, kafka, may_call, on_error="fail" if debug else None, progress=counted) as sandbox,
    ):
        with redirect_stdout(sys.stderr):  # what the steps print is not this command's data
            explanation = Explanation.of(blueprint, sandbox, message)
        if as_json:
            print_json(explanation.document())
        else:
            for line in as_lines(explanation):
                (err if print_test else out).print(line)
        if print_test or as_test:
            source = driver_test(explanation, found.module, settings, found.environment)
            if print_test:
                print(source, end="")
            else:
                save_test(found.directory, place, source)
        if debug:
            _debug(explanation.outcome.failures)


def _parked_record(settings: Config) -> Place:
    records = administration.parked(settings)
    if len(records) != 1:
        parked = f"Several are parked: {', '.join(map(str, records))}." if records else "None is parked."
        raise TailraceError(f"Name a record, like orders/0@17. {parked}")
    return Place(*records[0][:3])


def _debug(failures: list[Failure]) -> None:
    if not failures:
        err.print("Nothing failed, so there is nothing to debug. A breakpoint() in a step stops there.")
        return
    error: BaseException = failures[0].error
    while isinstance(error, TailraceError) and error.__cause__ is not None:  # down to the user's own frames
        error = error.__cause__
    pdb.post_mortem(error.__traceback__)
