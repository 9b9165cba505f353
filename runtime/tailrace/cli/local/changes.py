import signal
from collections.abc import Iterator
from pathlib import Path

from tailrace.cli.local.topics import SAMPLE_SUFFIXES, SAMPLES
from tailrace.cli.output.terminal import err

# Not every file: an app that writes a log or a report beside itself would start again for ever.
_SOURCES = (".py", ".yaml", ".yml", ".avsc", ".proto")


def saves(directory: Path, inputs: list[Path]) -> Iterator[set[Path]]:
    """An empty set once watching has begun, and then the files of each save."""
    try:
        import watchfiles
    except ImportError:
        err.print("To start again on every save, pip install 'tailrace[dev]'.", style="yellow")
        yield set()
        while True:
            signal.pause()
    root = directory.resolve()
    named = {path.resolve() for path in inputs}
    not_noise = watchfiles.DefaultFilter()

    def matters(change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        is_sample = path.parent == root / SAMPLES and path.suffix.lower() in SAMPLE_SUFFIXES
        is_source = path.suffix in _SOURCES and not path.match("test_*.py") and not_noise(change, name)
        return path in named or is_sample or is_source

    watched = [root, *(path for path in named if path.is_file() and not path.is_relative_to(root))]
    batches = watchfiles.watch(
        *watched, watch_filter=matters, rust_timeout=100, yield_on_timeout=True, ignore_permission_denied=True
    )
    next(batches)
    yield set()
    for batch in batches:
        if batch:
            yield {Path(name) for _, name in batch}
