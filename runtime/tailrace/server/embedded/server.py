"""An `Application`'s port, served from a thread with an event loop of its own.

So the user's service may be on any framework, or on none, and a handler of theirs that blocks holds up no peer.
"""

import asyncio
import socket
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from http import HTTPStatus

from tailrace.errors import UnavailableError
from tailrace.server.embedded.host import EmbeddedHost
from tailrace.server.protocol.refusals import Refused, unavailable
from tailrace.server.supervisor.http.query_handlers import QueryHandlers
from tailrace.server.supervisor.http.routes import QUERIES, make_application
from tailrace.server.supervisor.http.serving import serving


class EmbeddedServer:
    _queries: QueryHandlers
    _stop: asyncio.Event

    def __init__(self, host: EmbeddedHost, listener: socket.socket) -> None:
        self._host, self._listener = host, listener
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None  # only while it takes queries
        self._under_way: set[Future[bytes]] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        started: Future[asyncio.AbstractEventLoop] = Future()
        thread = threading.Thread(target=self._run, args=(started,), name="tailrace-server", daemon=True)
        thread.start()
        loop = self._loop = started.result()
        try:
            yield
        finally:
            with self._lock:
                self._loop = None
            loop.call_soon_threadsafe(self._stop.set)
            thread.join()
            self._host.close()

    def ask(self, store: str, parameters: Mapping[str, str], timeout: float) -> Future[bytes]:
        """A page as `/stores/{store}/keys` gives it, with no connection and no token. For any thread."""
        with self._lock:
            if self._loop is None:
                raise UnavailableError(f"Store {store} cannot be queried, since the Application is not running.")
            answer = asyncio.run_coroutine_threadsafe(self._page(store, parameters, timeout), self._loop)
            self._under_way.add(answer)
        answer.add_done_callback(self._under_way.discard)
        return answer

    async def _page(self, store: str, parameters: Mapping[str, str], timeout: float) -> bytes:
        try:
            async with asyncio.timeout(timeout):
                response = await self._queries.answer(store, parameters.items())
        except TimeoutError:
            raise unavailable("A partition is moving or restoring, or its owner does not answer.") from None
        assert isinstance(response.body, bytes)
        if response.status != HTTPStatus.OK:
            raise Refused.from_response(response.status, response.body)
        return response.body

    def _run(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        try:
            asyncio.run(self._serve(started))
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    async def _serve(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        application = make_application(self._host)
        self._queries, self._stop = application[QUERIES], asyncio.Event()
        watching = asyncio.create_task(self._host.watch())
        async with serving(application, self._listener):
            started.set_result(asyncio.get_running_loop())
            await self._stop.wait()
            # If the loop cancelled these, an async caller would take that for its own cancellation.
            await asyncio.gather(*map(asyncio.wrap_future, self._under_way.copy()), return_exceptions=True)
        watching.cancel()
