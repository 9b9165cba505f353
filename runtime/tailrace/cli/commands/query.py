from collections.abc import Iterable, Mapping
from typing import Annotated

import typer

from tailrace.cli.options import AsJson
from tailrace.cli.output.rows import print_rows
from tailrace.cli.output.terminal import err, out, print_json, printable, table
from tailrace.cli.pods import PodAddress
from tailrace.errors import TailraceError
from tailrace.server.client import Client
from tailrace.server.protocol.queries import Source

_TIME = "Epoch milliseconds, or like 2026-01-31T12:00:00Z."


def query(
    store: Annotated[str | None, typer.Argument(metavar="STORE", help="Without one, the stores are listed.")] = None,
    key: Annotated[str | None, typer.Argument(metavar="KEY", help="Text, a number, or JSON. Default: all.")] = None,
    prefix: Annotated[str | None, typer.Option(metavar="TEXT", help="Keys that start with this.")] = None,
    from_key: Annotated[str | None, typer.Option(metavar="KEY", help="Keys from this one on.")] = None,
    to_key: Annotated[str | None, typer.Option(metavar="KEY", help="Keys up to and including this one.")] = None,
    from_time: Annotated[str | None, typer.Option(metavar="TIME", help=f"Windows from this time on. {_TIME}")] = None,
    to_time: Annotated[str | None, typer.Option(metavar="TIME", help="Windows that start by this time.")] = None,
    as_of: Annotated[str | None, typer.Option(metavar="TIME", help="A versioned store as it was then.")] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Start from the last key or window.")] = False,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="At most this many rows; 0 for all.")] = 100,
    partition: Annotated[int | None, typer.Option(min=0, metavar="N", help="Ask only this partition.")] = None,
    stale: Annotated[bool, typer.Option("--stale", help="With no owner to ask, accept an older copy.")] = False,
    as_json: AsJson = False,
    *,
    pod: PodAddress,
) -> None:
    """Read a running app's committed state. Exits 1 if a key that is asked for is not there.

    Example:

        tailrace query word-counts kafka
        tailrace query word-counts --prefix k --json
    """
    parameters = {
        "key": key,
        "prefix": prefix,
        "from_key": from_key,
        "to_key": to_key,
        "partition": partition,
        "from_time": from_time,
        "to_time": to_time,
        "as_of": as_of,
        "reverse": reverse,
        "stale": stale,
    }
    if store is None:
        _list_stores(pod.client(), as_json)
    else:
        _print_answer(pod.client(), store, parameters, limit=limit or None, as_json=as_json)


def _print_answer(
    client: Client, store: str, parameters: Mapping[str, object], *, limit: int | None, as_json: bool
) -> None:
    """With `as_json`, one row a line, as they arrive."""
    rows, found, sources, more = [], 0, [], False
    for page in client.pages(store, parameters, limit=limit):
        found, sources, more = found + len(page.rows), page.sources, page.next is not None
        if as_json:
            print_rows(page.rows, as_json=True)
        else:
            rows += page.rows
    if found == 0 and parameters.get("key") is not None:
        raise TailraceError(f"Store {store} holds nothing for that key. Asked {_describe(sources)}.")
    if rows:
        print_rows(rows, as_json=False)
    if not as_json:
        err.print(f"{'From' if found > 0 else 'Nothing matches in'} {printable(_describe(sources))}.", style="dim")
    if more:
        err.print(f"Stopped after {found:,} rows. Pass --limit 0 for all.", style="dim")


def _list_stores(client: Client, as_json: bool) -> None:
    stores = client.stores()
    if as_json:
        print_json(stores)
        return
    fields = ("name", "kind", "key", "value")
    out.print(table(("Store", "Kind", "Keys", "Values"), ([store[field] for field in fields] for store in stores)))


def _describe(sources: Iterable[Source]) -> str:
    sources = list(sources)
    stale = ", with answers from a copy that may be behind" if any(source.stale for source in sources) else ""
    if len(sources) != 1:
        return f"{len(sources)} partitions{stale}"
    offset = "" if sources[0].offset is None else f" at offset {sources[0].offset}"
    return f"partition {sources[0].partition}{offset}, on {sources[0].pod}{stale}"
