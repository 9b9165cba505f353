"""Who may read state or change behaviour: the pod's own machine, and whoever has the app's token."""

import hmac
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from tailrace import logs
from tailrace.config.files import read_credential
from tailrace.errors import ConfigError
from tailrace.server.protocol.refusals import Refused

# Not all of 127/8: service meshes hand outside traffic to a pod from addresses such as 127.0.0.6.
_LOCAL_PEERS = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
_LOCAL_NAMES = ("127.0.0.1", "::1", "localhost", "0.0.0.0", "::")


class Access:
    def __init__(self, token_file: Path | None) -> None:
        self._token_file = token_file

    def token(self) -> str | None:
        """Read on each use, so that a rotated token needs no restart."""
        if self._token_file is None:
            return None
        try:
            token = read_credential(self._token_file).strip()
        except ConfigError:
            return None
        logs.hide([token])
        return token or None

    def check(self, peer: str | None, host: str, origin: str | None, authorization: str | None) -> None:
        """Raise unless a request from `peer`, with these headers, is allowed."""
        if peer in _LOCAL_PEERS and _is_direct(host, origin):
            return
        token = self.token()
        if token is None:
            message = (
                "This app has no token, so it serves state only to its own machine, as localhost. "
                "Start it with TAILRACE_TOKEN_FILE naming a file that holds one."
            )
            raise Refused(HTTPStatus.FORBIDDEN, "NoTokenConfigured", message)
        scheme, _, offered = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            message = "This route needs the app's token, in the header 'Authorization: Bearer TOKEN'."
            raise Refused(HTTPStatus.UNAUTHORIZED, "TokenRequired", message)
        if not hmac.compare_digest(offered.strip().encode(errors="replace"), token.encode()):
            raise Refused(HTTPStatus.UNAUTHORIZED, "WrongToken", "That is not this app's token.")


def _is_direct(host: str, origin: str | None) -> bool:
    """False when a browser on this machine is acting for a page from elsewhere."""
    try:
        named_locally = urlsplit(f"//{host}").hostname in _LOCAL_NAMES
    except ValueError:
        return False
    return named_locally and origin in (None, f"http://{host}")
