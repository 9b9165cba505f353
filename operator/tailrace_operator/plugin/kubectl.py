"""kubectl, and one StreamApp and its pods as it reaches them."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Annotated

import typer

from tailrace.cli.program import OptionGroup
from tailrace.errors import TailraceError
from tailrace.spec import status
from tailrace_operator import names
from tailrace_operator.names import Object
from tailrace_operator.objects.pod import CONFIG_PATH, app_container
from tailrace_operator.plan.pods import Pod

RESOURCE = "streamapps.tailrace.dev"
_FORWARD_SECONDS = 30
_PANEL = "As for kubectl"


class KubectlError(TailraceError):
    """kubectl is missing, or it failed."""


@dataclass(frozen=True)
class Kubectl(OptionGroup):
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", metavar="NAME", rich_help_panel=_PANEL)] = None
    context: Annotated[str | None, typer.Option(metavar="NAME", rich_help_panel=_PANEL)] = None
    kubeconfig: Annotated[Path | None, typer.Option(metavar="FILE", rich_help_panel=_PANEL)] = None

    def run(self, *arguments: str, input: str = "") -> str:
        with self.start(list(arguments), stderr=subprocess.PIPE) as process:
            printed, errors = process.communicate(input)
        if process.returncode != 0:
            raise KubectlError(_cause(errors))
        return printed

    def start(
        self, arguments: list[str], stderr: int | IO[str] | None, stdout: int | None = subprocess.PIPE
    ) -> subprocess.Popen[str]:
        options = {"namespace": self.namespace, "context": self.context, "kubeconfig": self.kubeconfig}
        command = ["kubectl", *(f"--{flag}={value}" for flag, value in options.items() if value is not None)]
        # Only what reads a manifest gets a pipe. Otherwise a credential plugin could not ask at the terminal.
        stdin = subprocess.PIPE if "--filename=-" in arguments else None
        try:
            return subprocess.Popen([*command, *arguments], stdin=stdin, stdout=stdout, stderr=stderr, encoding="utf-8")
        except FileNotFoundError:
            raise KubectlError("kubectl is not on the PATH. Install it: this command works through it.") from None


class RemoteApp:
    def __init__(self, name: str, kubectl: Kubectl) -> None:
        self.name = name.rpartition("/")[2]  # `streamapp/wordcount`, as kubectl prints it
        if re.fullmatch("[a-z0-9][-a-z0-9]*", self.name) is None:
            raise KubectlError(f"{name!r} is not a StreamApp's name. `kubectl get streamapps` lists them.")
        self._kubectl = kubectl

    def resource(self) -> Object:
        resource: Object = json.loads(self._kubectl.run("get", RESOURCE, self.name, "--output=json"))
        return resource

    def set_spec(self, **fields: object) -> None:
        self._kubectl.run("patch", RESOURCE, self.name, "--type=merge", f"--patch={json.dumps({'spec': fields})}")

    def restart(self) -> None:
        self.set_spec(restartNonce=timestamp())

    def pods(self) -> list[Pod]:
        listed = json.loads(
            self._kubectl.run("get", "pods", f"--selector={names.selector(self.name)}", "--output=json")
        )
        ordinals = ((body, names.pod_ordinal(self.name, body["metadata"]["name"])) for body in listed["items"])
        return sorted((Pod(body, n) for body, n in ordinals if n is not None), key=lambda pod: pod.ordinal)

    def with_reports(self, pods: list[Pod]) -> tuple[list[Pod], dict[str, str]]:
        """The pods with their `/status`, and by name why any running one has none."""
        silent: dict[str, str] = {}

        def ask(pod: Pod) -> Pod:
            path = f"/api/v1/namespaces/{pod.body['metadata']['namespace']}/pods/{pod.name}:{names.PORT}/proxy/status"
            try:
                return replace(
                    pod, report=status.decode(self._kubectl.run("get", f"--raw={path}", "--request-timeout=5s"))
                )
            except (KubectlError, ValueError) as error:
                silent[pod.name] = str(error)
                return pod

        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(lambda pod: pod if pod.address is None else ask(pod), pods)), silent

    def pick(self, name: str | None) -> Pod:
        """The pod of that name or ordinal; without one, a ready pod, or failing that a running one."""
        pods = self.pods()
        if name is not None and not any(name in (pod.name, str(pod.ordinal)) for pod in pods):
            known = ", ".join(pod.name for pod in pods) or "none"
            raise KubectlError(f"StreamApp {self.name} has no pod {name}. Its pods: {known}.")
        running = [pod for pod in pods if name in (None, pod.name, str(pod.ordinal)) and pod.address is not None]
        if not running:
            self.resource()  # which says so if the name is misspelt
            which = f"No pod of {self.name} is" if name is None else f"Pod {name} is not"
            raise KubectlError(f"{which} running. `kubectl tailrace status {self.name}` says why.")
        return max(running, key=lambda pod: (pod.ready, not pod.leaving))

    def run_in_pod(self, command: Sequence[str], arguments: Sequence[str], *, capture: bool = False) -> str:
        """Runs a `tailrace` command in a pod, on its code and its properties. Raises `typer.Exit` if that fails.

        With `capture`, its standard output is returned. Otherwise it has this terminal, and can ask questions.
        """
        pod = self.pick(None)
        container = app_container(pod.body)
        _, module, *_ = container["args"]
        # A terminal would mix the pod's remarks into its data.
        is_interactive = not capture and "--json" not in arguments and os.isatty(0) and os.isatty(1)
        execute = [
            "exec",
            *(["--stdin", "--tty"] if is_interactive else []),
            pod.name,
            f"--container={names.CONTAINER}",
        ]
        inside = [*container["command"], *command, module, f"--config-file={CONFIG_PATH}", *arguments]
        with self._kubectl.start([*execute, "--", *inside], None, subprocess.PIPE if capture else None) as process:
            printed, _ = process.communicate()
        if process.returncode != 0:
            raise typer.Exit(process.returncode)
        return printed or ""

    @contextlib.contextmanager
    def forward(self, pod: Pod, port: int | None = None) -> Iterator[tuple[str, subprocess.Popen[str]]]:
        """A local URL for the pod. Requests reach its loopback, so the right to forward stands in for the token."""
        command = ["port-forward", f"pod/{pod.name}", f"{port or ''}:{names.PORT}", "--address=127.0.0.1"]
        with tempfile.TemporaryFile("w+") as errors, self._kubectl.start(command, stderr=errors) as process:
            assert process.stdout is not None
            deadline = threading.Timer(_FORWARD_SECONDS, process.kill)
            deadline.start()
            try:
                address = re.search(r"127\.0\.0\.1:[0-9]+", process.stdout.readline())
                deadline.cancel()
                if address is None:
                    process.wait()
                    errors.seek(0)
                    raise KubectlError(f"Cannot forward a port to {pod.name}: {_cause(errors.read())}")
                threading.Thread(target=process.stdout.read, daemon=True).start()  # it prints a line per connection
                yield f"http://{address[0]}", process
            finally:
                deadline.cancel()
                process.kill()


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _cause(errors: str) -> str:
    """kubectl's last line, or every item if it ends in a list of what is wrong with an object."""
    lines = errors.strip().splitlines() or ["kubectl gave no answer in time."]
    items = list(itertools.takewhile(lambda line: line.startswith("* "), reversed(lines)))
    return "\n".join(lines[-len(items) - 1 :]).removeprefix("error: ")
