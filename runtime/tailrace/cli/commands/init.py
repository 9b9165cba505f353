import re
from importlib import metadata, resources
from pathlib import Path
from shlex import quote
from string import Template
from typing import Annotated

import typer

from tailrace.cli.output.terminal import out, printable
from tailrace.errors import TailraceError

FILES = ("app.py", "test_app.py", "streamapp.yaml", "samples/orders.jsonl", "Dockerfile")
UNLESS_PRESENT = ("README.md", "requirements.txt", ".gitignore", ".dockerignore")
_LONGEST_NAME = 40


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the app; also its name.")],
) -> None:
    """Make a working app: a module, its test, sample input, a manifest and a Dockerfile.

    Example:

        tailrace init myapp && cd myapp && tailrace dev
    """
    if taken := [file for file in FILES if (directory / file).exists()]:
        raise TailraceError(f"{directory} already has {', '.join(taken)}. Nothing was written: name a new directory.")
    fields = {"name": _kubernetes_name(directory.resolve().name), "version": metadata.version("tailrace")}
    for file in (*FILES, *(file for file in UNLESS_PRESENT if not (directory / file).exists())):
        template = resources.files("tailrace.cli") / "starter" / f"{Path(file).name.lstrip('.')}.template"
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).write_text(Template(template.read_text("utf-8")).substitute(fields), "utf-8")
        out.print(printable(f"  {directory / file}"), style="dim")
    go_there = "" if directory.samefile(".") else f"cd {printable(quote(str(directory)))} && "
    out.print(f"\nNext: {go_there}tailrace dev")


def _kubernetes_name(text: str) -> str:
    """The nearest name that a StreamApp may have: lower-case letters, digits and dashes, starting with a letter."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    return (name if name[:1].isalpha() else f"app-{name}")[:_LONGEST_NAME].rstrip("-")
