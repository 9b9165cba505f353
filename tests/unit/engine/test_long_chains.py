"""A chain may have 1,000 steps of any kind, and one more is refused at the line that adds it."""

import subprocess
import sys

import msgspec
import pytest

from tailrace import Processor, StreamsBuilder, TimeWindows, Topology, TopologyError
from tailrace.server.worker.graph_builder import graph_of
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.driving import ms, pairs, values

pytestmark = pytest.mark.slow

APP = """from tailrace import StreamsBuilder

builder = StreamsBuilder()
stream = builder.stream("in", key=str, value=str)
for _ in range({steps}):
    stream = stream.map_values(str.upper)
stream.group_by_key().count(name="n")
"""


@pytest.fixture(autouse=True)
def default_recursion_limit():
    """A long chain raises it for the whole process."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(before)


class AddOne(Processor):
    def process(self, record):
        self.context.forward(record.replace(value=record.value + 1))


def add_one(value):
    return value + 1


async def add_one_later(value):
    return value + 1


def branched(stream):
    even, odd = stream.branch(lambda _key, value: value % 2 == 0)
    return even.map_values(add_one).merge(odd.map_values(add_one))


def reduced(stream):
    totals = stream.group_by_key(value=int).reduce(lambda _total, value: value, store="memory")
    return totals.map_values(add_one).to_stream()


def mixed(stream):
    return reduced(branched(stream.filter(lambda *_: True)).process_values(AddOne).flat_map_values(lambda v: [v + 1]))


LINKS = {  # how to make a chain longer, by how many steps that does, and what it adds to a value
    "map_values": (lambda stream: stream.map_values(add_one), 1, 1),
    "filter": (lambda stream: stream.filter(lambda _key, value: value >= 0), 1, 0),
    "flat_map_values": (lambda stream: stream.flat_map_values(lambda value: [value + 1]), 1, 1),
    "process": (lambda stream: stream.process(AddOne), 1, 1),
    "map_batch": (lambda stream: stream.map_batch(lambda batch: [value + 1 for value in batch]), 1, 1),
    "map_async": (lambda stream: stream.map_async(add_one_later), 1, 1),
    "branch": (branched, 4, 1),
    "mixed": (mixed, 10, 4),
}


def chain(kind, steps=1000, on_error="fail"):
    builder = StreamsBuilder(on_error)
    stream, (extend, length, _) = builder.stream("in", key=str, value=int), LINKS[kind]
    for _ in range(steps // length):
        stream = extend(stream)
    return builder, stream


@pytest.mark.parametrize("kind", LINKS)
def test_the_longest_chain_runs_and_one_step_more_is_refused(kind):
    builder, stream = chain(kind)
    stream.to("out", key=str, value=int)
    with pytest.raises(TopologyError, match="'extra' would follow 1,000 other steps in a row"):
        stream.map_values(add_one, name="extra")
    _, length, added = LINKS[kind]
    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe("a", 0)
        driver.input("in").pipe("a", 1)
        assert values(driver) == [1000 // length * added, 1000 // length * added + 1]


def test_it_is_described_locked_and_drawn():
    builder, stream = chain("mixed")
    stream.to("out", value=int)
    topology = builder.build()
    blueprint = Blueprint(topology, "app")
    steps = len(topology.graph.nodes)
    assert topology.describe().count("Processor: ") == steps - 2
    assert topology.describe("mermaid").count("\n    step") == steps
    assert len(blueprint.lock().stores) == 100
    assert len(msgspec.json.decode(msgspec.json.encode(graph_of(blueprint)))["nodes"]) == steps


def test_the_commands_lock_and_check_it(tmp_path):
    def tailrace(*arguments):
        command = [sys.executable, "-m", "tailrace", *arguments, "app:builder"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    (tmp_path / "app.py").write_text(APP.format(steps=999))
    (tmp_path / "old.lock").write_text(tailrace("describe", "--format", "lock").stdout)
    checked = tailrace("check", "--against", "old.lock")
    assert checked.returncode == 0, checked.stderr

    (tmp_path / "app.py").write_text(APP.format(steps=1000))
    refused = tailrace("check")
    assert refused.returncode == 1
    assert "would follow 1,000 other steps" in " ".join(refused.stderr.split())
    assert "app.py:7" in refused.stderr


def test_a_table_with_no_store_is_looked_up_and_regrouped_through_all_its_steps():
    builder = StreamsBuilder()
    table = builder.table("rows", key=str, value=int)
    for _ in range(499):
        table = table.map_values(add_one).filter(lambda _key, value: value > 0)
    builder.stream("in", key=str, value=int).join(table, lambda left, right: left + right).to("out", value=int)
    table.group_by(lambda _key, value: (str(value), value), key=str, value=int).count().to_stream().to("counts")
    with TopologyTestDriver(builder) as driver:
        driver.input("rows").pipe("a", 0)
        driver.input("rows").pipe("a", 1)
        driver.input("in").pipe("a", 1000)
        assert values(driver) == [1500]
        assert dict(pairs(driver, "counts")) == {"499": 0, "500": 1}


def test_workers_check_keys_along_it_and_set_aside_a_record_that_fails_at_its_end(stepped):
    builder, stream = chain("filter", 997, on_error="dead_letter")
    counts = stream.map_values(lambda value: 1 // value).group_by_key().count(name="n")
    counts.to_stream().to("out")
    app = stepped(builder, partitions=2)
    for value in (1, 0, 1):
        for key in "abcd":
            app.send("in", key, value)
    app.start()
    app.settle()
    assert app.counts() == dict.fromkeys("abcd", 2)
    assert len(app.read(app.config.dead_letter_topic, value=bytes)) == 4


def test_a_window_that_closes_into_the_deepest_stack_fails_by_itself():
    builder = StreamsBuilder(on_error="dead_letter")
    windows = builder.stream("in", key=str, value=int).group_by_key().windowed_by(TimeWindows(ms(10), grace=ms(0)))
    stream = windows.count(emit="close").to_stream()
    for _ in range(997):
        stream = stream.process(AddOne)
    stream.map(lambda window, value: (window.key, value // (value - 999))).to("out", key=str, value=int)
    with TopologyTestDriver(builder) as driver:
        for key, timestamp in (("a", 1), ("a", 2), ("b", 3), ("b", 4), ("b", 5), ("c", 20)):
            driver.input("in").pipe(key, 0, timestamp)
        assert pairs(driver) == [("b", 1000)]
        assert len(values(driver, "test-dead-letters")) == 1


def test_json_that_is_nested_too_deeply_still_fails_by_itself():
    builder = StreamsBuilder(on_error="skip")
    stream = builder.stream("in")
    for _ in range(1000):
        stream = stream.map_values(lambda value: value)
    stream.to("out")
    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe("deep", b"[" * 100_000 + b"]" * 100_000)
        driver.input("in").pipe("flat", [1])
        assert pairs(driver) == [("flat", [1])]


DEEP_IN_A_THREAD = """from concurrent.futures import ThreadPoolExecutor
import msgspec

failure = ThreadPoolExecutor().submit(msgspec.json.decode, b'{"a":' * 100_000).exception()
assert isinstance(failure, RecursionError)
"""


def test_another_thread_survives_such_json_where_threads_have_small_stacks():
    """glibc gives a thread 2 MiB under `ulimit -s unlimited`, as under this limit. Queries decode in threads."""
    program = APP.format(steps=999) + DEEP_IN_A_THREAD
    command = ["sh", "-c", 'ulimit -c 0 && ulimit -s 2048 && exec "$@"', "sh", sys.executable, "-c", program]
    assert subprocess.run(command, check=False).returncode == 0


def test_a_topic_starts_a_new_chain():
    builder, stream = chain("map_values")
    stream.repartition(value=int).map_values(add_one).to("out", value=int)
    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe("a", 0)
        assert values(driver) == [1001]


def test_a_topology_that_is_built_by_hand_has_the_same_limit():
    topology = Topology().add_source("0", "in")
    for number in range(1, 1001):
        topology.add_processor(str(number), AddOne, [str(number - 1)])
    with pytest.raises(TopologyError, match="'1001' would follow 1,000 other steps"):
        topology.add_processor("1001", AddOne, ["1000"])


def test_a_short_chain_leaves_the_recursion_limit_alone():
    builder, stream = chain("process", 25)
    stream.to("out", key=str, value=int)
    with TopologyTestDriver(builder):
        assert sys.getrecursionlimit() == 1000
