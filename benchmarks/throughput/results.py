"""The file of results. It is saved after every measurement, so an interrupted run keeps what it has."""

import statistics
from pathlib import Path

import msgspec


class Measurement(msgspec.Struct, omit_defaults=True):
    figure: str
    job: str
    engine: str
    run: str  # when the command that measured it began
    values: dict[str, float] = {}
    failure: str | None = None


class Results(msgspec.Struct):
    hardware: str
    measurements: list[Measurement] = []

    @classmethod
    def load(cls, file: Path) -> "Results":
        return msgspec.json.decode(file.read_bytes(), type=cls)

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")

    def add(self, new: Measurement) -> None:
        """Repeats accumulate; what an earlier run measured of the same thing is dropped."""
        earlier = [old for old in self.of(new.figure, new.job, new.engine) if old.run != new.run]
        self.measurements = [*(old for old in self.measurements if old not in earlier), new]

    def of(self, figure: str, job: str, engine: str) -> list[Measurement]:
        return [each for each in self.measurements if (each.figure, each.job, each.engine) == (figure, job, engine)]

    def values(self, figure: str, job: str, engine: str, name: str) -> list[float]:
        return [each.values[name] for each in self.of(figure, job, engine) if each.failure is None]

    def median(self, figure: str, job: str, engine: str, name: str) -> float | None:
        values = self.values(figure, job, engine, name)
        return statistics.median(values) if values else None

    def ratios(self, figure: str, job: str, engines: tuple[str, str], name: str) -> list[float]:
        """The first engine's value over the second's, for each turn in which both were measured side by side."""
        turns = zip(*(self.of(figure, job, engine) for engine in engines), strict=False)
        return [
            one.values[name] / other.values[name]
            for one, other in turns
            if one.run == other.run and one.failure is None and other.failure is None
        ]
