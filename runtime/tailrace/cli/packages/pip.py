"""Runs pip, and picks from what it says the lines that name a failure's cause."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from tailrace import logs
from tailrace.errors import TailraceError

_LONGEST_CAUSE = 1200  # Kubernetes keeps only the last 2,048 bytes of a container's output
_BROKEN_PACKAGE = re.compile(r".* requires .*, but you have .* which is incompatible\.")


class InstallError(TailraceError):
    """The requirements could not be installed."""


@dataclass(frozen=True)
class Index:
    url: str
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @property
    def url_with_login(self) -> str:
        """For a child's environment, never its command line. From here on, `logs.redact` hides the password."""
        if not self.username and not self.password:
            return self.url
        secret = self.password or self.username  # some indexes take a token for the user's name
        logs.hide([secret, quote(secret, safe="")])
        return self.url.replace("://", f"://{quote(self.username, safe='')}:{quote(self.password, safe='')}@", 1)


def pip_install(python: Path, pins: Sequence[str], index: Index | None) -> None:
    """Only wheels are taken: building a package would run tools that no hash pins."""
    with tempfile.TemporaryDirectory() as scratch:
        requirements, log = Path(scratch, "requirements.txt"), Path(scratch, "log")
        requirements.write_text("\n".join(pins), "utf-8-sig")  # without the mark, pip would go by the locale
        log.touch()
        command = [str(python), "-P", "-m", "pip", "install", f"--requirement={requirements}", f"--log={log}"]
        command += ["--require-hashes", "--only-binary=:all:", "--no-input", "--no-cache-dir"]
        command += ["--disable-pip-version-check", "--no-warn-script-location", "--progress-bar=off"]
        with subprocess.Popen(
            command,
            env=os.environ | _settings(index),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as pip:
            said = []
            for line in pip.stdout or ():
                said.append(logs.redact(line.rstrip()))
                print(said[-1], file=sys.stderr, flush=True)
        # pip only warns when a pin replaces a package that Tailrace needs at another version.
        broken = [line for line in said if _BROKEN_PACKAGE.fullmatch(line)]
        if pip.returncode != 0 or broken:
            cause = " ".join(" ".join(broken or [*_refusals(log), *_errors(said)]).split())
            target = f"Python {sys.version_info.major}.{sys.version_info.minor} on {platform.machine()}"
            raise InstallError(f"pip could not install the requirements for {target}: {cause[:_LONGEST_CAUSE]}")


def _settings(index: Index | None) -> dict[str, str]:
    if index is None:
        return {}
    url = urlsplit(index.url)
    # pip passes over an index without TLS unless it is told to trust it. The hashes still guard what is installed.
    trust = {"PIP_TRUSTED_HOST": url.netloc} if url.scheme == "http" else {}
    return {"PIP_INDEX_URL": index.url_with_login, "PIP_NO_INDEX": "false", **trust}


def _refusals(log: Path) -> list[str]:
    """Only pip's log says that an index refused a login, or could not be reached."""
    found = re.findall("(Could not fetch URL .*) - skipping", log.read_text("utf-8", "replace"))
    return [f"{logs.redact(line)}." for line in found[-1:]]


def _errors(said: list[str]) -> list[str]:
    """From the first error on. The lists of other versions are left out, since they can fill pages."""
    lines = [re.sub(r" \(from versions: .{200,}\)", "", line) for line in said if not line.startswith("ERROR: Ignored")]
    first = next((number for number, line in enumerate(lines) if line.startswith("ERROR: ")), None)
    is_crash = any(line.startswith("Traceback") for line in lines)
    return lines[-1:] if first is None or is_crash else lines[first:]
