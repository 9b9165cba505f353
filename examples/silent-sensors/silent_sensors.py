"""Each sensor's calibrated readings by the minute, and word of it going silent for five minutes, and coming back."""

from dataclasses import dataclass
from datetime import timedelta

from tailrace import Processor, Record, StreamsBuilder, TimeWindows, Windowed, stores

SILENCE_MS = 5 * 60_000


@dataclass
class Minute:
    count: int = 0
    sum: float = 0.0
    low: float | None = None
    high: float | None = None


def add(_sensor: str, reading: float, minute: Minute) -> Minute:
    low, high = (reading, reading) if minute.low is None or minute.high is None else (minute.low, minute.high)
    return Minute(minute.count + 1, minute.sum + reading, min(low, reading), max(high, reading))


def summary(window: Windowed[str], minute: Minute) -> tuple[str, dict[str, float | None]]:
    return window.key, {
        "minute": window.start,
        "min": minute.low,
        "mean": minute.sum / minute.count,
        "max": minute.high,
    }


class Presence(Processor):
    def process(self, record: Record[str, float]) -> None:
        if self.context.store("offline").delete(record.key) is not None:
            self.context.forward(record.replace(value="back"))
        self.context.set_timer(record.key, self.context.stream_time + SILENCE_MS)

    def on_timer(self, key: str, timestamp: int) -> None:
        self.context.store("offline").put(key, timestamp)
        self.context.forward(Record(key, "offline", timestamp))


# A sensor with a wild clock goes to the dead letters. Time moves on when a whole site is dark, but not in a backlog.
builder = StreamsBuilder(on_error="dead_letter")
readings = builder.stream(
    "readings", value=float, idle=timedelta(seconds=30), max_future=timedelta(minutes=5)
).drop_nulls()
offsets = builder.table("calibrations", value=float, name="calibrations", preload=True)

(
    readings.left_join(offsets, lambda reading, offset: reading + (offset or 0), value=float)
    .group_by_key()
    .windowed_by(TimeWindows(timedelta(minutes=1), grace=timedelta(seconds=30)), late="late-readings")
    .aggregate(Minute, add, name="minutes", emit="close")
    .to_stream()
    .map(summary)
    .to("readings-per-minute")
)
readings.process(Presence, stores=[stores.key_value("offline", value=int)], name="presence").to("presence", value=str)
