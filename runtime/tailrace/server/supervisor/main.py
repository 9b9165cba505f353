"""What `tailrace run` does. It starts the workers before it imports its HTTP server, so that they need not wait."""

import errno
import logging
import os
import signal
import socket
from collections.abc import Mapping
from pathlib import Path

from tailrace import logs
from tailrace.config import Config
from tailrace.errors import ConfigError
from tailrace.server.protocol.messages import Launch
from tailrace.server.supervisor.spawning import default_workers, spawn

log = logging.getLogger(__name__)

DEFAULT_LISTEN = "127.0.0.1:8080"


def supervise(
    module: str,
    properties: Mapping[str, str],
    *,
    search_path: Path,
    listen: str | None = None,
    workers: int | None = None,
) -> int:
    """Run the app until SIGTERM or SIGINT, and return the exit status.

    A mistake in the properties or the module raises a `TailraceError` at a terminal. In a pod, where an exit would only
    be a crash loop with its cause out of sight, the process stays up and says in `/status` what is wrong.
    """
    in_pod = "TAILRACE_POD" in os.environ
    early_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: early_signals.append(received))
    logs.configure(properties.get("application.id"))
    with open_listener(listen) as listener:
        config: Config | ConfigError
        try:
            config = _configure(properties, workers, advertised(listener))
        except ConfigError as error:
            if not in_pod:
                raise
            config, launches = error, []
        else:
            launches = [
                Launch(module=module, search_path=str(search_path), properties=dict(config.properties), slot=slot)
                for slot in range(config.workers or 1)
            ]
        started = [(launch, spawn(launch)) for launch in launches]
        log.info("listening on http://%s", _address(*listener.getsockname()[:2]))

        from tailrace.server.supervisor.http.serving import serve
        from tailrace.server.supervisor.pod import Pod

        pod = Pod(config, started, application_id=properties.get("application.id"), patient=in_pod)
        return serve(pod, listener, early_signals)


def open_listener(listen: str | None, option: str = "--listen") -> socket.socket:
    host, _, port = (listen or DEFAULT_LISTEN).rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise ConfigError(f"{option} is {listen!r}. Write HOST:PORT, as in 127.0.0.1:8080 or 0.0.0.0:8080.")
    host = host.strip("[]")
    # A pod that is told to listen everywhere must be reachable at its address, which may be IPv6.
    if host == "0.0.0.0" and ":" in os.environ.get("TAILRACE_POD_IP", ""):
        host = "::"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, int(port)), family=family, backlog=1024, dualstack_ipv6=host == "::")
    except OSError as error:
        if listen is None and error.errno == errno.EADDRINUSE:
            return open_listener(f"{host}:0")
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
        raise ConfigError(f"Cannot listen on {listen}: {cause}. Give {option} another address.") from None


def advertised(listener: socket.socket) -> str:
    """Where the app's other pods can reach this one."""
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = os.environ.get("TAILRACE_POD_IP") or socket.gethostname()
    return _address(host, port)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _configure(properties: Mapping[str, str], workers: int | None, endpoint: str) -> Config:
    config = Config.parse({"application.server": endpoint, **properties})
    count = workers if workers is not None else config.workers or default_workers(config.memory_bytes)
    config = config.with_properties({"num.stream.threads": count})
    logs.hide(config.secrets)
    for warning in config.warnings:
        log.warning("%s", warning)
    return config
