"""Keeps a status that the data loop published a while ago from passing for live. Any thread may call this.

The loop publishes about once a second, and works lags out from what Kafka has told it. So there are two ways to be old:

1. Kafka is silent. Any amount of input may be piling up, so lags are unknown.
2. One call holds the loop. The topic monitor still learns where the inputs end, so lags go by that. The autoscaler
   needs them for an application whose every record takes seconds. After half a minute they are unknown all the same,
   since more pods would not help a call that hangs.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from tailrace.engine.connection import Connection
from tailrace.engine.loop import DataLoop
from tailrace.ports import Partition
from tailrace.spec.status import STALE_SECONDS, Input, Staleness, StaleReason, Task, WorkerStatus

_HUNG_SECONDS = 30.0
_ENDS_LIFETIME_MS = 6000  # two of the monitor's rounds


def up_to_date(worker: WorkerStatus, age: float, connection: Connection, loop: DataLoop) -> WorkerStatus:
    """`age` is the seconds since the loop published it."""
    stale, ends = _staleness(worker, age, connection, loop), connection.monitor.ends
    if stale is None and not worker.is_cut_off:
        return worker
    is_only_held = stale is not None and stale.reason == StaleReason.HELD and not worker.is_cut_off
    if is_only_held and age < _HUNG_SECONDS and connection.clock.wall_ms() - ends.asked_at_ms <= _ENDS_LIFETIME_MS:
        return replace(worker, stale=stale, tasks=[_task_by(ends.offsets, task, age) for task in worker.tasks])
    return replace(worker, stale=stale, tasks=[task.without_lags() for task in worker.tasks])


def _staleness(worker: WorkerStatus, age: float, connection: Connection, loop: DataLoop) -> Staleness | None:
    if (silence := connection.coordinator.seconds_unheard) >= STALE_SECONDS:
        message = "Kafka does not answer, so the lag is unknown."
        return Staleness(reason=StaleReason.NO_KAFKA, message=message, seconds=silence)
    if worker.tasks and age >= STALE_SECONDS + connection.config.poll_ms / 1000:  # an idle loop waits for poll.ms
        message = f"The data loop is held at {loop.whereabouts()}."
        return Staleness(reason=StaleReason.HELD, message=message, seconds=age, step=loop.running_step())
    return None


def _task_by(ends: Mapping[Partition, int], task: Task, age: float) -> Task:
    inputs = [_input_by(ends.get((each.topic, each.partition)), each, age) for each in task.inputs]
    is_caught_up = bool(inputs) and all(each.lag == 0 for each in inputs)
    behind = 0.0 if is_caught_up else _aged(task.event_time_lag_seconds, age)
    return replace(task.without_lags(), inputs=inputs, event_time_lag_seconds=behind)


def _input_by(end: int | None, published: Input, age: float) -> Input:
    if end is None or published.offset is None or published.lag is None:
        return replace(published, lag=None, lag_seconds=None)
    lag = max(end - published.offset, published.lag)
    return replace(published, lag=lag, lag_seconds=0.0 if lag == 0 else _aged(published.lag_seconds, age))


def _aged(seconds_behind: float | None, age: float) -> float | None:
    """If it was not behind then, the times of the records that have come since are unknown."""
    return None if seconds_behind is None or seconds_behind == 0 else seconds_behind + age
