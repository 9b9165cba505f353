"""Takes the stores of release 0.1.0, which has a database for each, into their task's database.

The old directory is only read, and is deleted once the copy is whole and synced. The header is copied last, so a copy
that was cut short has none, and is made again.

After a rollback, 0.1.0 finds no directory of its own, and restores the store from its changelog as on a new disk. So a
store can be in both places. The old directory is then the later one, and replaces the copy unless that is further on.
"""

from __future__ import annotations

import fcntl
import logging
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import monotonic

from tailrace.errors import StateError
from tailrace.state.backend import Backend, BackendError, CorruptStoreError, DiskFullError
from tailrace.state.budget import MIB
from tailrace.state.header import Header, decode_header
from tailrace.state.keys import END_OF_KEYS, META, after
from tailrace.state.task_disk import TaskDisk, deleting

log = logging.getLogger("tailrace.worker")

PIECE_BYTES = MIB
_ROW_OVERHEAD = 100  # so that a piece of tiny rows takes no longer than one of large rows
_PROGRESS_SECONDS = 10.0
_TURN_FILE = "conversion.lock"


def convert(disk: TaskDisk, stores: Iterable[str]) -> Generator[None, None, None]:
    """Yields after each few milliseconds of work, and never if there is nothing to convert."""
    for store in stores:
        old = disk.directory / store
        try:
            _drop_unfinished_copy(disk, store)
            with ExitStack() as held:
                if old.is_dir():
                    yield from _wait_for_room(disk.directory.parent, held)
                    yield from _convert(disk, store, old)
                yield from deleting(old)
        except CorruptStoreError as error:
            # The rules for a start decide whether the changelog can replace it. Until then the files stay.
            if error.store is None:
                disk.damage = error
            else:
                disk.damaged_stores[store] = error
        except OSError as error:
            raise StateError(f"cannot convert {old}: {error.strerror}. Check state.dir and its volume") from None


def _drop_unfinished_copy(disk: TaskDisk, store: str) -> None:
    copy = disk.open(store)
    if copy.get(META) is None and any(copy.scan(b"", END_OF_KEYS)):
        disk.wipe(store)


def _wait_for_room(shared: Path, held: ExitStack) -> Iterator[None]:
    """Copies that are made side by side could fill the disk before any had freed its old directory.

    So unless there is room for a second copy of everything, the tasks of all workers take turns, by a lock in `held`.
    """
    usage = shutil.disk_usage(shared)
    if usage.free >= usage.used:
        return
    lock = held.enter_context((shared / _TURN_FILE).open("a"))
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        yield


def _convert(disk: TaskDisk, store: str, old: Path) -> Iterator[None]:
    from tailrace.state.rocks import RocksDatabase

    if not (old / "CURRENT").exists() and not any(old.glob("*.sst")):
        return  # 0.1.0 was stopped as it made the directory
    try:
        database = RocksDatabase(old, disk.budget, read_only=True)
    except CorruptStoreError as error:
        raise CorruptStoreError(str(error), store) from None
    with closing(database):
        source = database.only_store(store)
        if (header := source.get(META)) is not None and not _is_further_on(disk, store, header):
            try:
                yield from _copy(source, header, disk, store)
            except BackendError:
                with suppress(BackendError):
                    disk.wipe(store)  # other tasks need the room
                raise
    disk.database.sync()
    yield


def _is_further_on(disk: TaskDisk, store: str, old_header: bytes) -> bool:
    """Whether the task's database already has all that the old directory has read of the same changelog."""
    if (header := disk.open(store).get(META)) is None:
        return False
    copy, old = decode_header(header, store, disk.path), decode_header(old_header, store, disk.directory / store)
    has_read_as_far = all(copy.positions.get(index, -1) >= position for index, position in old.positions.items())
    return bool(copy.positions) and _history(copy) == _history(old) and has_read_as_far


def _history(header: Header) -> object:
    return header.signature, header.provenance.epoch, header.provenance.topic_id


def _copy(source: Backend, header: bytes, disk: TaskDisk, store: str) -> Iterator[None]:
    size, free = source.size_bytes(), shutil.disk_usage(disk.directory).free
    if size > free:
        raise DiskFullError(
            f"store {store} in {disk.directory} is from Tailrace 0.1.0, and converting it takes {size / MIB:,.0f} MiB "
            f"for a while, but the disk has {free / MIB:,.0f} MiB free: give it more room"
        )
    extra = {"task": disk.directory.name}
    log.info("Converting store %s from the format of Tailrace 0.1.0 (%.1f MiB)", store, size / MIB, extra=extra)
    disk.wipe(store)
    copy, count, began = disk.open(store), 0, monotonic()
    logged_at = began
    for piece in _pieces(source):
        copy.write(piece)
        count += len(piece)
        if monotonic() > logged_at + _PROGRESS_SECONDS:
            logged_at = monotonic()
            log.info("Converting store %s: %d of about %d rows", store, count, source.estimate_rows(), extra=extra)
        yield
    copy.write({META: header})
    log.info("Converted store %s: %d rows in %.1f s", store, count, monotonic() - began, extra=extra)


def _pieces(source: Backend) -> Iterator[dict[bytes, bytes]]:
    low = after(META)
    while True:
        piece, size = {}, 0
        for key, value in source.scan(low, END_OF_KEYS):  # afresh, since a long scan reads many rows ahead
            piece[key] = value
            size += len(key) + len(value) + _ROW_OVERHEAD
            if size >= PIECE_BYTES:
                break
        if not piece:
            return
        yield piece
        low = after(next(reversed(piece)))
