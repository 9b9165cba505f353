"""Opening a store's partitions outside the app, without changing anything of the app's."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path

from tailrace.cli.output.terminal import counted
from tailrace.config import Config
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.errors import StateError
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.kafka.records import partition_counts, read
from tailrace.ports import Message, partition_of
from tailrace.state import CorruptStoreError, LoggedStore, MemoryBudget, StoreSchema

_BATCH = 10_000


def stored_partitions(config: Config, schema: StoreSchema) -> dict[int, Path]:
    directory = StateDirectory(config)
    if not directory.path.is_dir():
        raise StateError(f"There is no {directory.path}. Check --state-dir and the application id.")
    if schema.subtopology is None:
        paths = {0: directory.of_global_stores(0)}
    else:
        tasks = sorted(task for task in directory.tasks() if task.subtopology == schema.subtopology)
        paths = {task.partition: directory.of_task(task) for task in tasks}
    return {partition: path / schema.name for partition, path in paths.items() if (path / schema.name).is_dir()}


@contextmanager
def from_directory(
    config: Config, schema: StoreSchema, only: int | None, scratch: Path
) -> Iterator[dict[int, LoggedStore]]:
    """The partitions on this disk, as they are now. It takes no lock."""
    paths = {number: path for number, path in stored_partitions(config, schema).items() if only in (None, number)}
    if not paths:
        what = f"store {schema.name}" if only is None else f"partition {only} of store {schema.name}"
        raise StateError(f"{config.state_dir} does not hold {what}. Leave --state-dir out, to read the changelog.")
    budget = MemoryBudget()
    try:
        with ExitStack() as opened:
            views = {number: _linked(path, scratch / str(number)) for number, path in paths.items()}
            yield {
                number: opened.enter_context(closing(LoggedStore(schema, view, budget, read_only=True)))
                for number, view in views.items()
            }
    except CorruptStoreError as error:
        raise StateError(f"{error}. If the app is running, it may only have compacted meanwhile: try again.") from None


def _linked(database: Path, view: Path) -> Path:
    """Links to the database's data files. rocksdict writes a file of its own even where it opens read-only."""
    view.mkdir()
    for file in database.iterdir():
        if file.suffix in (".sst", ".log") or file.name.startswith(("CURRENT", "MANIFEST", "OPTIONS")):
            (view / file.name).symlink_to(file.absolute())
    return view


@contextmanager
def from_changelog(
    config: Config, schema: StoreSchema, only: int | None, scratch: Path
) -> Iterator[dict[int, LoggedStore]]:
    """The committed changelog, restored under `scratch` as a worker would, so that it need not fit in memory."""
    topic = schema.changelog
    if topic is None:
        raise StateError(f"Store {schema.name} has no changelog. Read it with --state-dir, or with `tailrace query`.")
    count = partition_counts(Admin(Clients(config)), [topic])[topic]
    if only is not None and only >= count:
        raise StateError(f"Store {schema.name} has no partition {only}: its last is {count - 1}.")
    budget = MemoryBudget()
    with ExitStack() as opened:
        copies = {
            number: opened.enter_context(closing(LoggedStore(schema, scratch / str(number), budget)))
            for number in range(count)
            if only in (None, number)
        }
        messages = iter(counted(read(config, [topic]), f"Reading {topic}"))
        while batch := list(islice(messages, _BATCH)):
            by_partition: dict[int, list[Message]] = defaultdict(list)
            for message in batch:
                by_partition[partition_of(message)[1]].append(message)
            for number in by_partition.keys() & copies.keys():
                copies[number].restore(by_partition[number], (by_partition[number][-1].offset() or 0) + 1)
        yield copies
