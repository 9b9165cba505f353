"""An application's part of the state directory, which the workers of one pod share.

<state.dir>/<application.id>/
    pod.id                 tells this directory from every other
    worker-<slot>.id       a worker's id; locked while it runs
    worker-<slot>.trail    with `.deaths`, what it was doing if it has died: see `engine/deaths`
    conversion.lock        locked while a store of release 0.1.0 is converted, if the disk is over half full
    <task>/@stores/        a task's database
    <task>/.summary.json   roughly how far they have come, readable while a sibling has them open
    global-<slot>/@stores/
"""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from tailrace.config import Config
from tailrace.errors import MALFORMED, StateError
from tailrace.ports.system import random_id
from tailrace.spec.status import Reason
from tailrace.state.task_disk import LOCK_FILE
from tailrace.topology import TaskId

_SUMMARY_FILE = ".summary.json"
_TASK = re.compile(r"\d+_\d+")
_ID = re.compile(r"[0-9a-f]{12}")


class DirectoryInUse(StateError):
    reason = Reason.STATE_DIRECTORY_LOCKED


class Summary(msgspec.Struct, frozen=True):
    """Only a hint for placement. A store's own header decides where restoration starts."""

    epoch: int
    position: int
    version: int = 1
    has_clocks: bool = False


class StateDirectory:
    def __init__(self, config: Config) -> None:
        self.path = config.state_dir / config.application_id

    def of_task(self, task: TaskId) -> Path:
        return self.path / str(task)

    def of_global_stores(self, slot: int) -> Path:
        return self.path / f"global-{slot}"

    @contextmanager
    def claim(self, slot: int, new_id: Callable[[], str] = random_id) -> Iterator[tuple[str, str]]:
        """Hold a slot, and yield the ids of its worker and of this directory."""
        with ExitStack() as held:
            try:
                self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
                with _locked(self.path / "pod.id", wait=True) as descriptor:
                    pod = _lasting_id(descriptor, new_id)
                worker = _lasting_id(held.enter_context(_locked(self.path / f"worker-{slot}.id")), new_id)
            except BlockingIOError:
                raise DirectoryInUse(
                    f"Another process is running this application on {self.path}. Give each its own state.dir, or "
                    "run one `tailrace run` with --workers."
                ) from None
            except OSError as error:
                raise StateError(f"Cannot use {self.path}: {error.strerror}. Check state.dir and its volume.") from None
            yield worker, pod

    def tasks(self) -> list[TaskId]:
        return [TaskId.parse(entry.name) for entry in self.path.iterdir() if _TASK.fullmatch(entry.name)]

    def summaries(self) -> dict[TaskId, Summary]:
        found = {}
        for task in self.tasks():
            with suppress(OSError, *MALFORMED):
                found[task] = msgspec.json.decode((self.of_task(task) / _SUMMARY_FILE).read_bytes(), type=Summary)
        return found

    def summarize(self, task: TaskId, summary: Summary) -> None:
        # A task with no store on disk has no directory, and a full disk is reported by the stores.
        with suppress(OSError):
            draft = self.of_task(task) / f"{_SUMMARY_FILE}~"
            draft.write_bytes(msgspec.json.encode(summary))
            draft.replace(self.of_task(task) / _SUMMARY_FILE)

    def delete(self, task: TaskId) -> bool:
        """Delete a task's directory, unless a worker has it open."""
        doomed = self.path / f"{task}~"
        shutil.rmtree(doomed, ignore_errors=True)
        try:
            with _locked(self.of_task(task) / LOCK_FILE):
                self.of_task(task).rename(doomed)  # so that a crash cannot leave half a store
        except OSError:
            return False
        shutil.rmtree(doomed, ignore_errors=True)
        return True

    def delete_all_state(self) -> None:
        """Ids stay, so that the next start need not wait for this worker's session to time out."""
        if not self.path.exists():
            return
        with ExitStack() as held:
            for slot in self.path.glob("worker-*.id"):
                try:
                    held.enter_context(_locked(slot))
                except BlockingIOError:
                    raise DirectoryInUse(f"A worker is running on {self.path}. Stop it first.") from None
            for task in self.tasks():
                self.delete(task)
            for rest in [entry for entry in self.path.iterdir() if entry.is_dir()]:
                shutil.rmtree(rest)


@contextmanager
def _locked(path: Path, *, wait: bool = False) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


def _lasting_id(descriptor: int, new_id: Callable[[], str]) -> str:
    """The id in a locked file, made now if the file is new or was cut short."""
    found = os.pread(descriptor, 64, 0).decode(errors="replace").strip()
    if _ID.fullmatch(found):
        return found
    made = new_id()
    os.ftruncate(descriptor, 0)
    os.pwrite(descriptor, f"{made}\n".encode(), 0)
    os.fsync(descriptor)
    return made
