"""A topology as `/topology` serves it, for the console to draw."""

from typing import Literal

from msgspec import Struct


class Node(Struct, kw_only=True):
    name: str
    kind: Literal["source", "processor", "sink"]
    operation: str
    subtopology: int | None  # None for a global store's
    origin: str | None = None  # the file and line that declared it
    parents: list[str] = []
    topics: list[str] = []
    pattern: str | None = None  # for a source that reads whichever topics match it
    internal: bool = False
    stores: list[str] = []


class Store(Struct, kw_only=True):
    name: str
    kind: str
    key: str
    value: str
    subtopology: int | None


class Graph(Struct):
    application_id: str
    nodes: list[Node]  # each after its parents
    stores: list[Store]  # those that can be queried
