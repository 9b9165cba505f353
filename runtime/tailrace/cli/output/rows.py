"""A store's rows at the terminal, for `query` and `state`."""

from collections.abc import Iterable, Mapping
from typing import Any

from tailrace.cli.output.escaping import escaped_json
from tailrace.cli.output.terminal import out, table
from tailrace.serdes.plain import write_json
from tailrace.times import instant_text


def print_rows(rows: Iterable[Mapping[str, Any]], *, as_json: bool) -> None:
    if as_json:
        for row in rows:
            print(escaped_json(write_json(row).decode()))
        return
    rows = list(rows)
    window = ["Start", "End"] if rows and "window" in rows[0] else []
    out.print(table(["Key", *window, "Value", "Partition"], map(_cells, rows)))


def _cells(row: Mapping[str, Any]) -> list[object]:
    window = [instant_text(row["window"][bound]) for bound in ("start", "end")] if "window" in row else []
    value = f"({row['error']})" if "error" in row else _text(row["value"])
    return [_text(row["key"]), *window, value, str(row["partition"])]


def _text(value: object) -> str:
    return value if isinstance(value, str) else write_json(value).decode()
