"""Opening a store's partitions outside the app, without changing anything of the app's."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from tailrace.cli.output.terminal import counted
from tailrace.config import Config
from tailrace.config.open_files import raise_open_file_limit
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.errors import StateError
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.kafka.records import partition_counts, read
from tailrace.ports import Message, partition_of
from tailrace.state import CorruptStoreError, LoggedStore, MemoryBudget, StoreSchema, TaskState
from tailrace.state.keys import META
from tailrace.state.task_disk import DATABASE, TaskDisk

_BATCH = 10_000


def stored_partitions(config: Config, schemas: Collection[StoreSchema]) -> dict[str, list[int]]:
    """By store."""
    found: dict[str, list[int]] = {schema.name: [] for schema in schemas}
    for subtopology in {schema.subtopology for schema in schemas}:
        names = [schema.name for schema in schemas if schema.subtopology == subtopology]
        for partition, directory in _task_directories(config, subtopology).items():
            for name in _stores_in(directory, names):
                found[name].append(partition)
    return found


def _task_directories(config: Config, subtopology: int | None) -> dict[int, Path]:
    directory = StateDirectory(config)
    if not directory.path.is_dir():
        raise StateError(f"There is no {directory.path}. Check --state-dir and the application id.")
    if subtopology is None:
        return {0: directory.of_global_stores(0)}
    tasks = sorted(task for task in directory.tasks() if task.subtopology == subtopology)
    return {task.partition: directory.of_task(task) for task in tasks}


def _stores_in(directory: Path, names: Collection[str]) -> set[str]:
    found = {name for name in names if (directory / name).is_dir()}  # as release 0.1.0 keeps them
    if (directory / DATABASE).is_dir():
        with TemporaryDirectory() as scratch, _explaining_damage():
            _link(directory / DATABASE, Path(scratch) / DATABASE)
            with closing(TaskDisk(Path(scratch), MemoryBudget(), read_only=True)) as disk:
                found |= {name for name in names if disk.open(name).get(META) is not None}
    return found


@contextmanager
def from_directory(
    config: Config, schema: StoreSchema, only: int | None, scratch: Path
) -> Iterator[dict[int, LoggedStore]]:
    """The partitions on this disk, as they are now. It takes no lock."""
    directories = {
        number: directory
        for number, directory in _task_directories(config, schema.subtopology).items()
        if only in (None, number) and _stores_in(directory, [schema.name])
    }
    if not directories:
        what = f"store {schema.name}" if only is None else f"partition {only} of store {schema.name}"
        raise StateError(f"{config.state_dir} does not hold {what}. Leave --state-dir out, to read the changelog.")
    raise_open_file_limit()
    budget, copies = MemoryBudget(), {}
    with _explaining_damage(), ExitStack() as opened:
        for number, directory in directories.items():
            # A store of release 0.1.0 is converted under `scratch`, which deletes only the links.
            database = schema.name if (directory / schema.name).is_dir() else DATABASE
            _link(directory / database, scratch / str(number) / database)
            state = TaskState(scratch / str(number), [schema], budget, read_only=database == DATABASE)
            copies[number] = opened.enter_context(closing(state)).stores[schema.name]
            if (damage := copies[number].damage) is not None:
                raise damage
        yield copies


@contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except CorruptStoreError as error:
        raise StateError(f"{error}. If the app is running, it may only have compacted meanwhile: try again.") from None


def _link(database: Path, view: Path) -> None:
    """Links to the database's data files. rocksdict writes a file of its own even where it opens read-only."""
    view.mkdir(parents=True)
    for file in database.iterdir():
        if file.suffix in (".sst", ".log") or file.name.startswith(("CURRENT", "MANIFEST", "OPTIONS")):
            (view / file.name).symlink_to(file.absolute())


@contextmanager
def from_changelog(
    config: Config, schema: StoreSchema, only: int | None, scratch: Path
) -> Iterator[dict[int, LoggedStore]]:
    """The committed changelog, restored under `scratch` as a worker would, so that it need not fit in memory."""
    topic = schema.changelog
    if topic is None:
        raise StateError(f"Store {schema.name} has no changelog. Read it with --state-dir, or with `tailrace query`.")
    admin = Admin(Clients(config))
    if schema.subtopology is not None and not admin.describe([topic]):
        raise StateError(
            f"Store {schema.name} has no changelog {topic} on this Kafka. If the app runs under another id than "
            f"{config.application_id}, pass --application-id. Otherwise it has yet to run with this store."
        )
    count = partition_counts(admin, [topic])[topic]
    if only is not None and only >= count:
        raise StateError(f"Store {schema.name} has no partition {only}: its last is {count - 1}.")
    raise_open_file_limit()
    budget = MemoryBudget()
    with ExitStack() as opened:
        copies = {}
        for number in range(count) if only is None else [only]:
            state = opened.enter_context(closing(TaskState(scratch / str(number), [schema], budget)))
            copies[number] = state.stores[schema.name]
        messages = iter(counted(read(config, [topic]), f"Reading {topic}"))
        while batch := list(islice(messages, _BATCH)):
            by_partition: dict[int, list[Message]] = defaultdict(list)
            for message in batch:
                by_partition[partition_of(message)[1]].append(message)
            for number in by_partition.keys() & copies.keys():
                copies[number].restore(by_partition[number], (by_partition[number][-1].offset() or 0) + 1)
        yield copies
