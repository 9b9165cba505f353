import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from tailrace.cli.apps import App, connect
from tailrace.cli.confirming import Caution, confirm, consent
from tailrace.cli.letters.choosing import Choice
from tailrace.cli.letters.showing import LetterText, print_listing, print_outcomes
from tailrace.cli.letters.trial import try_letters
from tailrace.cli.options import DEFAULT_MANIFEST, AppArgument, AsJson, Connection
from tailrace.cli.output.terminal import err, plural, printable
from tailrace.cli.program import add_command, program
from tailrace.config import Config
from tailrace.coordination.letter_rules import covers
from tailrace.coordination.replays import DeadLetters, Standing
from tailrace.letters import LetterId

INCOMPLETE = 3
_POLL_SECONDS = 0.2
_HINT_SECONDS = 20


def list_(
    app: AppArgument = DEFAULT_MANIFEST,
    show: Annotated[int, typer.Option(min=0, metavar="N", help="How many of each group's records to show.")] = 3,
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="Only those in this state, such as `late`.")
    ] = None,
    as_json: AsJson = False,
    *,
    choice: Choice,
    given: Connection,
) -> None:
    """Show an app's dead letters by step, exception and line, and what has become of them.

    Example:

        tailrace dlq list --cause KeyError --show 10
    """
    with _opened(app, given) as (letters, text, _):
        print_listing(choice.among(letters.standings(), text, state), text, show=show, as_json=as_json)


def replay(
    app: AppArgument = DEFAULT_MANIFEST,
    force: Annotated[bool, typer.Option("--force", help="Also replay those that are `held back`.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Only end the replay that is under way.")] = False,
    *,
    choice: Choice,
    caution: Caution,
    given: Connection,
) -> None:
    """Have an app process its dead letters, each once. If it is interrupted, run it again.

    With no filter it means every letter that is waiting. It exits with 3 if one did not have its whole effect.

    Example:

        tailrace dlq replay --dry-run
        tailrace dlq replay --cause KeyError --yes
    """
    if stop and caution.dry_run:
        raise typer.BadParameter("It has no dry run.", param_hint="--stop")
    states = ("waiting", "held back") if force else ("waiting",)
    with _opened(app, given) as (letters, text, config):
        plan = letters.plan()
        letters.require_owner(plan, config.owner)
        earlier, standings = plan.replay, letters.standings()
        matching = choice.among(standings, text)
        chosen = [] if stop else [each.letter for each in matching if each.state in states]
        left = [] if stop else [each for each in matching if each.state in {"held back", "unfit"}.difference(states)]
        if caution.dry_run:
            ordered = [each.letter for each in matching if each.state == "ordered"]
            may_call = consent(yes=False, may_ask=not (caution.yes or caution.as_json))
            outcomes = try_letters(letters, sorted([*ordered, *chosen], key=lambda each: each.id), may_call)
        else:
            if caution.must_ask and chosen:
                print_listing([each for each in matching if each.state in states], text, show=0, as_json=False)
                confirm(f"Replay {plural(len(chosen), 'letter')} in {config.application_id}?")
            ids = {letter.id for letter in chosen}
            if earlier is not None:
                ids |= {each.letter.id for each in standings if covers(earlier.letters, each.letter.id)}
                _end_earlier(letters, earlier.number, stop=stop)
            if chosen and (order := letters.order([letter.id for letter in chosen])) is not None:
                err.print(f"Replaying {plural(len(chosen), 'letter')}. If this is interrupted, run it again.")
                _see_through(letters, order.number)
            outcomes = _among(letters.standings(), ids) if ids else []
        print_outcomes([*outcomes, *left], text, dry_run=caution.dry_run, as_json=caution.as_json)
    if not stop and any(each.state != "replayed" for each in (*outcomes, *left)):
        raise typer.Exit(INCOMPLETE)


@contextmanager
def _opened(app: str, given: Connection) -> Iterator[tuple[DeadLetters, LetterText, Config]]:
    found = App.find(app)
    config = connect(found, given.properties(), application_id=None)
    blueprint = found.blueprint(config)
    with DeadLetters.of(config, blueprint) as letters:
        yield letters, LetterText(blueprint), config


def _end_earlier(letters: DeadLetters, number: int, *, stop: bool) -> None:
    if stop:
        letters.close(number)
    else:
        err.print("An earlier replay is still open. It is finished first.")
        _see_through(letters, number)


def _see_through(letters: DeadLetters, number: int) -> None:
    hint_at = time.monotonic() + _HINT_SECONDS
    for partitions in letters.follow(number):
        if time.monotonic() >= hint_at:
            hint_at = time.monotonic() + 3 * _HINT_SECONDS
            names = ", ".join(f"{topic}/{partition}" for topic, partition in partitions[:5])
            err.print(
                f"Still waiting for {printable(names)}. The app must be running, on this release of Tailrace, with no "
                "task parked. It goes on without this command, and `dlq replay --stop` ends it."
            )
        time.sleep(_POLL_SECONDS)


def _among(standings: Sequence[Standing], ids: Collection[LetterId]) -> list[Standing]:
    return [each for each in standings if each.letter.id in ids]


def _dlq() -> None:
    """List an app's dead letters, and have them processed after a fix.

    Example:

        tailrace dlq list
    """


dlq = program(_dlq)
add_command(dlq, list_, name="list")
add_command(dlq, replay)
