"""What a worker is in the middle of, in a mapped file: a write costs no system call, and outlasts the process.

The file is an array of 64-bit cells. The first two have the input and the offset of the record in hand. Then each input
has three: its key, its committed offset, and the highest that has been begun. After the cells comes a `Place`, as JSON.
"""

import logging
import mmap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from tailrace.coordination.offset_notes import tag
from tailrace.engine.deaths.evidence import Evidence, Place, Suspect, after_death
from tailrace.errors import MALFORMED
from tailrace.processors.in_hand import Message

log = logging.getLogger("tailrace.worker")

_INPUT, _OFFSET, _FIRST_INPUT = 0, 1, 2
_KEY, _COMMITTED, _REACHED, _WIDTH = 0, 1, 2, 3
_CELLS = _FIRST_INPUT + 4096 * _WIDTH
_PLACE_AT, _PLACE_BYTES = 8 * _CELLS, 2048
_SIZE = _PLACE_AT + _PLACE_BYTES


class _Saved(msgspec.Struct):
    revision: str | None
    inputs: dict[int, Evidence]


class Trail:
    def __init__(self, memory: mmap.mmap, cells: memoryview, evidence: Mapping[int, Evidence]) -> None:
        self._memory, self._cells, self._evidence = memory, cells, evidence
        self._inputs: dict[int, InputTrail] = {}

    def of_input(self, topic_id: str, partition: int, committed: int) -> "InputTrail | None":
        """For a task that starts there. None if the file has no room left."""
        key, at = tag(topic_id) << 24 | partition + 1, _FIRST_INPUT + len(self._inputs) * _WIDTH
        if key not in self._inputs:
            if at == _CELLS:
                return None
            self._inputs[key] = InputTrail(self._cells, at, self._evidence.get(key, Evidence()))
        found = self._inputs[key]
        found.start_at(key, committed)
        return found

    def note_place(self, place: Place) -> None:
        self._memory[_PLACE_AT:] = msgspec.json.encode(place)[:_PLACE_BYTES].ljust(_PLACE_BYTES)


class InputTrail:
    def __init__(self, cells: memoryview, at: int, evidence: Evidence) -> None:
        self.evidence = evidence
        self._cells, self._at = cells, at

    def start_at(self, key: int, committed: int) -> None:
        self._cells[self._at + _REACHED] = -1
        self.note_commit(committed)
        self._cells[self._at + _KEY] = key

    def note_commit(self, offset: int) -> None:
        self._cells[self._at + _COMMITTED] = offset

    def beginning(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Notes each as it is asked for."""
        cells, at = self._cells, self._at
        reached = cells[at + _REACHED]
        for message in messages:
            offset = cells[_OFFSET] = message.offset()
            cells[_INPUT] = at
            if offset > reached:
                reached = cells[at + _REACHED] = offset
            yield message

    def put_down(self) -> None:
        self._cells[_INPUT] = 0

    @contextmanager
    def looking_at(self, offset: int) -> Iterator[None]:
        """For a look at a record ahead of its turn, which may come in the middle of another."""
        cells = self._cells
        before = cells[_INPUT], cells[_OFFSET]
        cells[_INPUT], cells[_OFFSET] = self._at, offset
        yield
        cells[_INPUT], cells[_OFFSET] = before


@contextmanager
def keep_trail(directory: Path, slot: int, revision: str | None) -> Iterator[Trail | None]:
    """The caller holds the slot. Only an end without an exception removes the files."""
    trail_file, evidence_file = directory / f"worker-{slot}.trail", directory / f"worker-{slot}.deaths"
    evidence = _evidence_in(trail_file, evidence_file, revision)
    with ExitStack() as opened:
        trail = None
        try:
            with trail_file.open("w+b") as file:
                file.write(bytes(_SIZE))  # a hole could not be filled once the disk is full
                file.flush()
                memory = opened.enter_context(mmap.mmap(file.fileno(), _SIZE))
            # Only now, or a death in between would have the last one counted twice.
            evidence_file.write_bytes(msgspec.json.encode(_Saved(revision, evidence)))
            trail = Trail(memory, opened.enter_context(memoryview(memory).cast("q")), evidence)
        except OSError as error:
            log.warning("A record that kills this worker could not be named. %s: %s", trail_file, error.strerror)
        yield trail
    with suppress(OSError):
        evidence_file.unlink()
        trail_file.unlink()


def _evidence_in(trail_file: Path, evidence_file: Path, revision: str | None) -> dict[int, Evidence]:
    try:
        saved, trail = msgspec.json.decode(evidence_file.read_bytes(), type=_Saved), trail_file.read_bytes()
    except (OSError, *MALFORMED):
        return {}
    if saved.revision != revision:
        return {}
    return after_death(saved.inputs, _read(trail)) if len(trail) == _SIZE else saved.inputs


def _read(trail: bytes) -> dict[int, Evidence]:
    cells, place = memoryview(trail).cast("q"), Place()
    with suppress(*MALFORMED):
        place = msgspec.json.decode(trail[_PLACE_AT:], type=Place)
    return {
        cells[at + _KEY]: Evidence(
            cells[at + _COMMITTED],
            cells[at + _REACHED],
            {cells[_OFFSET]: Suspect(1, place)} if at == cells[_INPUT] else {},
        )
        for at in range(_FIRST_INPUT, _CELLS, _WIDTH)
        if cells[at + _KEY] != 0
    }
