"""Window definitions. Each knows its Java counterpart, and the serde that Java gives its keys.

Java has no default grace, so a case must state one.
"""

from .values import duration, kstream


class TimeWindows:
    def __init__(self, size, advance=None, *, grace):
        self.size = duration(size)
        self.java = kstream.TimeWindows.ofSizeAndGrace(self.size, duration(grace))
        if advance is not None:
            self.java = self.java.advanceBy(duration(advance))

    def key_serde(self, inner):
        return kstream.WindowedSerdes.TimeWindowedSerde(inner, self.size.toMillis())


class SlidingWindows(TimeWindows):
    def __init__(self, difference, grace):
        self.size = duration(difference)
        self.java = kstream.SlidingWindows.ofTimeDifferenceAndGrace(self.size, duration(grace))


class SessionWindows:
    def __init__(self, gap, grace):
        self.java = kstream.SessionWindows.ofInactivityGapAndGrace(duration(gap), duration(grace))

    def key_serde(self, inner):
        return kstream.WindowedSerdes.SessionWindowedSerde(inner)


class JoinWindows:
    def __init__(self, difference=None, *, before=None, after=None, grace):
        widest = max(before, after) if difference is None else difference
        self.java = kstream.JoinWindows.ofTimeDifferenceAndGrace(duration(widest), duration(grace))
        if difference is None:
            self.java = self.java.before(duration(before)).after(duration(after))
