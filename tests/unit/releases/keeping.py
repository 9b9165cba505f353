"""An application with every kind of store, stopped halfway, as a release leaves it.

At a release, run `python -m tests.unit.releases.keeping` and commit what it writes. Never change what is there,
nor this topology: add another.
"""

import json
import random
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec

import tailrace
from tailrace import JoinWindows, Processor, Record, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.ports import Committed
from tailrace.state import MemoryBudget, Provenance, TaskState
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint, TaskId
from tests.harness.archives import unpack
from tests.harness.driving import ms

FIXTURES = Path(__file__).parents[2] / "fixtures"
NO_GRACE = ms(0)
COORDINATION = ("test-plan", "test-reports")
OUTPUTS = ["counts", "tumbling", "sliding", "sessions", "fresh", "alarms", "pairs", "as-of", "held", "foreign", "sums"]


class Alarm(Processor):
    def process(self, record):
        self.context.set_timer(record.key, record.timestamp + 9)

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, timestamp, timestamp))


def topology(grace=NO_GRACE):
    """Release 0.1.0 was given no grace, which it took for zero."""

    def both(one, other):
        return [one, other]

    builder = StreamsBuilder()
    left, right = builder.stream("left"), builder.stream("right")
    grouped = left.group_by_key()
    left.group_by(lambda _key, number: str(number % 2)).count().to_stream().to("counts")
    grouped.windowed_by(TimeWindows(ms(20), grace=grace)).count(name="tumbling", emit="close").to_stream().to(
        "tumbling"
    )
    grouped.windowed_by(SlidingWindows(ms(6), grace=grace)).reduce(max, name="sliding").to_stream().to("sliding")
    grouped.windowed_by(SessionWindows(ms(8), grace=grace)).count(name="sessions").to_stream().to("sessions")
    left.deduplicate(ms(15), by=lambda _key, number: number, name="fresh").to("fresh")
    left.process(Alarm, name="alarms").to("alarms")
    left.outer_join(right, both, window=JoinWindows(ms(5), grace=grace), name="pairs").to("pairs")
    rows = builder.table("rows", name="rows")
    left.join(builder.table("history", versioned=ms(50), name="history"), both, grace=ms(4), name="as-of").to("as-of")
    latest = right.to_table(name="latest")
    latest.suppress(ms(10), name="held").to_stream().to("held")
    latest.join(rows, both, on=lambda _key, number: "abc"[number % 3], name="foreign").to_stream().to("foreign")
    sums = rows.group_by(lambda _key, number: ("all", number)).reduce(int.__add__, int.__sub__, name="sums")
    sums.to_stream().to("sums")
    return builder.build()


def halves():
    chance = random.Random(1)
    topics = ["left", "left", "right", "rows", "history"]
    records = [(chance.choice(topics), chance.choice("abc"), chance.randrange(9), 2 * n + 1) for n in range(90)]
    return records[:45], records[45:]


def feed(driver, records):
    for topic, key, value, timestamp in records:
        driver.input(topic).pipe(key, value, timestamp)


def written(driver):
    return {
        topic: [_plain(r.key, r.value, r.timestamp) for r in driver.output(topic).read(raw=True)] for topic in OUTPUTS
    }


def _plain(key, value, timestamp):
    return [None if key is None else key.hex(), None if value is None else value.hex(), timestamp]


def save(release):
    directory, (before, after) = FIXTURES / f"state-{release}", halves()
    directory.mkdir()
    with TopologyTestDriver(topology()) as driver:
        feed(driver, before)
        written(driver)
        cluster, offsets = driver._worker.cluster, {}
        for task in driver._worker.tasks:
            offsets[str(task.id)] = {topic: cluster.offsets["test"][topic, 0] for topic in task.topics}
        driver._worker.kill()
        with tarfile.open(directory / "stores.tar.xz", "w:xz") as archive:
            for stores in filter(Path.is_dir, StateDirectory(driver._config).path.iterdir()):
                archive.add(stores, stores.name.removesuffix("-0"), filter=_anonymous)
        topics = {name: topic for name, topic in cluster.topics.items() if name not in (*OUTPUTS, *COORDINATION)}
        kept = {
            "lock": msgspec.to_builtins(Blueprint(topology(), "test").lock()),
            "offsets": offsets,
            "topics": {
                name: [[*_plain(m.key(), m.value(), m.timestamp()[1]), m.offset()] for m in topic.history]
                for name, topic in topics.items()
            },
            "ends": {name: topic.logs[0].end for name, topic in topics.items()},
        }
        driver.restart(keep_disk=True)
        feed(driver, after)
        kept["second half"] = written(driver)
    (directory / "kafka.json").write_text(json.dumps(kept, separators=(",", ":")) + "\n")


def _anonymous(member):
    """Leaves out RocksDB's own log, which names this machine's paths."""
    return None if Path(member.name).name.startswith("LOG") else member


def resume(driver, directory, *, from_disk):
    """Puts a new driver where the release stopped. From disk, the changelogs are blanked, so they cannot help."""
    cluster, kept = driver._worker.cluster, json.loads((directory / "kafka.json").read_text())
    setup = driver._worker.start().tasks.pipeline.setup
    driver._worker.kill(keep_disk=False)
    for topic, records in kept["topics"].items():
        log = cluster.log((topic, 0))
        for key, value, timestamp, *offset in records:
            blank = from_disk and topic.endswith("-changelog")
            key, value = (None if text is None or blank else bytes.fromhex(text) for text in (key, value))
            log.end = offset[0] if offset else log.end  # 0.1.0's records have no markers between them
            cluster.write(topic, key, value, timestamp)
        log.end = kept.get("ends", {}).get(topic, log.end)
    for offsets in kept["offsets"].values():
        cluster.offsets["test"] |= {(topic, 0): Committed(*committed) for topic, committed in offsets.items()}
    if from_disk:
        _unpack(directory / "stores.tar.xz", StateDirectory(driver._config), driver._blueprint, setup)
    driver.restart(keep_disk=True)
    return kept


def _unpack(file, disk, blueprint, setup):
    """The stores were kept without their cluster, so each is marked as belonging to this one's topics."""
    unpack(disk.path, name=file)
    if (disk.path / "global").exists():
        (disk.path / "global").rename(disk.of_global_stores(0))
    places = [(disk.of_task(TaskId(sub.id, 0)), sub.stores, setup.epoch) for sub in blueprint.subtopologies]
    for place, schemas, epoch in [*places, (disk.of_global_stores(0), blueprint.global_stores, 0)]:
        with closing(TaskState(place, schemas, MemoryBudget())) as state:
            for store in state.stores.values():
                store.provenance = Provenance(epoch, setup.topic_ids.get(store.schema.changelog), 0)
                store.save()


if __name__ == "__main__":
    save(tailrace.__version__)
