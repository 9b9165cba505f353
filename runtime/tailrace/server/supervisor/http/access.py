"""Who may read state or change behaviour: the pod's own machine, and whoever has the app's token.

Its query token is for other services, and opens only the stores.
"""

import hmac
import os
from http import HTTPStatus
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from tailrace import logs
from tailrace.config.files import read_credential
from tailrace.errors import ConfigError
from tailrace.server.protocol.refusals import Refused

# Not all of 127/8: service meshes hand outside traffic to a pod from addresses such as 127.0.0.6.
_LOCAL_PEERS = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
_LOCAL_NAMES = ("127.0.0.1", "::1", "localhost", "0.0.0.0", "::")
_QUERY_ROUTES = ("/stores", "/stores/{store}/keys", "/stores/{store}/keys/{key}")


class Access:
    def __init__(self, token_file: Path | None, query_token_file: Path | None = None) -> None:
        self._token_file = token_file
        self._query_token_file = query_token_file

    @classmethod
    def from_environment(cls) -> Self:
        files = (os.environ.get(name) for name in ("TAILRACE_TOKEN_FILE", "TAILRACE_QUERY_TOKEN_FILE"))
        return cls(*(Path(file) if file else None for file in files))

    def token(self) -> str | None:
        return _read_token(self._token_file)

    def check(self, peer: str | None, host: str, origin: str | None, authorization: str | None, path: str) -> None:
        """Raise unless a request from `peer`, with these headers, is allowed. `path` is the route's own."""
        if peer in _LOCAL_PEERS and _is_direct(host, origin):
            return
        token, query_token = self.token(), _read_token(self._query_token_file)
        if token is None and query_token is None:
            message = (
                "This app has no token, so it serves state only to its own machine, as localhost. "
                "Start it with TAILRACE_TOKEN_FILE naming a file that holds one."
            )
            raise Refused(HTTPStatus.FORBIDDEN, "NoTokenConfigured", message)
        scheme, _, offered = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            message = "This route needs the app's token, in the header 'Authorization: Bearer TOKEN'."
            raise Refused(HTTPStatus.UNAUTHORIZED, "TokenRequired", message)
        if _matches(offered, token):
            return
        if not _matches(offered, query_token):
            raise Refused(HTTPStatus.UNAUTHORIZED, "WrongToken", "That is not this app's token.")
        if path not in _QUERY_ROUTES:
            message = "That is the app's query token, which can only read the routes under /stores."
            raise Refused(HTTPStatus.FORBIDDEN, "ReadOnlyToken", message)


def _read_token(file: Path | None) -> str | None:
    """Read on each use, so that a rotated token needs no restart."""
    if file is None:
        return None
    try:
        token = read_credential(file).strip()
    except ConfigError:
        return None
    logs.hide([token])
    return token or None


def _matches(offered: str, token: str | None) -> bool:
    return token is not None and hmac.compare_digest(offered.strip().encode(errors="replace"), token.encode())


def _is_direct(host: str, origin: str | None) -> bool:
    """False when a browser on this machine is acting for a page from elsewhere."""
    try:
        named_locally = urlsplit(f"//{host}").hostname in _LOCAL_NAMES
    except ValueError:
        return False
    return named_locally and origin in (None, f"http://{host}")
