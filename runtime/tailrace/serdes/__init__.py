"""Bytes to objects and back. The fixed-width serdes have Java's bytes."""

from tailrace.serdes.base import Serde, SerdeContext
from tailrace.serdes.builtin import UUID, Boolean, Bytes, Double, Float, Integer, Long, Short, String
from tailrace.serdes.choice import windowed
from tailrace.serdes.connect import connect_json
from tailrace.serdes.registry import avro, json_schema, protobuf
from tailrace.serdes.typed_json import json

__all__ = [
    "UUID",
    "Boolean",
    "Bytes",
    "Double",
    "Float",
    "Integer",
    "Long",
    "Serde",
    "SerdeContext",
    "Short",
    "String",
    "avro",
    "connect_json",
    "json",
    "json_schema",
    "protobuf",
    "windowed",
]
