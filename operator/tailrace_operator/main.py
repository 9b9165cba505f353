"""`tailrace-operator`: serves its probes and metrics, waits for the Lease, and then reconciles."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated

import typer
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest

from tailrace import logs
from tailrace.cli.program import Command
from tailrace.errors import ConfigError, TailraceError
from tailrace_operator.control.api import Api
from tailrace_operator.control.controller import WORKERS, Controller
from tailrace_operator.control.lease import Lease
from tailrace_operator.control.metrics import Metrics

log = logging.getLogger(__name__)
command = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@dataclass(frozen=True)
class _Parts:
    controller: Controller
    lease: Lease
    metrics: Metrics


@command.command(cls=Command)
def operate(
    runtime_image: Annotated[str, typer.Option(help="The image of a StreamApp that names none.")],
    lease_namespace: Annotated[str, typer.Option(help="Where the Lease is kept.")],
    lease_name: Annotated[str, typer.Option(help="Replicas that share it take turns.")] = "tailrace-operator",
    lease_seconds: Annotated[int, typer.Option(min=2, help="How long a dead leader goes unreplaced.")] = 15,
    identity: Annotated[str | None, typer.Option(help="This replica's name. Default: the host's.")] = None,
    namespace: Annotated[list[str] | None, typer.Option(help="A namespace to serve; repeat it. Default: all.")] = None,
    listen: Annotated[str, typer.Option(help="HOST:PORT for /healthz, /readyz and /metrics.")] = "127.0.0.1:8080",
) -> None:
    """Run the Tailrace operator, as a pod's service account or with the kubeconfig that KUBECONFIG names.

    Example: tailrace-operator --runtime-image example/tailrace-runtime:0.1.0 --lease-namespace tailrace
    """

    async def run() -> None:
        metrics = Metrics()
        # The Lease has connections of its own, so that no backlog of passes can delay its renewal.
        api, lease_api = Api(WORKERS + 1, metrics.requested), Api(3, metrics.requested)
        controller = Controller(api, metrics, sorted(set(namespace or [])), runtime_image)
        lease = Lease(lease_api, lease_namespace, lease_name, identity or socket.gethostname(), lease_seconds)
        await _run(_Parts(controller, lease, metrics), listen)

    has_failed = False
    try:
        logs.configure()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        asyncio.run(run())
    except* TailraceError as errors:
        log.error("%s", _first(errors))
        has_failed = True
    if has_failed:  # Python before 3.11.4 would wrap an exit from within `except*` in a group, and print its traceback
        raise SystemExit(1)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _run(parts: _Parts, listen: str) -> None:
    parts.metrics.queue_depth.set_function(lambda: len(parts.controller.queue))
    parts.metrics.report_on(parts.controller.cache.apps)
    async with _serving(parts, listen):
        leading = asyncio.create_task(_lead(parts))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, leading.cancel)
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await leading
        finally:
            await parts.lease.release()


async def _lead(parts: _Parts) -> None:
    await parts.lease.acquire()
    parts.metrics.leader.set(1)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(parts.lease.keep())
        tasks.create_task(parts.controller.run())


@contextlib.asynccontextmanager
async def _serving(parts: _Parts, listen: str) -> AsyncIterator[None]:
    def probe(path: str, is_well: Callable[[], bool]) -> web.RouteDef:
        async def answer(_: web.Request) -> web.Response:
            return web.Response(text="ok\n") if is_well() else web.Response(status=503, text="see the log\n")

        return web.get(path, answer)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(parts.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    alive = probe("/healthz", lambda: not parts.controller.is_stuck)
    application.add_routes([alive, probe("/readyz", lambda: parts.lease.is_reachable), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host, _, port = listen.rpartition(":")
        await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on {listen}: {error}. Give --listen a free HOST:PORT.") from None
    try:
        yield
    finally:
        await runner.cleanup()


def main() -> None:
    command()
