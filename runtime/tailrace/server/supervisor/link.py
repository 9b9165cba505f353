"""The supervisor's end of a socket to a worker."""

import asyncio
import itertools
import socket
from typing import Self

from tailrace.server.protocol.frames import UNASKED, FrameSplitter, frame


class NoAnswer(Exception):
    """The worker is gone, too slow or too busy."""


class Link(asyncio.Protocol):
    """Sends requests and pairs replies with them.

    A request counts as open until the worker replies, even if its caller has given up. So however long a worker is
    frozen, and however many clients ask, no more than `capacity` requests ever wait for it.
    """

    _transport: asyncio.WriteTransport

    def __init__(self, capacity: int) -> None:
        self.closed = asyncio.Event()
        self.unasked: bytes | None = None
        self._capacity = capacity
        self._splitter = FrameSplitter()
        self._numbers = itertools.count(UNASKED + 1)
        self._open: dict[int, asyncio.Future[bytes]] = {}

    @classmethod
    async def over(cls, connection: socket.socket, capacity: int) -> Self:
        link = cls(capacity)
        link._transport, _ = await asyncio.get_running_loop().create_connection(lambda: link, sock=connection)
        return link

    async def ask(self, request: object, timeout: float) -> bytes:
        if self.closed.is_set():
            raise NoAnswer("the worker is not running")
        if len(self._open) >= self._capacity:
            raise NoAnswer("the worker has too many requests waiting")
        number = next(self._numbers)
        self._open[number] = asyncio.get_running_loop().create_future()
        self._transport.write(frame(number, request))
        try:
            async with asyncio.timeout(timeout):
                return await self._open[number]
        except TimeoutError:
            raise NoAnswer(f"the worker did not answer in {timeout:g} s") from None

    def close(self) -> None:
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        for number, body in self._splitter.feed(data):
            if number == UNASKED:
                self.unasked = body
            elif not (reply := self._open.pop(number)).done():
                reply.set_result(body)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        for reply in self._open.values():
            if not reply.done():
                reply.set_exception(NoAnswer("the worker has exited"))
        self._open.clear()
