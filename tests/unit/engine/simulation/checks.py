"""Compares a run with its reference: for equality where the manual promises that, and elsewhere for what it does."""

import json
from collections import Counter, defaultdict

from tests.unit.engine.simulation import outcome
from tests.unit.engine.simulation.feeder import FORGED
from tests.unit.engine.simulation.flow import REJECTED, Flow, Promise
from tests.unit.engine.simulation.program import MAIN
from tests.unit.engine.simulation.world import Violation

_REJECTED = json.dumps(REJECTED).encode()
_ZEROS = (b"0", bytes(8))
_CRASHES = ("kill", "long_absence", "outage", "failed_abort", "unknown_commit", "disk_error")
_FAIL_AT_THE_SOURCE = ("garbage", "future")


class Expected:
    """What the reference run has left."""

    def __init__(self, world):
        self.results = {topic: outcome.results(world, topic) for topic in world.program.outputs}
        self.rows = {(name, partition): rows for name, partition, _, rows in outcome.copies(world)}


def check(world, expected):
    _check_stores(world, expected.rows)
    for topic, flow in world.program.outputs.items():
        results = outcome.results(world, topic)
        _check_headers(topic, flow, results)
        _check_output(world, topic, flow, [_without_forgery(each) for each in results], expected.results[topic])
        world.happened["results"] += len(results)
    _check_dead_letters(world)
    _check_calls(world)
    for constant, original in world.program.constants:
        _require_equal("a shared object was changed", "the object", constant, original)


def _require(holds, rule, where, got, expected):
    if not holds:
        raise Violation(rule, f"{where}\n     got {got}\nexpected {expected}")


def _require_equal(rule, where, got, expected):
    _require(got == expected, rule, where, got, expected)


def _may_have_lost_a_disk(world):
    """Or its last commit."""
    return world.has_moved_a_task or any(world.happened[fault] for fault in _CRASHES)


# Stores


def _check_stores(world, expected):
    active = set()
    for name, partition, role, rows in outcome.copies(world):
        flow, where = world.program.steps.get(name.partition("-")[0]), f"the {role} copy of {name}/{partition}"
        promise, right = Promise.LAST if flow is None else flow.promise, expected[name, partition]
        if promise is Promise.AT_MOST and _may_have_lost_a_disk(world):
            _require_no_higher(where, [row[:2] for row in rows], [row[:2] for row in right])
        elif promise is not Promise.UNTIL_RESTART or not world.has_restarted_a_task:
            _require_equal("a store differs", where, _certain(rows, promise), _certain(right, promise))
        world.happened[f"rows of {role} stores"] += len(rows)
        active |= {(name, partition)} if role == "active" else set()
    _require_equal("a store is missing", "the active stores", active, set(expected))


def _certain(rows, promise):
    if promise is Promise.ORDER:
        return rows
    return [row[:2] for row in rows if promise is not Promise.LAST_NONZERO or row.value not in _ZEROS]


def _require_no_higher(where, counts, right):
    highest = dict(right)
    holds = all(count <= highest.get(key, b"") for key, count in counts)  # big-endian, so bytes compare as numbers
    _require(holds, "a count without a changelog is too high", where, counts, right)


# Outputs


def _check_output(world, topic, flow, got, right):
    promise, once = flow.promise, world.case.exactly_once
    # Outside the transaction, what a record gave or released before it failed cannot be taken back.
    # Nor can what it gave before a reset passed over it.
    fails_midway = any(each.record.flaw not in _FAIL_AT_THE_SOURCE for each in world.feeder.doomed)
    may_have_strays = not once and (fails_midway or world.feeder.has_moved)
    if promise in (Promise.AT_LEAST, Promise.UNTIL_RESTART) and not world.has_restarted_a_task:
        promise = Promise.ORDER
    if promise is Promise.AT_MOST and not _may_have_lost_a_disk(world):
        promise = Promise.ORDER
    if promise is Promise.UNTIL_RESTART:
        return
    if promise is Promise.AT_MOST:
        if not may_have_strays:
            _require_no_higher(topic, [each[:2] for each in got], [each[:2] for each in right])
    elif promise is Promise.AT_LEAST:
        _require_all(topic, got, right)
    elif promise in (Promise.LAST, Promise.LAST_NONZERO):
        _check_last(topic, got, right, once, absent=(None, *(_ZEROS if promise is Promise.LAST_NONZERO else ())))
    elif flow.may_fold and world.config.folding:
        _check_folded(topic, flow, got, right, once, may_have_strays)
    else:
        _check_every_record(world, topic, promise, got, _accepted(right), may_have_strays)


def _check_every_record(world, topic, promise, got, right, may_have_strays):
    if not world.case.exactly_once:
        _require_all(topic, got, right)
        _require(may_have_strays or set(got) <= set(right), "a result is wrong", topic, got, right)
    elif promise is Promise.BAG:
        _require_equal("the results differ", topic, Counter(got), Counter(right))
    elif world.case.partitions == 1:
        _require_equal("the results differ", topic, got, right)
    else:
        _require_equal("the results differ", topic, _by_key(got), _by_key(right))


def _require_all(topic, got, right):
    _require(Counter(got) >= Counter(right), "a result is missing", topic, got, right)


def _check_folded(topic, flow, got, right, once, may_have_strays):
    """Any update but a key's last may be left out."""
    got, right = ([each._replace(headers=()) for each in results] for results in (got, right))
    if flow.asked_to_fold:  # a table's filter deletes a row at the first update that it sees fail
        got, right = ([_undated_if_a_delete(each) for each in results] for results in (got, right))
    _check_last(topic, got, right, once, absent=(None,))
    every_update = _by_key(right)
    for key, updates in _by_key(got).items():
        remaining = iter(every_update.get(key, ())) if once else every_update.get(key, ())
        holds = may_have_strays or all(update in remaining for update in updates)
        _require(holds, "an update is wrong, repeated or out of order", topic, updates, every_update.get(key))


def _undated_if_a_delete(result):
    return result._replace(timestamp=0) if result.value is None else result


def _check_last(topic, got, right, once, absent):
    updates, last = _by_key(got), {each.key: each.value for each in right}
    for key in [*last, *updates]:
        values, value = [each.value for each in updates.get(key, ())] or [None], last.get(key)
        # At least once, a zombie may repeat an old update after the last.
        candidates = values[-1:] if once else values if key in last else [None]
        holds = value == _REJECTED or any(each == value or (each in absent and value in absent) for each in candidates)
        _require(holds or (not once and value in absent), "a last value differs", f"{key} in {topic}", values, value)


def _by_key(results):
    by_key = defaultdict(list)
    for each in results:
        by_key[each.key].append(each)
    return dict(by_key)


def _accepted(results):
    return [each for each in results if each.value != _REJECTED]


# Headers, dead letters and calls


def _without_forgery(result):
    return result._replace(headers=tuple(header for header in result.headers if header != FORGED))


def _check_headers(topic, flow, results):
    for each in results:
        ours = [name for name, _ in _without_forgery(each).headers if name.startswith("tailrace.")]
        _require_equal("one of our headers has leaked", topic, ours, [])
        if flow.has_input_keys and (tenant := dict(each.headers).get("tenant")) is not None:
            _require_equal("a result has another key's headers", topic, tenant, (each.key or b"").partition(b"@")[0])


def _check_dead_letters(world):
    """One for each bad input record. Those of results that fail by themselves depend on the folding."""
    policy = world.case.on_error
    if policy not in ("dead_letter", "function"):
        return
    got = Counter()
    for letter in outcome.results(world, world.config.dead_letter_topic):
        _check_headers("a dead letter", Flow(None, has_input_keys=False), [letter])
        about = {name.removeprefix("__streams.errors."): value for name, value in letter.headers}
        is_first = "replay_of" not in json.loads(about["tailrace.origin"])
        if is_first and about["topic"] == MAIN.encode() and about["message"] != REJECTED.encode():
            got[int(about["partition"]), int(about["offset"])] += 1
    right, possible = (
        Counter(each[:2] for each in records if policy == "dead_letter" or each.record.flaw == "garbage")
        for records in (world.feeder.failures, world.feeder.doomed)
    )
    holds = got == right if world.case.exactly_once else got >= right and got.keys() <= possible.keys()
    _require(holds, "the dead letters differ", "by partition and offset", got, right)
    world.happened["dead letters"] += len(got)


def _check_calls(world):
    """A skipped record must not cost the others their finished calls. Other aborts may."""
    flaws = {each.flaw for each in world.case.inputs}
    only_skips = world.case.on_error != "fail" and not flaws & {"flaky", "huge"}
    if only_skips and not world.has_restarted_a_task and not world.happened["abort"]:
        repeated = {id: count for id, count in world.program.calls.items() if count > 1}
        _require_equal("map_async's calls were repeated", "by record", repeated, {})
        world.happened["calls"] += len(world.program.calls)
