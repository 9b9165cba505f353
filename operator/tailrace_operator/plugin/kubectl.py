"""One StreamApp and its pods, as kubectl reaches them."""

import contextlib
import json
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import IO

from tailrace.errors import TailraceError
from tailrace.spec import status
from tailrace_operator import names
from tailrace_operator.names import Object
from tailrace_operator.plan.pods import Pod

_RESOURCE = "streamapps.tailrace.dev"
_FORWARD_SECONDS = 30


class KubectlError(TailraceError):
    """kubectl is missing, or it failed."""


class RemoteApp:
    def __init__(self, name: str, namespace: str | None, context: str | None, kubeconfig: Path | None) -> None:
        self.name = name.rpartition("/")[2]  # `streamapp/wordcount`, as kubectl prints it
        if re.fullmatch("[a-z0-9][-a-z0-9]*", self.name) is None:
            raise KubectlError(f"{name!r} is not a StreamApp's name. `kubectl get streamapps` lists them.")
        options = {"namespace": namespace, "context": context, "kubeconfig": kubeconfig}
        self._kubectl = ["kubectl", *(f"--{flag}={value}" for flag, value in options.items() if value is not None)]

    def resource(self) -> Object:
        resource: Object = json.loads(self._run("get", _RESOURCE, self.name, "--output=json"))
        return resource

    def set_spec(self, **fields: object) -> None:
        self._run("patch", _RESOURCE, self.name, "--type=merge", f"--patch={json.dumps({'spec': fields})}")

    def pods(self) -> list[Pod]:
        listed = json.loads(self._run("get", "pods", f"--selector={names.selector(self.name)}", "--output=json"))
        ordinals = ((body, names.pod_ordinal(self.name, body["metadata"]["name"])) for body in listed["items"])
        return sorted((Pod(body, n) for body, n in ordinals if n is not None), key=lambda pod: pod.ordinal)

    def with_reports(self, pods: list[Pod]) -> tuple[list[Pod], dict[str, str]]:
        """The pods with their `/status`, and by name why any running one has none."""
        silent: dict[str, str] = {}

        def ask(pod: Pod) -> Pod:
            path = f"/api/v1/namespaces/{pod.body['metadata']['namespace']}/pods/{pod.name}:{names.PORT}/proxy/status"
            try:
                return replace(pod, report=status.decode(self._run("get", f"--raw={path}", "--request-timeout=5s")))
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

    @contextlib.contextmanager
    def forward(self, pod: Pod, port: int | None = None) -> Iterator[tuple[str, subprocess.Popen[str]]]:
        """A local URL for the pod. Requests reach its loopback, so the right to forward stands in for the token."""
        command = ["port-forward", f"pod/{pod.name}", f"{port or ''}:{names.PORT}", "--address=127.0.0.1"]
        with tempfile.TemporaryFile("w+") as errors, self._start(command, stderr=errors) as process:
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

    def _run(self, *arguments: str) -> str:
        with self._start(list(arguments), stderr=subprocess.PIPE) as process:
            printed, errors = process.communicate()
        if process.returncode != 0:
            raise KubectlError(_cause(errors))
        return printed

    def _start(self, arguments: list[str], stderr: int | IO[str]) -> subprocess.Popen[str]:
        try:
            return subprocess.Popen(
                [*self._kubectl, *arguments], stdout=subprocess.PIPE, stderr=stderr, encoding="utf-8"
            )
        except FileNotFoundError:
            raise KubectlError("kubectl is not on the PATH. Install it: this command works through it.") from None


def _cause(errors: str) -> str:
    return errors.strip().rpartition("\n")[2].removeprefix("error: ") or "kubectl gave no answer in time."
