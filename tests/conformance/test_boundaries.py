"""Stores and outputs do not depend on where batches, commits, evictions and restarts fall. Needs no Java.

Each case runs once calmly, with a commit after every record and no cache, and then roughly, under a seeded schedule.
"""

import random
from collections import defaultdict
from typing import NamedTuple

import pytest

import tailrace
from tailrace.state.session import SessionLayout
from tailrace.state.versioned import VersionedLayout
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.conformance import ours
from tests.conformance.cases import CASES
from tests.conformance.extensions import EXTENSIONS
from tests.conformance.scripts import Send, Sent

LENGTH = 100
ALL = CASES | EXTENSIONS
# Caches that hold nothing, a few rows and everything.
UNFOLDED = {"statestore.cache.max.bytes": 0}
EVICTING = {"statestore.cache.max.bytes": 1500, "statestore.uncommitted.max.bytes": 20_000}
ROOMY = {"statestore.cache.max.bytes": 10_000_000}


class Outcome(NamedTuple):
    outputs: dict[str, list[Sent]]
    changelogs: dict[str, dict]
    stores: dict[str, list]


def calmly(driver):
    driver.settle()


def roughly(chance, *, restart_odds):
    def work(driver):
        while True:
            taken = driver.process(chance.choice([1, 1, 2, 3, 8, 30]))
            if chance.random() < 0.4:
                driver.commit()
            if chance.random() < restart_odds:  # which loses whatever was not committed just now
                driver.restart(keep_disk=chance.random() < 0.5)
            elif taken == 0:
                driver.commit()
                if driver.process(1) == 0:
                    return driver.settle()

    return work


def order_depends_on_commits(case, blueprint):
    """Whether a task reads both a topic that the app writes and another: then commits decide how the two mix."""
    written = {*blueprint.internal_topics, *case.outputs}
    return any(len(each.topics) > 1 and written.intersection(each.topics) for each in blueprint.subtopologies)


def run(case, script, config, work, *, one_by_one) -> Outcome:
    topology = case.topology(tailrace)
    blueprint = Blueprint(topology, "test")
    with TopologyTestDriver(topology, config) as driver:
        for step in script:
            ours.write(driver, step)
            if one_by_one:
                work(driver)
        work(driver)
        stores = [store for each in blueprint.subtopologies for store in each.stores]
        return Outcome(
            ours.drain(driver, case.outputs),
            {store.changelog: logged_rows(driver, blueprint, store) for store in stores if store.changelog is not None},
            {store.spec.name: list(driver.store(store.spec.name).all()) for store in stores if store.spec.queryable},
        )


def logged_rows(driver, blueprint, store):
    log = without_past_holds(ours.drain(driver, [store.changelog]).get(store.changelog, []))
    if isinstance(store.spec.layout, VersionedLayout):
        return {(record.key, record.timestamp): record for record in log}
    if isinstance(store.spec.layout, SessionLayout):  # a session's time is in its key, and nothing reads the record's
        return compacted(record._replace(timestamp=None) for record in log)
    return compacted(log)


def without_past_holds(log):
    """A release that is cut by a commit holds its store's time, which the records of that commit say in a header.

    The next record without one ends the hold, so only those after the last such record bear on a restored store.
    """
    holds = [any(name == "tailrace.time" for name, _ in record.headers) for record in log]
    ended = max((place for place, is_held in enumerate(holds) if not is_held), default=0)
    return [
        record._replace(headers=tuple(each for each in record.headers if each[0] != "tailrace.time"))
        for record in log[:ended]
    ] + log[ended:]


def compacted(log):
    return {key: record for key, record in {record.key: record for record in log}.items() if record.value is not None}


def assert_is_a_folding_of(folded: list[Sent], full: list[Sent]):
    """Each key ends at the same row, by way of some of the same updates."""
    assert compacted(folded) == compacted(full)
    updates = defaultdict(list)
    for record in full:
        updates[record.key].append(record)
    remaining = {key: iter(records) for key, records in updates.items()}
    for record in folded:
        assert record.value is None or record in remaining[record.key], f"{record} is new, or out of order"


@pytest.mark.parametrize("case", ALL.values(), ids=ALL)
def test_boundaries_do_not_matter(case, seed):
    script = [step for step in case.random(f"{case.name} {seed}", LENGTH) if isinstance(step, Send)]
    one_by_one = order_depends_on_commits(case, Blueprint(case.topology(tailrace), "test"))
    calm = run(case, script, UNFOLDED, calmly, one_by_one=one_by_one)
    assert calm.outputs

    odds = 0.008 if one_by_one else 0.08
    for config in (UNFOLDED, EVICTING, ROOMY):
        work = roughly(random.Random(f"{case.name} {seed} {config}"), restart_odds=0 if case.forgets else odds)
        rough = run(case, script, config, work, one_by_one=one_by_one)

        assert rough.stores == calm.stores, config
        assert rough.changelogs == calm.changelogs, config
        for topic in case.outputs:
            if case.folds and config is not UNFOLDED:
                assert_is_a_folding_of(rough.outputs.get(topic, []), calm.outputs.get(topic, []))
            else:
                assert rough.outputs.get(topic) == calm.outputs.get(topic), config
