"""Sends responses, and bounds the memory of those that their clients have not taken."""

import asyncio
import contextlib
import socket
import struct

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

MOST_UNTAKEN_BYTES = 16 << 20
SLOWEST_READER_SECONDS = 10.0

_UNSENT_IN_KERNEL = 1 << 15
_SOCKET_BYTES = 1 << 17  # roughly what the kernel then holds for a client that has stopped reading


def limit_kernel_buffers(listener: socket.socket) -> None:
    """The kernel would take megabytes for each client, and they count against a container's memory too."""
    with contextlib.suppress(OSError):  # a sandbox such as gVisor may lack the option
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_IN_KERNEL)


def delivering() -> Middleware:
    """Hangs up on a client that is too slow, and on those that have waited longest when too much is untaken.

    So clients that never read can neither fill the memory nor keep out one that does.
    """
    untaken: dict[asyncio.Transport, int] = {}  # the oldest first

    async def send(request: web.Request, response: web.Response, transport: asyncio.Transport) -> None:
        size = (response.content_length or 0) + _SOCKET_BYTES
        while untaken and sum(untaken.values()) + size > MOST_UNTAKEN_BYTES:
            oldest = next(iter(untaken))
            del untaken[oldest]
            _hang_up(oldest)
        untaken[transport] = size
        transport.set_write_buffer_limits(0)  # so that `write_eof` returns only once the kernel has it all
        try:
            async with asyncio.timeout(SLOWEST_READER_SECONDS):
                await response.prepare(request)
                await response.write_eof()
        except (TimeoutError, ConnectionError):
            _hang_up(transport)
        finally:
            untaken.pop(transport, None)

    @web.middleware
    async def deliver(request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await handler(request)
        if isinstance(response, web.Response) and request.transport is not None:
            await send(request, response, request.transport)
            response.body = None  # aiohttp keeps a connection's last response until its next request
        return response

    return deliver


def _hang_up(transport: asyncio.Transport) -> None:
    """With a reset, after which the kernel too drops what it had yet to send."""
    with contextlib.suppress(OSError):
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.abort()
