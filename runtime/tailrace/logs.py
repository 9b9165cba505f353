"""Logs that are readable at a terminal and JSON in a pod, name the app and task, and hold no credential."""

import functools
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from tailrace.errors import ConfigError

HIDDEN = "[hidden]"

_SECRET_NAME = r"(?:passw(?:or)?d|passphrase|secret|token|user\.info|(?:api|access|secret)[-_]?key|signature|[?&]sig)"
_CREDENTIALS = (
    re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)"),
    re.compile(r"(https?://)[^/\s:@]+(?=@)"),
    re.compile(rf"""({_SECRET_NAME}["']?\s*[=:]\s*)(?:"[^"]+"|'[^']+')""", re.IGNORECASE),
    re.compile(rf"({_SECRET_NAME}=)[^\s,;&\"']+", re.IGNORECASE),
    re.compile(r"(\bAuthorization\W+(?:Bearer|Basic) )[\w.~+/=-]+", re.IGNORECASE),
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]+"),
)
# pydantic quotes the value at fault in its errors and warnings, also in those that a user's own step brings about.
_QUOTED_BY_PYDANTIC = (
    re.compile(r"(\binput_value=).*(?=, input_type=)"),
    re.compile(r"(with value `).*(?=` - serialized value may not be as expected)"),
)
_COLOURS = {"WARNING": "33", "ERROR": "31", "CRITICAL": "1;31", "DEBUG": "2"}

_secrets: list[str] = []


def configure(
    application_id: str | None = None,
    *,
    worker: int | None = None,
    secrets: Iterable[str] = (),
    environment: Mapping[str, str] = os.environ,
) -> None:
    """Send this process's logs to stderr. `TAILRACE_LOG_FORMAT` and `TAILRACE_LOG_LEVEL` override the defaults."""
    style = environment.get("TAILRACE_LOG_FORMAT", "json" if "TAILRACE_POD" in environment else "text").lower()
    level = environment.get("TAILRACE_LOG_LEVEL", "info").lower()
    if style not in ("text", "json"):
        raise ConfigError(f"TAILRACE_LOG_FORMAT is {style!r}. Set it to text or json.")
    if level not in ("debug", "info", "warning", "error"):
        raise ConfigError(f"TAILRACE_LOG_LEVEL is {level!r}. Set it to debug, info, warning or error.")
    hide(secrets)
    handler = logging.StreamHandler(sys.stderr)
    if style == "json":
        handler.setFormatter(JsonFormatter(app=application_id, pod=environment.get("TAILRACE_POD"), worker=worker))
    else:
        colour = sys.stderr.isatty() and "NO_COLOR" not in environment
        handler.setFormatter(TextFormatter(application_id, worker, colour=colour))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for chatty in ("httpx", "httpx2"):  # the Schema Registry client's, which log every request
        logging.getLogger(chatty).setLevel(logging.DEBUG if level == "debug" else logging.WARNING)


def hide(secrets: Iterable[str]) -> None:
    """Have `redact` remove these from now on."""
    # Longest first, or a secret that holds another would be left half shown.
    _secrets[:] = sorted({*_secrets, *secrets} - {""}, key=len, reverse=True)


def redact(text: str) -> str:
    """Remove the known secrets, whatever is written like a credential, and the values that pydantic quotes."""
    for secret in _secrets:
        text = text.replace(secret, HIDDEN)
    for pattern in (*_CREDENTIALS, *_QUOTED_BY_PYDANTIC):
        text = pattern.sub(rf"\g<1>{HIDDEN}", text)
    return text


@functools.cache
def redact_own_records() -> None:
    """For a process whose log handlers are the user's: redact Tailrace's records as they are made, and no others."""
    make_record = logging.getLogRecordFactory()

    def make_redacted(*arguments: object, **options: object) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if str(record.name).partition(".")[0] == "tailrace":
            record.msg, record.args = redact(record.getMessage()), ()
            if record.exc_info:
                record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
        return record

    logging.setLogRecordFactory(make_redacted)


def printable(text: str) -> str:
    """Escape whatever a terminal would obey or hide instead of showing."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


class JsonFormatter(logging.Formatter):
    def __init__(self, **context: str | int | None) -> None:
        super().__init__()
        self._context = context

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            **self._context,
            "task": getattr(record, "task", None),
            "message": redact(record.getMessage()),
            "exception": redact(self.formatException(record.exc_info)) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in entry.items() if value is not None}, default=str)


class TextFormatter(logging.Formatter):
    def __init__(self, application_id: str | None, worker: int | None, *, colour: bool = False) -> None:
        super().__init__()
        self._origin = "/".join(str(part) for part in (application_id, worker) if part is not None)
        self._colour = colour

    def format(self, record: logging.LogRecord) -> str:
        task = getattr(record, "task", None)
        origin = self._origin if task is None else f"{self._origin} task {task}".lstrip()
        level = f"{record.levelname:<7}"
        if self._colour and record.levelname in _COLOURS:
            level = f"\x1b[{_COLOURS[record.levelname]}m{level}\x1b[0m"
        text = record.getMessage()
        if not record.name.startswith("tailrace"):
            text = f"{record.name}: {text}"
        if record.exc_info:
            text = f"{text}\n{self.formatException(record.exc_info)}"
        # Further lines are indented, so that a record's contents cannot pass for a log line.
        body = "\n    ".join(printable(line) for line in redact(text).rstrip().split("\n"))
        time = datetime.fromtimestamp(record.created).time().isoformat(timespec="milliseconds")
        return f"{time} {level} {f'[{origin}] ' if origin else ''}{body}"
