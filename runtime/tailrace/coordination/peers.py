"""Notice at once that another worker's process has died.

Workers hold idle connections to one another, on which nothing is ever sent or read. The kernel closes a dead process's
sockets, so a connection that closes and cannot be made again is good evidence. One that could never be made is no
evidence: a firewall looks the same, and the session timeout still works.
"""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

log = logging.getLogger(__name__)

Address = tuple[str, int]

_CONNECT_TIMEOUT = 0.5
_RETRY_INTERVAL = 2.0
_MAX_INBOUND = 512


class PeerWatch:
    """`run` belongs to one thread, from which `on_change` is called with the suspects; the rest is for any thread."""

    def __init__(self, host: str, on_change: Callable[[frozenset[str]], None]) -> None:
        self._on_change = on_change
        self._listener = _listen(host)
        self.port: int | None = None if self._listener is None else self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._stopping = asyncio.Event()
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._suspects: frozenset[str] = frozenset()
        self._inbound: set[asyncio.BaseTransport] = set()

    def watch(self, peers: Mapping[str, Address]) -> None:
        """Watch exactly these incarnations."""
        self._call(lambda: self._replace_watches(peers))

    def stop(self) -> None:
        self._call(self._stopping.set)

    def run(self) -> None:
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            with self._lock:
                self._loop.close()

    def _call(self, callback: Callable[[], None]) -> None:
        with self._lock:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(callback)

    async def _serve(self) -> None:
        server = None
        if self._listener is not None:
            server = await self._loop.create_server(lambda: _Idle(self._inbound), sock=self._listener)
        await self._stopping.wait()
        if server is not None:
            server.close()
        for transport in list(self._inbound):
            transport.close()
        for watch in self._watches.values():
            watch.cancel()
        await asyncio.gather(*self._watches.values(), asyncio.sleep(0), return_exceptions=True)

    def _replace_watches(self, peers: Mapping[str, Address]) -> None:
        if self._stopping.is_set():
            return
        for incarnation in self._watches.keys() - peers.keys():
            self._watches.pop(incarnation).cancel()
        for incarnation in peers.keys() - self._watches.keys():
            self._watches[incarnation] = self._loop.create_task(self._watch(incarnation, peers[incarnation]))
        self._set_suspects(self._suspects.intersection(peers))

    def _set_suspects(self, suspects: frozenset[str]) -> None:
        if suspects != self._suspects:
            self._suspects = suspects
            self._on_change(suspects)

    async def _watch(self, incarnation: str, address: Address) -> None:
        while not await _stay_connected(address):
            await asyncio.sleep(_RETRY_INTERVAL)
        # A dying process may still accept once. A proxy accepts for ever, so the pause grows.
        pause = 0.005
        while await _stay_connected(address):
            await asyncio.sleep(pause)
            pause = min(pause * 2, _RETRY_INTERVAL)
        self._set_suspects(self._suspects | {incarnation})


async def _stay_connected(address: Address) -> bool:
    """Return False if no connection could be made, and True when the one that was made has closed."""
    try:
        reader, writer = await asyncio.wait_for(asyncio.open_connection(*address), _CONNECT_TIMEOUT)
    except (OSError, TimeoutError):
        return False
    try:
        with suppress(OSError):
            await reader.read(1)
    finally:
        writer.close()
    return True


class _Idle(asyncio.Protocol):
    def __init__(self, open_transports: set[asyncio.BaseTransport]) -> None:
        self._open = open_transports

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._open.add(transport)
        # Keep-alives free the connections of peers whose machines have vanished.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if len(self._open) > _MAX_INBOUND:
            transport.close()

    def data_received(self, data: bytes) -> None:
        self._transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open.discard(self._transport)


def _listen(host: str) -> socket.socket | None:
    try:
        return socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        log.warning("Cannot listen on %s (%s), so a crash here takes a session timeout to notice", host, error)
        return None
