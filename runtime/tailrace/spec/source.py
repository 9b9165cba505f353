"""`spec.source`: an app's code in a ConfigMap, and the packages that each pod installs for it."""

from typing import Annotated

from pydantic import Field

from tailrace.spec.fields import DataKey, Matches, MatchesPattern, Model, ObjectName

MAX_FILES = 1000

_PART = r"[.]?[^./\x00-\x1f][^/\x00-\x1f]*"  # Kubernetes keeps the names that start with two dots for itself
_Path = Annotated[
    str,
    Field(max_length=512),
    MatchesPattern(f"{_PART}(/{_PART})*", "must be a path inside the source, such as shop/model.py"),
]
_IndexUrl = Annotated[
    str,
    Field(max_length=2048),
    Matches(
        r"https?://[-._:\[\]a-zA-Z0-9]+(/[!-~]*)?",
        "must be an address such as https://pypi.example.com/simple, with any password in the index's secret",
    ),
]


class Item(Model):
    key: DataKey
    """The ConfigMap's key."""
    path: _Path
    """Where the file goes, such as `shop/model.py`."""


class Index(Model):
    url: _IndexUrl
    """Its simple API, such as `https://pypi.example.com/simple`. It is used in place of PyPI."""
    secret: ObjectName | None = None
    """The Secret for basic authentication. Only the container that installs is given it."""
    username_key: DataKey = "username"
    """Its key for the user's name."""
    password_key: DataKey = "password"
    """Its key for the password or token."""


class Source(Model):
    config_map: ObjectName
    """A ConfigMap with the files. Editing it upgrades the app."""
    items: Annotated[list[Item], Field(max_length=MAX_FILES)] = Field(default_factory=list)
    """The files and their paths, for a package with folders. Default: a file for each key, with the key's name."""
    requirements: _Path | None = None
    """The path of a requirements file among those, pinned with hashes. Each pod installs its wheels on its volume."""
    index: Index | None = None
    """A private index to install from. Default: the one that the image's pip uses."""
