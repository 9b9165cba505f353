"""Keeps a datetime's time zone through a store or an internal topic.

JSON holds only the offset, and Avro only the instant. Without its zone a datetime behaves differently: adding a day
across a change of the clocks gives another hour. So the zones are noted after the value, in characters that every
reader passes over: JSON allows white space there, and an Avro reader stops where its record ends. So the bytes mean
what they did to an earlier release, and to any other tool. A value whose datetimes need no note has none.

The note is JSON, from each place in the value to the zones of the datetimes there, or to one zone for all of them. Each
of its bytes is spelt as four characters of white space, and `_MARK` stands before and after it.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime, timedelta, timezone
from itertools import cycle, product
from typing import Any, Final
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import force_setattr

from tailrace.serdes.base import Serde, format_of
from tailrace.serdes.changes import ChangeSerde
from tailrace.serdes.losses import SCALARS
from tailrace.serdes.outlines import field_names, scalars_of
from tailrace.serdes.shapes import shape_of
from tailrace.serdes.typed_json import is_model

_SPELLINGS: Final = [bytes(letters) for letters in product(b" \t\r\n", repeat=4)]
_BYTES: Final = {spelling: byte for byte, spelling in enumerate(_SPELLINGS)}
_MARK: Final = _SPELLINGS[0x99] + _SPELLINGS[0x96]  # two bytes that no note has, as it is ASCII
_NO_ZONE: Final = ""
_read_note = msgspec.json.Decoder(dict[str, list[str]]).decode

Visit = Callable[[datetime, str], datetime]


def keeping_zones(serde: Serde[Any]) -> Serde[Any]:
    """The serde itself, unless its values can hold datetimes and its bytes can take a note."""
    if isinstance(serde, ChangeSerde):
        return serde if (inner := keeping_zones(serde.inner)) is serde.inner else ChangeSerde(inner)
    if (name := format_of(serde)) not in ("json", "json-schema", "avro"):
        return serde
    outlines = shape_of(serde).outlines
    if name == "avro" and getattr(serde, "may_hold_instants", False):
        return _ZoneKeeper(serde, field_names(outlines), keeps_offsets=False)
    if name != "avro" and any("datetime" in scalars_of(outline) for outline in outlines):
        return _ZoneKeeper(serde, field_names(outlines), keeps_offsets=True)
    return serde


class _ZoneKeeper:
    def __init__(self, inner: Serde[Any], names: Collection[str], *, keeps_offsets: bool) -> None:
        self._inner, self._names, self._keeps_offsets = inner, names, keeps_offsets

    def serialize(self, obj: Any) -> bytes:
        data = self._inner.serialize(obj)
        found: dict[str, list[str]] = {}

        def note(moment: datetime, place: str) -> datetime:
            found.setdefault(place, []).append(self._zone_of(moment))
            return moment

        self._walk(obj, "", note)
        notes = {place: zones[:1] if len(set(zones)) == 1 else zones for place, zones in found.items() if any(zones)}
        if not (notes or (found and data.endswith(_MARK))):  # an empty note keeps the value's own end from seeming one
            return data
        text = json.dumps(notes, sort_keys=True, separators=(",", ":")).encode()
        return b"".join((data, _MARK, *map(_SPELLINGS.__getitem__, text), _MARK))

    def deserialize(self, data: bytes) -> Any:
        obj = self._inner.deserialize(data)
        if not data.endswith(_MARK):
            return obj
        zones: dict[str, Iterator[str]] = {place: cycle(each) for place, each in _note_in(data).items() if each}
        return self._walk(obj, "", lambda at, place: _in_zone(at, next(zones[place])) if place in zones else at)

    def _zone_of(self, moment: datetime) -> str:
        """Its zone's name, and after a space its offset in seconds where neither that nor the bytes give it."""
        zone, offset = moment.tzinfo, moment.utcoffset()
        name = (zone.key or _NO_ZONE) if isinstance(zone, ZoneInfo) else _NO_ZONE
        if self._keeps_offsets or offset is None:
            return name
        # Only a time that the clocks skip has another offset than its instant has.
        implied = moment.astimezone(UTC).astimezone(zone).utcoffset() if name else timedelta(0)
        return name if offset == implied else f"{name} {int(offset.total_seconds())}"

    def _walk(self, value: Any, place: str, visit: Visit) -> Any:
        """Gives the value with each datetime replaced. What holds one is changed only if `visit` gives another."""
        if isinstance(value, datetime):
            return visit(value, place)
        if isinstance(value, dict):
            return self._walk_dict(value, place, visit)
        if isinstance(value, list | tuple | deque | set | frozenset):
            if SCALARS.issuperset(map(type, value)):
                return value
            items = sorted(value, key=_order) if isinstance(value, set | frozenset) else value
            walked = [self._walk(item, f"{place}[]", visit) for item in items]
            if all(new is old for new, old in zip(walked, items, strict=True)):
                return value
            return getattr(value, "_make", type(value))(walked)
        for attribute, stored_as in _attributes(value):
            old = getattr(value, attribute, None)
            if type(old) not in SCALARS and (new := self._walk(old, f"{place}.{stored_as}", visit)) is not old:
                (force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__)(value, attribute, new)
        return value

    def _walk_dict(self, value: dict[Any, Any], place: str, visit: Visit) -> dict[Any, Any]:
        new_keys = {}
        # Not in the dict's own order, which some serdes change.
        for key in sorted((key for key, item in value.items() if {type(key), type(item)} - SCALARS), key=_order):
            old = value[key]
            if (new := self._walk(old, f"{place}.{key}" if key in self._names else f"{place}[]", visit)) is not old:
                value[key] = new
            if isinstance(key, datetime) and (new_key := visit(key, f"{place}[key]")) is not key:
                new_keys[key] = new_key
        if new_keys:
            entries = list(value.items())
            value.clear()
            dict.update(value, ((new_keys.get(key, key), item) for key, item in entries))
        return value


def _order(item: Any) -> str:
    """The same before a value is written and after it is read, when its datetimes have only their instants."""
    if isinstance(item, datetime):
        return str(item.replace(tzinfo=None) - datetime.min - (item.utcoffset() or timedelta(0)))
    return str(list(map(_order, item))) if isinstance(item, tuple) else str(item)


def _attributes(record: Any) -> Collection[tuple[str, str]]:
    """Each with the name under which it is stored, which outlasts a rename in the code."""
    if isinstance(record, msgspec.Struct):
        return list(zip(record.__struct_fields__, record.__struct_encode_fields__, strict=True))
    if is_dataclass(record):
        return [(field.name, field.name) for field in fields(record)]
    if is_model(type(record)):
        return [(name, field.serialization_alias or name) for name, field in type(record).model_fields.items()]
    return ()


def _note_in(data: bytes) -> dict[str, list[str]]:
    text = bytearray()
    for end in range(len(data) - len(_MARK), len(_MARK), -4):
        if data.endswith(_MARK, 0, end):
            return _read_note(text[::-1])
        if (byte := _BYTES.get(data[end - 4 : end])) is None:
            break
        text.append(byte)
    return {}


def _in_zone(moment: datetime, noted: str) -> datetime:
    name, _, seconds = noted.partition(" ")
    if moment.tzinfo is None:
        return moment
    if seconds:
        moment = moment.astimezone(timezone(timedelta(seconds=int(seconds))))
    if name == _NO_ZONE:
        return moment
    # Converting alone would move a time that the clocks skip, which adding days to another can give.
    same_hour = (moment.replace(tzinfo=ZoneInfo(name), fold=fold) for fold in (0, 1))
    found = next((each for each in same_hour if each.utcoffset() == moment.utcoffset()), None)
    return moment.astimezone(ZoneInfo(name)) if found is None else found
