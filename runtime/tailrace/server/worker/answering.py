"""A worker's end of its sockets to the supervisor. None of this runs on, or waits for, the data loop."""

import logging
import os
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

import msgspec

from tailrace import logs
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.engine.worker import Worker
from tailrace.errors import TailraceError
from tailrace.metrics.families import collect_user_metrics
from tailrace.server.protocol.frames import FrameSplitter, frame
from tailrace.server.protocol.messages import (
    GetGraph,
    GetLock,
    GetReport,
    GetUserMetrics,
    Report,
    Request,
    SetPaused,
    Skip,
)
from tailrace.server.protocol.queries import Locate, Read
from tailrace.server.protocol.refusals import Refused, Reply, bad_request, unavailable
from tailrace.server.worker.graph_builder import graph_of
from tailrace.server.worker.queries.allowance import Allowance
from tailrace.server.worker.queries.reading import Reader

log = logging.getLogger(__name__)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self._connection = connection
        self._splitter = FrameSplitter()
        self._received: deque[tuple[int, bytes]] = deque()
        self._sending = threading.Lock()

    def receive(self, most: int = 1) -> list[tuple[int, bytes]]:
        while not self._received:
            try:
                data = self._connection.recv(1 << 16)
            except OSError:
                data = b""
            if data == b"":  # the supervisor is gone, and nothing else would ever stop this process
                os.kill(os.getpid(), signal.SIGKILL)
            self._received.extend(self._splitter.feed(data))
        return [self._received.popleft() for _ in range(min(most, len(self._received)))]

    def send(self, *messages: tuple[int, object]) -> None:
        with self._sending:
            try:
                self._connection.sendall(b"".join(frame(number, message) for number, message in messages))
            except OSError:
                os.kill(os.getpid(), signal.SIGKILL)


def answer_requests(channel: Channel, worker: Worker, config: Config) -> None:
    def answer(number: int, request: Request) -> None:
        channel.send((number, reply_with(partial(serve, request, worker, config))))

    def loop() -> None:
        while True:
            ((number, body),) = channel.receive()
            request = msgspec.msgpack.decode(body, type=Request)
            if isinstance(request, Skip | GetUserMetrics):  # they wait for Kafka or the user's code; a probe must not
                _start("request", partial(answer, number, request))
            else:
                answer(number, request)

    _start("requests", loop)


def answer_queries(channel: Channel, worker: Worker) -> None:
    decode, reader = msgspec.msgpack.Decoder(Locate | Read).decode, Reader(worker)

    def answer(body: bytes) -> object:
        return reader.answer(decode(body))

    def loop() -> None:
        allowance = Allowance()
        while True:
            # Several at a time, since each call on the socket costs a wait for the GIL.
            requests = channel.receive(most=16)
            started = time.thread_time()
            channel.send(*((number, reply_with(partial(answer, body))) for number, body in requests))
            if (rest := allowance.rest_after(time.thread_time() - started, time.monotonic())) > 0:
                time.sleep(rest)

    _start("queries", loop)


def serve(request: Request, worker: Worker, config: Config) -> object:
    match request:
        case GetReport():
            logs.hide(config.secrets)  # a password's file may have been rotated
            return report_on(worker)
        case GetGraph():
            return graph_of(worker.blueprint)
        case GetLock():
            return worker.blueprint.lock()
        case GetUserMetrics():
            return collect_user_metrics()
        case SetPaused(paused):
            (worker.pause if paused else worker.resume)()
            return True
        case Skip(topic, partition, offset):
            try:
                administration.skip(config, topic, partition, offset)
            except administration.AdministrationError as error:
                raise bad_request("SkipRefused", str(error)) from None
            except TailraceError as error:
                raise unavailable(str(error)) from None
            return True


def report_on(worker: Worker) -> Report:
    return Report(worker.status(), {str(task): where for task, where in worker.placement().items()})


def reply_with(work: Callable[[], object]) -> Reply:
    try:
        return Reply.of(work())
    except Refused as refused:
        return Reply.of(refused)
    except Exception as error:
        log.exception("A request to this worker failed.")
        message = f"The worker raised {type(error).__name__}; its log has the rest."
        return Reply.of(Refused(HTTPStatus.INTERNAL_SERVER_ERROR, "InternalError", message))


def _start(name: str, work: Callable[[], None]) -> None:
    threading.Thread(target=work, name=f"tailrace-{name}", daemon=True).start()
