"""Writes an explained record as a test for the driver, with the rows that it read and its tasks' clocks.

Whatever comes of a record or a name goes in by `repr`, so it stays data.
"""

from collections.abc import Iterator, Mapping

from tailrace.cli.explaining.explanation import Explanation
from tailrace.cli.explaining.saving import name_of_test
from tailrace.cli.records.places import Place
from tailrace.config import Config
from tailrace.errors import TailraceError
from tailrace.logs import redact
from tailrace.processors.pieces import is_owed_mark
from tailrace.processors.stateless import Peek
from tailrace.state.layout import ChangelogRecord
from tailrace.state.offset_metadata import decode_metadata

_PROPERTIES = "application.id", "default.key.serde", "default.value.serde", "schema.registry.url"


def driver_test(explanation: Explanation, module: str, config: Config, environment: Mapping[str, str]) -> str:
    """`environment` has the variables that the module may read as it is imported."""
    message, nodes = explanation.message, explanation.blueprint.graph.nodes
    if stopped := [step for step in explanation.outcome.not_called if not isinstance(nodes[step].operator, Peek)]:
        raise TailraceError(f"A test needs the rows that are read after step {stopped[0]}. Pass --yes to call it.")
    if partly := [name for name, backend in explanation.sandbox.state.watched if backend.missed_rows]:
        raise TailraceError(f"The record reads too much of store {partly[0]} for a test, so none was written.")
    place = Place(message.topic(), message.partition(), message.offset())
    properties = {name: redact(config.properties[name]) for name in _PROPERTIES if name in config.properties}
    headers = f", headers={message.headers()!r}" if message.headers() else ""
    piped = f"{message.key()!r}, {message.value()!r}, timestamp={message.timestamp()[1]}{headers}"
    lines = [
        f'"""{place}, with the rows that it read and the clocks of its tasks, as `tailrace explain` found them."""',
        "",
        "from pathlib import Path",
        "",
        "from tailrace.loading import load_topology",
        "from tailrace.testing import TopologyTestDriver",
        "",
        f"CONFIG = {properties!r}",
        *_rows(explanation),
        *_clocks(explanation),
        "",
        "",
        f"def {name_of_test(place)}({'monkeypatch' if environment else ''}):",
        *(f"    monkeypatch.setenv({name!r}, {value!r})" for name, value in environment.items()),
        f"    topology = load_topology({module!r}, Path(__file__).parent)",
        f"    with TopologyTestDriver(topology, CONFIG, wall_clock={explanation.sandbox.now_ms}) as driver:",
        "        driver.start_from(ROWS, CLOCKS)",
        f"        driver.input({place.topic!r}).pipe({piped})",
        "",
        *(f"        {line}" for line in _expectations(explanation)),
    ]
    return "".join(f"{line}\n" for line in lines)


def _rows(explanation: Explanation) -> Iterator[str]:
    by_store: dict[str, list[ChangelogRecord]] = {}
    for store, backend in explanation.sandbox.state.watched:
        if rows := backend.rows_read():
            by_store.setdefault(store, []).extend(rows)
    yield "ROWS = {"
    for store, rows in by_store.items():
        yield f"    {store!r}: ["
        yield from (f"        {row!r}," for row in rows)
        yield "    ],"
    yield "}"


def _clocks(explanation: Explanation) -> Iterator[str]:
    """The test has one partition, which gets the clocks of the first task that the record met for each topic."""
    clocks: dict[str, tuple[int, dict[str, int]]] = {}
    for recency in explanation.sandbox.state.recency.values():
        for topic, committed in recency.committed.items() if recency.stores else ():
            time, marks = decode_metadata(committed.metadata)
            clocks.setdefault(topic, (time, {name: mark for name, mark in marks.items() if not is_owed_mark(name)}))
    yield "CLOCKS = {"
    yield from (f"    {topic!r}: {each!r}," for topic, each in clocks.items())
    yield "}"


def _expectations(explanation: Explanation) -> Iterator[str]:
    outcome, outputs = explanation.outcome, explanation.outputs
    if outcome.failures:
        yield "# This fails until the code is mended. Then add what the record should give."
        yield 'assert driver.dropped.keys().isdisjoint({"skipped", "dead_letter"})'
        return
    yield "# This is what it gave. Change it to what it should give."
    for topic in dict.fromkeys([*explanation.blueprint.output_topics, *(each.topic() for each in outputs)]):
        sent = [(each.key(), each.value()) for each in outputs if each.topic() == topic]
        yield f"assert [(each.key, each.value) for each in driver.output({topic!r}).read(raw=True)] == {sent!r}"
    yield f"assert (driver.dropped, driver.unmatched) == {(dict(outcome.dropped), dict(outcome.unmatched))!r}"
