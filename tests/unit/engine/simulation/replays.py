"""A person who replays the main topic's dead letters, and who may stop the replay, or leave it alone, at any point.

The reference run is sent each mended record where its task took the letter: before the record at the offset that was
committed with it.
"""

from contextlib import suppress

from tailrace.coordination.offset_notes import notes_of
from tailrace.coordination.replays import DeadLetters
from tailrace.letters import Letter
from tailrace.testing.memory.system import WouldWait
from tests.unit.engine.simulation.program import MAIN, MENDABLE_FLAWS


class Replays:
    def __init__(self, world):
        self._world = world
        self._unseen = []
        """The mended records' letters whose replay has yet to be committed."""
        self._ordered = set()

    def start(self, *, fixed):
        """Says whether there was a letter to replay."""
        world = self._world
        self.finish()
        doomed, committed = {each[:2]: each for each in world.feeder.doomed}, world.committed()
        with self._letters() as letters:
            # Under at_least_once a letter can be written for a record that is then taken again.
            chosen = [
                each.letter
                for each in letters.standings()
                if each.state == "waiting"
                and (each.letter.kind, each.letter.topic) == ("record", MAIN)
                and each.letter.offset < committed.get(each.letter.partition, 0)
                and (each.letter.partition, each.letter.offset) in doomed
                and (world.case.exactly_once or each.letter.origin.replay_of is None)
            ]
            if not chosen:
                return False
            order = letters.order([letter.id for letter in chosen])
        self._ordered |= {letter.id for letter in chosen}
        for letter in chosen:
            sent = doomed[letter.partition, letter.offset]
            if (fixed and sent.record.flaw in MENDABLE_FLAWS) or sent.id in world.program.mended:
                world.program.mended.add(sent.id)
                self._unseen.append((order.number, letter, sent))
        return True

    def stop(self):
        with suppress(WouldWait), self._letters() as letters:
            if (replay := letters.plan().replay) is not None:
                letters.close(replay.number)
                self._world.happened["a replay is stopped"] += 1

    def finish(self):
        """As when the command is run again."""
        if not self._ordered:
            return
        steps = None

        def is_closed():
            nonlocal steps
            current, steps = steps or self._follow(), None
            with suppress(WouldWait):
                waits_for, steps = next(current, None), current
                return waits_for is None
            return False

        self._world.run_until(is_closed)
        self._world.run_until(lambda: not any(each.is_open for each in self._world.cluster.transactions.values()))
        self.look()
        with self._letters() as letters:
            states = {each.letter.id: each.state for each in letters.standings()}
        self._world.happened.update(f"a letter is {states[id]}" for id in self._ordered)
        self._ordered, self._unseen = set(), []

    def look(self):
        """Call it before every commit, while the offsets are still those that went with the last."""
        offsets = self._world.cluster.offsets[self._world.config.application_id]
        for number, letter, sent in list(self._unseen):
            committed = offsets[MAIN, letter.partition]
            if (replayed := notes_of(committed).replayed) and replayed >= (number, letter.id):
                self._unseen.remove((number, letter, sent))
                if not self._is_superseded(letter):
                    self._world.feeder.take_again(sent, before=committed.offset)

    def _is_superseded(self, letter):
        history = self._world.cluster.topics[self._world.config.dead_letter_topic].history
        origins = (Letter.of(message).origin for message in history)
        return any((each.replay_of, each.outcome) == (letter.id, "superseded") for each in origins)

    def _follow(self):
        with self._letters() as letters:
            if (replay := letters.plan().replay) is not None:
                yield from letters.follow(replay.number)

    def _letters(self):
        return DeadLetters.of(self._world.config, self._world.blueprint, ports=self._world.ports)
