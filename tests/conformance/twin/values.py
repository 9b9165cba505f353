"""Keys, values, records and functions, on their way between Python and Java."""

import dataclasses
from datetime import timedelta
from typing import Any, NamedTuple

from jpype import JClass, JPackage

streams = JPackage("org").apache.kafka.streams
kstream = streams.kstream
common = JPackage("org").apache.kafka.common
java = JPackage("java")

DELETE = object()


class Windowed(NamedTuple):
    key: Any
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Record:
    key: Any
    value: Any
    timestamp: int
    headers: Any = ()

    def replace(self, **changes):
        return dataclasses.replace(self, **changes)


def to_java(value):
    if value is None or value is DELETE:
        return None
    if isinstance(value, Windowed):
        return kstream.Windowed(to_java(value.key), kstream.internals.SessionWindow(value.start, value.end))
    return java.lang.Long(value) if isinstance(value, int) else value


def to_python(value):
    if isinstance(value, kstream.Windowed):
        return Windowed(to_python(value.key()), int(value.window().start()), int(value.window().end()))
    return int(value) if isinstance(value, int) else value


def pair(key_and_value):
    return streams.KeyValue(*map(to_java, key_and_value))


def function(interface, fn, result=to_java):
    """`fn` as one particular Java interface, which also settles which overload is called."""
    if isinstance(interface, str):
        interface = getattr(kstream, interface)
    return interface @ (lambda *arguments: result(fn(*map(to_python, arguments))))


def duration(span: timedelta):
    return java.time.Duration.ofMillis(span // timedelta(milliseconds=1))


def java_list(items):
    return java.util.ArrayList(list(items))


def named(name):
    """The optional trailing `Named` argument."""
    return () if name is None else (kstream.Named.as_(name),)


def java_headers(headers):
    result = common.header.internals.RecordHeaders()
    for name, value in headers:
        result.add(name, value)
    return result


def python_headers(headers):
    return tuple((header.key(), python_bytes(header.value())) for header in headers.toArray())


def python_bytes(array):
    return None if array is None else bytes(array)


def python_record(record):
    headers = python_headers(record.headers())
    return Record(to_python(record.key()), to_python(record.value()), int(record.timestamp()), headers)


def field(target, owner: str, name: str):
    """A private field of a Java object, as a `java.lang.reflect.Field`'s value."""
    found = JClass(owner).class_.getDeclaredField(name)
    found.setAccessible(True)
    return found.get(target)
