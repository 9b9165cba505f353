"""Unpacking the suite's own tar archives."""

import tarfile


def unpack(into, **source):
    """`source` is a `name` or a `fileobj`."""
    with tarfile.open(**source) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        archive.extractall(into)
