import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from tailrace.cli.apps import App, connect
from tailrace.cli.options import DEFAULT_MANIFEST, AppOption, AsJson, Connection
from tailrace.cli.output.rows import print_rows
from tailrace.cli.output.terminal import err, out, print_json, table
from tailrace.cli.store_copies import from_changelog, from_directory, stored_partitions
from tailrace.config import Config
from tailrace.errors import ConfigError
from tailrace.serdes.plain import read_json
from tailrace.server.protocol.queries import LARGEST_LIMIT, Cursor, Query, Source, merge
from tailrace.server.worker.queries.rows import queryable, read_part, select
from tailrace.state import LoggedStore
from tailrace.topology import Blueprint


def state(
    store: Annotated[str | None, typer.Argument(metavar="STORE", help="Without one, the stores are listed.")] = None,
    key: Annotated[str | None, typer.Argument(metavar="KEY", help="Text, a number, or JSON. Default: all.")] = None,
    app: AppOption = None,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read this `state.dir`, and not the changelog.")
    ] = None,
    prefix: Annotated[str | None, typer.Option(metavar="TEXT", help="Only keys that start with this.")] = None,
    partition: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this partition.")] = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="At most this many rows; 0 for all.")] = 0,
    as_json: AsJson = False,
    *,
    given: Connection,
) -> None:
    """List an app's stores, or dump one, from its changelog or a state directory. The app may be running or not.

    Example:

        tailrace state word-counts -b localhost:9092
        tailrace state word-counts --state-dir /var/lib/tailrace --json
    """
    found, properties = App.find(app or DEFAULT_MANIFEST), given.properties()
    if state_dir is not None:
        settings = found.offline_config(_on_disk(state_dir, found.properties | properties))
    elif store is None:
        settings = found.offline_config(properties)
    else:
        settings = connect(found, properties, application_id=None)
    blueprint = found.blueprint(settings)
    if store is None:
        _list_stores(blueprint, None if state_dir is None else settings, as_json)
        return
    schema = blueprint.store(store)
    if not schema.layout.is_browsable:
        raise ConfigError(f"{store} is a {schema.kind} store, which only its step can decode. Try `tailrace consume`.")
    asked = Query.parse(store, [(name, text) for name, text in (("key", key), ("prefix", prefix)) if text is not None])
    select(schema, asked)  # a bad key is told before a long read
    with ExitStack() as opened:
        scratch = Path(opened.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-state-")))
        if state_dir is None:
            copies = opened.enter_context(from_changelog(settings, schema, partition, scratch))
        else:
            copies = opened.enter_context(from_directory(settings, schema, partition, scratch))
            err.print(f"Partitions on this disk: {', '.join(map(str, copies))}.", style="dim")
        print_rows(islice(_rows(copies, asked), limit or None), as_json=as_json)


def _on_disk(state_dir: Path, properties: Mapping[str, str]) -> dict[str, str]:
    """The properties, with the id of the directory's only app if none was given."""
    if "application.id" not in properties:
        present = sorted(marker.parent.name for marker in state_dir.glob("*/pod.id"))
        if len(present) != 1:
            held = f"several apps ({', '.join(present)}): pass --application-id" if present else "no app's state"
            raise ConfigError(f"{state_dir} holds {held}.")
        properties = {**properties, "application.id": present[0]}
    return {**properties, "state.dir": str(state_dir)}


def _rows(copies: Mapping[int, LoggedStore], query: Query) -> Iterator[dict[str, Any]]:
    # Each page reads this many rows of every partition, so smaller pages waste less where there are many.
    query = msgspec.structs.replace(query, limit=max(50, LARGEST_LIMIT // max(len(copies), 1)))
    while True:
        parts = [read_part(copy, query, Source(partition=n, offset=None), len(copies)) for n, copy in copies.items()]
        page = merge(parts, msgspec.structs.replace(query, limit=query.limit * len(parts)))
        yield from (read_json(bytes(row)) for row in page.rows)
        if page.next is None:
            return
        query = msgspec.structs.replace(query, cursor=Cursor.parse(page.next))


def _list_stores(blueprint: Blueprint, on_disk: Config | None, as_json: bool) -> None:
    stores = []
    stored = {} if on_disk is None else stored_partitions(on_disk, blueprint.stores.values())
    for name, schema in sorted(blueprint.stores.items()):
        entry: dict[str, Any] = {"name": name, "kind": schema.kind, "key": schema.keys.format}
        entry |= {"value": schema.values.format, "queryable": name in queryable(blueprint)}
        stores.append(entry if on_disk is None else entry | {"partitions": stored[name]})
    if as_json:
        print_json(stores)
        return
    rows = [[entry["name"], entry["kind"], entry["key"], entry["value"]] for entry in stores]
    if on_disk is not None:
        rows = [[*row, ", ".join(map(str, e["partitions"])) or "none"] for row, e in zip(rows, stores, strict=True)]
    out.print(table(["Store", "Kind", "Keys", "Values", *([] if on_disk is None else ["Partitions here"])], rows))
