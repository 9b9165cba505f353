"""A store's rows at the terminal, for `query` and `state`."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from tailrace.cli.output.escaping import escaped_json
from tailrace.cli.output.terminal import out, table
from tailrace.serdes.plain import write_json

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def print_rows(rows: Iterable[Mapping[str, Any]], *, as_json: bool) -> None:
    if as_json:
        for row in rows:
            print(escaped_json(write_json(row).decode()))
        return
    rows = list(rows)
    window = ["Start", "End"] if rows and "window" in rows[0] else []
    out.print(table(["Key", *window, "Value", "Partition"], map(_cells, rows)))


def _cells(row: Mapping[str, Any]) -> list[object]:
    window = [_instant(row["window"][bound]) for bound in ("start", "end")] if "window" in row else []
    value = f"({row['error']})" if "error" in row else _text(row["value"])
    return [_text(row["key"]), *window, value, str(row["partition"])]


def _text(value: object) -> str:
    return value if isinstance(value, str) else write_json(value).decode()


def _instant(milliseconds: int) -> str:
    try:
        time = _EPOCH + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return str(milliseconds)
    return time.isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")
