"""The rules of a few operators, by brute force: everything is kept for ever, and searched in full.

They stand in for Java where Java is wrong. Each takes a script, and yields the `(key, value, timestamp)`s of each step.
"""

from collections import Counter


def _bounds(key, start, end):
    return f"{key}[{start},{end}]"


def time_windows(script, size, advance, grace, emit):
    now, totals, finished = -1, {}, set()
    for _, key, value, time, _ in script:
        if key is None:
            yield []
            continue
        now, updated = max(now, time), []
        for start in range(0, time + 1, advance):
            if time < start + size and start + size > now - grace:
                total, newest = totals.get((key, start), ("0", time))
                totals[key, start] = f"{total}+{value}", max(newest, time)
                updated.append((key, start))
        closed = {(key, start) for key, start in totals if start + size <= now - grace} - finished
        finished |= closed
        yield [(_bounds(k, s, s + size), *totals[k, s]) for k, s in (updated if emit == "update" else closed)]


def sliding_counts(script, difference, grace, emit):
    now, accepted, windows, finished = -1, {}, {}, set()
    for _, key, value, time, _ in script:
        updated = []
        if key is None or value is None:
            yield []
            continue
        now = max(now, time)
        if time + difference >= now - grace:
            times = accepted.setdefault(key, [])
            times.append(time)
            for start in {max(0, each - difference) for each in times} | {each + 1 for each in times}:
                inside = [each for each in times if start <= each <= start + difference]
                state = (f"{len(inside)}", max(inside, default=0))
                if inside and start + difference >= now - grace and windows.get((key, start)) != state:
                    windows[key, start] = state
                    updated.append((key, start))
        closed = {(key, start) for key, start in windows if start + difference < now - grace} - finished
        finished |= closed
        yield [(_bounds(k, s, s + difference), *windows[k, s]) for k, s in (updated if emit == "update" else closed)]


def session_counts(script, gap, grace, emit):
    """A session is kept for one gap after it has closed, for the oldest record that is still taken to reach."""
    now, sessions = -1, {}
    for _, key, _, time, _ in script:
        if key is None:
            yield []
            continue
        now = max(now, time)
        expired = [each for each in sessions if each[2] < now - grace - gap * (1 if emit == "close" else 2)]
        final = [(_bounds(*each), f"{sessions.pop(each)}", each[2]) for each in expired]
        near = [(k, start, end) for k, start, end in sessions if k == key and start - gap <= time <= end + gap]
        start, end = min([time, *(each[1] for each in near)]), max([time, *(each[2] for each in near)])
        if end < now - grace - gap:
            yield []
            continue
        sessions[key, start, end] = count = 1 + sum(sessions.pop(each) for each in near)
        removed = [] if start == end else [(_bounds(*each), None, each[2]) for each in near]
        yield final if emit == "close" else [*removed, (_bounds(key, start, end), f"{count}", end)]


def outer_join(script, before, after, grace):
    now, seen, waiting = -1, [], []

    def alone(record):
        value = f"{record.value}&None" if record.topic == "in" else f"None&{record.value}"
        return record.key, value, record.timestamp

    def is_due(record):
        return record.timestamp + (after if record.topic == "in" else before) + grace < now

    def sides(one, other):
        return (one, other) if one.topic == "in" else (other, one)

    def is_in_window(left, right):
        return left.key == right.key and -before <= right.timestamp - left.timestamp <= after

    for record in script:
        topic, key, value, time, _ = record
        now = max(now, time)
        if key is None or value is None:
            yield [] if value is None else [alone(record)]
            continue
        due = [each for each in waiting if time == now and is_due(each)]
        results = list(map(alone, due))
        # Each side's store keeps records for a span of time behind its own newest.
        others = [each for each in seen if each.topic != topic]
        oldest = max((each.timestamp for each in others), default=0) - max(before + after - 1, before, after) - grace
        partners = [each for each in others if is_in_window(*sides(record, each)) and each.timestamp >= oldest]
        for partner in partners:
            left, right = sides(record, partner)
            results.append((key, f"{left.value}&{right.value}", max(time, partner.timestamp)))
        waiting = [each for each in waiting if each not in due and each not in partners]
        if not partners:
            if is_due(record):
                results.append(alone(record))
            else:
                waiting.append(record)
        seen.append(record)
        yield results


def keyless_left_join(script):
    """A record with no key can never have a partner, so it has nothing to wait for."""
    for topic, _, value, time, _ in script:
        yield [(None, f"{value}&None", time)] if topic == "in" and value is not None else []


def keys_by_parity_of_count(script):
    counts, newest = Counter(), Counter()
    for _, key, value, time, _ in script:
        if key is None or value is None:
            yield []
            continue
        counts[key] += 1
        newest[key] = max(newest[key], time)
        parities = [counts[key] % 2] if counts[key] == 1 else [0, 1]
        for parity in parities:
            newest[parity] = max(newest[parity], newest[key])
        yield [(f"{p}", f"{sum(count % 2 == p for count in counts.values())}", newest[p]) for p in parities]


def keys_by_suppressed_value(script, wait):
    now, held, rows, newest = -1, {}, {}, Counter()
    for _, key, value, time, _ in script:
        results = []
        if key is not None:
            now = max(now, time)
            held[key] = held.get(key, [time])[0], value, time
        for _, row in sorted((since, row) for row, (since, _, _) in held.items() if since <= now - wait):
            old, (_, rows[row], updated) = rows.get(row), held.pop(row)
            for group in {old, rows[row]} - {None}:
                newest[group] = max(newest[group], updated)
                results.append((group, f"{list(rows.values()).count(group)}", newest[group]))
        yield results
