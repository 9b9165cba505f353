"""What a worker's earlier deaths tell about each input. No I/O."""

from collections.abc import Mapping

from msgspec import Struct

DEATHS_TO_PARK = 2


class Place(Struct, frozen=True):
    """A step, and where the program declares it."""

    step: str | None = None
    file: str | None = None
    line: int | None = None


class Suspect(Struct, frozen=True):
    deaths: int = 0
    place: Place = Place()


class Evidence(Struct, frozen=True):
    """About one partition of one topic."""

    committed: int = 0
    reached: int = -1
    """The highest offset that had been begun."""
    suspects: dict[int, Suspect] = {}
    """By offset."""

    def careful_to(self, start: int) -> int:
        """The last offset to take carefully, for a task that starts there. A reset may have moved it far away."""
        return self.reached if start >= self.committed else -1

    def is_fatal(self, offset: int) -> bool:
        return self.suspects.get(offset, Suspect()).deaths >= DEATHS_TO_PARK


def after_death(before: Mapping[int, Evidence], latest: Mapping[int, Evidence]) -> dict[int, Evidence]:
    """Adds what one more death has shown, and forgets what has since been committed. Both are by input."""
    merged = dict(before)
    for key, new in latest.items():
        old = before.get(key, Evidence())
        suspects = {offset: each for offset, each in old.suspects.items() if offset >= new.committed}
        for offset, suspect in new.suspects.items():
            suspects[offset] = Suspect(suspects.get(offset, Suspect()).deaths + 1, suspect.place)
        merged[key] = Evidence(new.committed, max(new.reached, old.careful_to(new.committed)), suspects)
    return {key: each for key, each in merged.items() if each.reached >= each.committed or each.suspects}
