"""The supervisor's event loop: the HTTP server and the signals, around a pod's life."""

import asyncio
import ctypes
import platform
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from aiohttp import web

from tailrace.server.supervisor.http.deliveries import limit_kernel_buffers
from tailrace.server.supervisor.http.routes import make_application
from tailrace.server.supervisor.pod import Pod

MOST_CONNECTIONS = 1024
_ACCEPTED_AT_ONCE = 32
_BACKLOG = 1024
_M_MMAP_THRESHOLD = -3
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def serve(pod: Pod, listener: socket.socket, early_signals: Sequence[int]) -> int:
    _keep_large_blocks_off_the_heap()
    return asyncio.run(_serve(pod, listener, early_signals))


def _keep_large_blocks_off_the_heap() -> None:
    """Once glibc has freed a large block it puts such blocks on its heap, where answers then leave holes that stay."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 17)


async def _serve(pod: Pod, listener: socket.socket, early_signals: Sequence[int]) -> int:
    loop = asyncio.get_running_loop()
    for number in _SIGNALS:
        loop.add_signal_handler(number, _on_signal, pod, number)
    if early_signals:
        pod.stop()
    async with serving(make_application(pod), listener):
        return 0 if await pod.run() else 1


@asynccontextmanager
async def serving(application: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1, keepalive_timeout=75)
    await runner.setup()
    assert runner.server is not None
    limit_kernel_buffers(listener)
    server = await loop.create_server(_bounded(runner.server), sock=listener, backlog=_ACCEPTED_AT_ONCE)
    listener.listen(_BACKLOG)
    try:
        yield
    finally:
        server.close()
        await runner.cleanup()


def _bounded(server: web.Server) -> Callable[[], asyncio.Protocol]:
    """Make room for a new connection by closing the oldest, so that idle clients can neither keep a probe out nor use
    up the descriptors that restarting a worker needs."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = MOST_CONNECTIONS if descriptors < 0 else min(MOST_CONNECTIONS, descriptors // 2)

    def accept() -> asyncio.Protocol:
        connections = server.connections
        if len(connections) >= most:
            for connection in [each for each in connections if each.transport is not None][:-most]:
                assert connection.transport is not None
                connection.transport.abort()
                connection.force_close()
        return server()

    return accept


def _on_signal(pod: Pod, number: int) -> None:
    # Only Ctrl-C twice means "now": process managers may well repeat a SIGTERM.
    if pod.stopping and number == signal.SIGINT:
        pod.kill()
    else:
        pod.stop()
