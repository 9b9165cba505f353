"""A writer of Python source, for fusing steps into one function that remembers which step wrote each line."""

from __future__ import annotations

import linecache
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any, Protocol, TypeAlias

from tailrace.processors.context import TaskContext
from tailrace.processors.copying import IMMUTABLE, private_copy, row_reader
from tailrace.processors.own_headers import without
from tailrace.serdes.codec import Codec
from tailrace.serdes.losses import SCALARS, is_plain
from tailrace.serdes.originals import as_it_came, untyped_json
from tailrace.serdes.typed_json import JsonSerde

_LINES = "__tailrace_lines__"


@dataclass(frozen=True)
class Original:
    """The variables with a value of untyped JSON as it was read, and with its bytes or `None`. See `originals`."""

    value: str
    data: str
    is_lent: str = "False"
    """An expression for whether a function may have changed the value since."""


@dataclass(frozen=True)
class Names:
    """The variables that hold a record at some point in the code."""

    key: str = "key"
    value: str = "value"
    timestamp: str = "timestamp"
    old: str | None = None
    """Only on a table."""
    encoded_key: tuple[str, Codec] | None = None
    encoded_value: tuple[str, Codec] | None = None
    """Variables that already hold the bytes, each with the codec that they are in."""
    original: Original | None = None

    def with_key(self, key: str) -> Names:
        return replace(self, key=key, encoded_key=None)

    def with_value(self, value: str) -> Names:
        return replace(self, value=value, encoded_value=None)

    def lent(self) -> Names:
        """The same, once a user's function has been given the value: bytes that were made before may be stale."""
        is_safe = self.encoded_value is None or self.encoded_value[1].frozen
        return self if is_safe else replace(self, encoded_value=None)

    def exposed(self) -> Names:
        """The same, once a function that may change untyped JSON has been given the value."""
        return self if self.original is None else replace(self, original=replace(self.original, is_lent="True"))

    def __str__(self) -> str:
        return ", ".join(name for name in (self.key, self.value, self.old, self.timestamp) if name is not None)


class Author(Protocol):
    """The step that a line belongs to, and so is blamed for its failures and charged with its time."""

    name: str
    origin: tuple[str, int] | None
    context: TaskContext
    seconds: float
    samples: int


@dataclass
class Line:
    text: str
    step: Author
    stage: str
    harmless: bool
    """Whether nothing has been written or stored for the record by the time that this line can fail."""


Next: TypeAlias = Callable[[Names], None]
"""Writes the code of the steps that follow, for a record in these variables."""


class Code:
    """One function. It finds the task's `context` under that name, and likewise its `in_hand` and its `clocks`."""

    def __init__(self, step: Author, parameters: str, *, harmless: bool = False) -> None:
        self.step = step
        self.stage = "processing"
        self.depth = 0
        self._harmless = harmless
        self._lines: list[Line] = []
        context = step.context
        self._globals: dict[str, Any] = {
            "context": context,
            "in_hand": context.in_hand,
            "clocks": context.clocks,
            _LINES: self._lines,
        }
        self._count = 0
        self.line(f"def fused({parameters}):")
        self.depth = 1

    def variable(self, hint: str) -> str:
        self._count += 1
        return f"{hint}_{self._count}"

    def constant(self, hint: str, value: object) -> str:
        name = self.variable(hint)
        self._globals[name] = value
        return name

    def line(self, text: str) -> Line:
        self._lines.append(Line("    " * self.depth + text, self.step, self.stage, self._harmless))
        return self._lines[-1]

    def assign(self, hint: str, expression: str) -> str:
        name = self.variable(hint)
        self.line(f"{name} = {expression}")
        return name

    def note_effect(self) -> None:
        """From here on, a failure may leave something half done."""
        self._harmless = False

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        start = len(self._lines)
        self.depth += 1
        yield
        if len(self._lines) == start:
            self.line("pass")
        self.depth -= 1

    @contextmanager
    def loop(self, header: str) -> Iterator[None]:
        """A loop over several results of one record, whose later rounds follow the effects of its earlier ones."""
        start = len(self._lines)
        with self.block(header):
            yield
        for line in self._lines[start:]:
            line.harmless = self._harmless

    @contextmanager
    def writing(self, step: Author, stage: str = "processing") -> Iterator[None]:
        outer = self.step, self.stage
        self.step, self.stage = step, stage
        yield
        self.step, self.stage = outer

    def is_immutable(self, variable: str) -> str:
        return f"type({variable}) in {self.constant('immutable', IMMUTABLE)}"

    def copy(self, variable: str, is_immutable: str | None = None) -> str:
        """A variable with a private copy of another's object. A loop may have worked out `is_immutable` beforehand."""
        is_immutable, copy = is_immutable or self.is_immutable(variable), self.constant("copy", private_copy)
        return self.assign("own", f"{variable} if {is_immutable} else {copy}({variable})")

    def copy_record(self, record: Names, *, value: bool, key_is_immutable: str | None = None) -> Names:
        """A record with its own key; and with `value`, its own value and old value too."""
        record = replace(record, key=self.copy(record.key, key_is_immutable))
        if not value:
            return record
        copy = self.copy(record.value)
        original = record.original and Original(copy, self.original_data(record), record.original.is_lent)
        return replace(record, value=copy, old=record.old and self.copy(record.old), original=original)

    def original_data(self, record: Names) -> str:
        """A variable with the bytes that the record's very value was read from, or `None`."""
        if (original := record.original) is None:
            return "None"
        if original.value == record.value:
            return original.data
        return self.assign("original", f"{original.data} if {record.value} is {original.value} else None")

    def hand_on_original(self, record: Names) -> None:
        """For the function that is called next."""
        original = record.original or Original("None", "None", "True")
        self.line(f"in_hand.original = {original.value}, {original.data}, {original.is_lent}")

    def take_original(self, record: Names) -> Names:
        original = Original(self.variable("read"), self.variable("original"), self.variable("is_lent"))
        self.line(f"{original.value}, {original.data}, {original.is_lent} = in_hand.original")
        return replace(record, original=original)

    def headers_without(self, headers: str, name: str) -> str:
        """A variable with those headers, less any of that name. It costs next to nothing if there is none."""
        kept, header = self.assign("headers", headers), self.variable("header")
        with self.block(f"if {kept}"), self.block(f"for {header} in {kept}"), self.block(f"if {header}[0] == {name!r}"):
            self.line(f"{kept} = {self.constant('without', without)}({kept}, {name!r})")
        return kept

    def own_value(self, values: Codec, row: str) -> str:
        """As `row_reader`: an expression for a cached row's value that the code may change."""
        if values.frozen:
            return f"{row}.value"
        if values.flat:
            value = self.assign("value", f"{row}.value")
            return f"None if {value} is None else {value}.__copy__()"
        if values.native:
            return self.decode(values, self.assign("data", f"{row}.data"), "own")
        return f"{self.constant('own', row_reader(values))}({row})"

    def decode(self, codec: Codec, data: str, hint: str) -> str:
        return self._convert(hint, data, codec.quick_decode if codec.native else None, codec.decode)

    def encode(self, codec: Codec, value: str, hint: str) -> str:
        if not isinstance(codec.wire, JsonSerde) or codec.respells:
            return self._convert(hint, value, codec.quick_encode if codec.native else None, codec.encode)
        name = self._convert(hint, value, codec.wire.unchecked_serialize, codec.encode)
        with self.block(f"if {name} is not None and {name}.partition(b'null')[1]"):  # the quickest search
            self.line(f"{name} = {self.constant('check', codec.encode)}({value})")
        return name

    def encode_key(self, codec: Codec, record: Names) -> str:
        if record.encoded_key is not None and codec.exact and record.encoded_key[1].format == codec.format:
            return record.encoded_key[0]
        return self.encode(codec, record.key, "key_bytes")

    def encode_value(self, codec: Codec, record: Names) -> str:
        if record.encoded_value is not None and codec.native and record.encoded_value[1].wire == codec.wire:
            return record.encoded_value[0]
        if record.original is None or (form := untyped_json(codec.serde)) is None:
            return self.encode(codec, record.value, "value_bytes")
        is_lent = record.original.is_lent
        if form == "framed" or is_lent == "True":
            return self.as_it_came(codec, record, self.encode(codec, record.value, "value_bytes"))
        name = self.assign("value_bytes", self.original_data(record))
        with self.block(f"if {name} is None or {record.value} is None or {is_lent}"):
            self.line(f"{name} = {self.as_it_came(codec, record, self.encode(codec, record.value, 'encoded'))}")
        return name

    def as_it_came(self, codec: Codec, record: Names, data: str) -> str:
        """Puts the value's original bytes in `data`, which has its encoding, if they say the same."""
        if record.original is not None and untyped_json(codec.serde) is not None:
            original = self.original_data(record)
            with self.block(f"if {original} is not None and {data} is not None and {data} != {original}"):
                self.line(f"{data} = {self.constant('as_it_came', as_it_came)}({data}, {original})")
        return data

    def round_trip(self, codec: Codec, value: str) -> tuple[str, str]:
        """As `Codec.round_trip`, and safe for `None`."""
        data = self.encode(codec, value, "data")
        if codec.exact:
            return data, value
        copy = self.decode(codec, data, "copy")
        doubtful = f"{copy} != {value}" if codec.native else f"{value} is not None"
        if codec.loose:
            doubtful = f"type({value}) not in {self.constant('scalars', SCALARS)} or {doubtful}"
        with self.block(f"if {doubtful}"):
            self.line(f"{self.constant('check', codec.check_same)}({value}, {copy}, {data})")
        return data, copy

    def check_types(self, codec: Codec, value: str, data: str, maker: str) -> None:
        """As `Codec.check_types`, for a value that has been encoded."""
        if codec.loose:
            with self.block(f"if not {self.constant('is_plain', is_plain)}({value})"):
                copy = self.decode(codec, data, "copy")
                self.line(f"{self.constant('check', codec.check_types)}({value}, {copy}, {maker!r})")

    def _convert(
        self, hint: str, source: str, quick: Callable[[Any], Any] | None, careful: Callable[[Any], Any]
    ) -> str:
        name = self.variable(hint)
        careful_call = f"{name} = {self.constant('careful', careful)}({source})"
        if quick is None:
            self.line(careful_call)
            return name
        with self.block("try"):
            self.line(f"{name} = None if {source} is None else {self.constant('quick', quick)}({source})")
        with self.block("except Exception"):
            self.line(careful_call)
        return name

    def build(self) -> Callable[..., Any]:
        if len(self._lines) == 1:
            self.line("pass")
        exec(_compile("".join(f"{line.text}  # {line.step.name!r}\n" for line in self._lines)), self._globals)
        function: FunctionType = self._globals.pop("fused")
        # Python tunes a code object to the globals that it runs with, so tasks that shared one would undo each other's.
        function.__code__ = function.__code__.replace()
        return function


@lru_cache(maxsize=4096)
def _compile(source: str) -> CodeType:
    filename = f"<tailrace steps {zlib.crc32(source.encode()):08x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)  # for tracebacks
    return compile(source, filename, "exec")


def line_at(frame: FrameType, number: int | None) -> Line | None:
    """The line that a frame is at, if the frame runs fused code."""
    lines: list[Line] | None = frame.f_globals.get(_LINES)
    return None if lines is None or number is None else lines[number - 1]
