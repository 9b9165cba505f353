"""An app's load, measured over a stretch in which nothing disturbed it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean

from tailrace_operator.plan.pods import Pod, reports, total_lag, unrest


@dataclass(frozen=True)
class Sample:
    time: datetime
    pods: frozenset[str]
    lag: int
    processed: float
    busy: float

    @classmethod
    def take(cls, pods: Sequence[Pod], now: datetime) -> "Sample | None":
        """None if any figure is unknown, or would mislead."""
        lag = total_lag(pods)
        rates = [report.input_rate for report in reports(pods) if report.input_rate is not None]
        busy = [report.busy_fraction for report in reports(pods) if report.busy_fraction is not None]
        if lag is None or unrest(pods) is not None or not len(rates) == len(busy) == len(pods):
            return None
        return cls(now, frozenset(pod.uid for pod in pods), lag, sum(rates), fmean(busy))


@dataclass(frozen=True)
class Load:
    lag: int
    processed: float
    """Records a second."""
    arriving: float
    """Records a second: those processed, and those by which the lag grew."""
    busy: float

    @classmethod
    def over(cls, window: timedelta, samples: Sequence[Sample], pods: Sequence[Pod]) -> "Load | None":
        """None until these very pods have been sampled for a whole window."""
        uids = frozenset(pod.uid for pod in pods)
        recent: list[Sample] = []
        for sample in reversed(samples):
            if sample.pods != uids:
                break
            recent.append(sample)
            if (span := recent[0].time - sample.time) >= window:
                processed = fmean(each.processed for each in recent)
                growth = (recent[0].lag - sample.lag) / span.total_seconds()
                return cls(recent[0].lag, processed, max(processed + growth, 0), fmean(each.busy for each in recent))
        return None
