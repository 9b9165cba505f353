"""An application in memory whose bug a test can fix, and the replay of its dead letters."""

from collections import Counter
from contextlib import contextmanager

from tailrace.coordination.replays import DeadLetters
from tailrace.testing.memory.system import WouldWait


class Bug:
    """A function that raises for the values that `hits` picks, until it is fixed."""

    def __init__(self, hits=lambda _value: True):
        self.hits = hits

    def __call__(self, value):
        if self.hits(value):
            raise ValueError("the bug")
        return value

    def fix(self):
        self.hits = lambda _value: False


@contextmanager
def dead_letters(app):
    with DeadLetters.of(app.config, app.blueprint, ports=app.ports) as letters:
        yield letters


def standings(app):
    with dead_letters(app) as letters:
        return letters.standings()


def states(app):
    return Counter(each.state for each in standings(app))


def between_commits(app, call):
    """A stepped test cannot block as a real client does, so it steps the workers until the call would not wait."""

    def attempt():
        try:
            return [call()]
        except WouldWait:
            return None

    return app.run_until(attempt)[0]


def order(app, wanted=("waiting",), chosen=lambda _letter: True):
    with dead_letters(app) as letters:
        ids = [each.letter.id for each in letters.standings() if each.state in wanted and chosen(each.letter)]
        return letters.order(ids)


def see_through(app):
    """The order that is open, if there is one."""
    with dead_letters(app) as letters:
        if (replay := letters.plan().replay) is not None:
            steps = None

            def advance():
                nonlocal steps
                current, steps = steps or letters.follow(replay.number), None
                waits_for, steps = next(current, None), current
                return waits_for is None

            app.run_until(lambda: between_commits(app, advance))


def replay(app, **choice):
    order(app, **choice)
    see_through(app)
    return states(app)
