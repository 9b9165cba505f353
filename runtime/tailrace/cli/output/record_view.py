"""One record in full, for a person who is about to decide something about it."""

from typing import Any

from tailrace.cli.output.terminal import printable
from tailrace.cli.records.halves import as_json_text
from tailrace.times import instant_text


def record_lines(shown: dict[str, Any]) -> list[str]:
    """`shown` is what `TopicText.show` gave."""
    fields = {"key": as_json_text(shown["key"]), "value": as_json_text(shown["value"])}
    fields["time"] = instant_text(shown["timestamp"]) if shown["timestamp"] >= 0 else "none"
    if shown["headers"]:
        fields["headers"] = as_json_text(shown["headers"])
    if "error" in shown:
        fields["unread"] = printable(shown["error"])
    return [f"  {name:<8} {text}" for name, text in fields.items()]
