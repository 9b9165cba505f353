"""Runs `tailrace check` on a copy of what the pods will get, so that a file that was left out is missed here."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tailrace.cli.output.escaping import printable_lines
from tailrace.cli.output.terminal import err
from tailrace.errors import TailraceError
from tailrace_operator.names import Object
from tailrace_operator.plugin.deploy.manifests import as_yaml
from tailrace_operator.plugin.deploy.packing import Files
from tailrace_operator.plugin.deploy.resolving import Resolver


@dataclass(frozen=True)
class Package:
    """An app's code and dependencies."""

    files: Files
    pins: str = ""
    resolver: Resolver | None = None


def check(app: Object, code: Package | Path, running_lock: Object | None) -> None:
    """`code` is a folder if the pods get it from their image. Raises TailraceError if the app is not fit to deploy."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        copy, packages = scratch / "code", scratch / "packages"
        copy.mkdir()
        if isinstance(code, Package):
            for path, content in code.files.items():
                (copy / path).parent.mkdir(parents=True, exist_ok=True)
                (copy / path).write_bytes(content)
            if code.resolver is not None:
                code.resolver.install_here(code.pins, packages)
        (copy / "streamapp.yaml").write_text(as_yaml(app), "utf-8")
        command = [sys.executable, "-P", "-u", "-m", "tailrace", "check"]
        if running_lock is not None:
            (scratch / "lock").write_text(json.dumps(running_lock))
            command.append(f"--against={scratch / 'lock'}")
        done = subprocess.run(
            command,
            cwd=copy,
            env=os.environ | {"PYTHONPATH": str(packages if isinstance(code, Package) else code.absolute())},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    said = done.stdout.replace(f"{copy}/", "").replace(str(copy), "the packed files")
    err.print(printable_lines(said.replace(str(scratch / "lock"), "the running app").rstrip()))
    if done.returncode != 0:
        raise TailraceError("The check failed, so nothing was changed. If it imports only in a pod, pass --no-check.")
