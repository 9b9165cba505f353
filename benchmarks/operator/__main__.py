"""The operator with many StreamApps on a real API server, where no pod runs. docs/operating.md has the method.

python -m benchmarks.operator              500 apps, about 2 minutes
python -m benchmarks.operator --apps 50
"""

import argparse
import asyncio
import os
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.usage import hardware
from tailrace_operator import names
from tailrace_operator.control.api import Api
from tailrace_operator.control.controller import WORKERS
from tailrace_operator.names import Kind, Object
from tests.harness.cluster.apiserver import ApiServer, api_server
from tests.harness.operator import Operator, install_chart, loopback_address, stream_app

FLEET = "fleet"
EDITS = 20
REST_SECONDS = 20
CHILDREN = (Kind.CONFIG_MAP, Kind.STATEFUL_SET, Kind.SERVICE, Kind.BUDGET, Kind.SECRET)
CHILDREN_OF_AN_APP = 7  # it has two Services and two Secrets
WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")


class Bench:
    def __init__(self, server: ApiServer, apps: int) -> None:
        os.environ["KUBECONFIG"] = str(server.kubeconfig)
        self.server = server
        self.api = Api(WORKERS, lambda method, code: None)
        self.apps = [f"app-{number}" for number in range(apps)]

    async def everything(self, kind: Kind) -> list[Object]:
        found: list[Object] = []
        await self.api.list_each(kind, FLEET, "" if kind is Kind.STREAM_APP else names.MANAGED, found.append)
        return found

    async def create(self, bodies: Iterable[Object]) -> list[Object]:
        return await asyncio.gather(*map(self.api.create, bodies))

    async def until_reconciled(self) -> None:
        async def has_both_services() -> bool:  # the last thing that a first pass creates
            return len(await self.everything(Kind.SERVICE)) == 2 * len(self.apps)

        await until(has_both_services, every=0.5)

    async def until_pods_are_counted(self) -> None:
        async def is_counted() -> bool:
            return (
                sum(app["status"]["replicas"] for app in await self.everything(Kind.STREAM_APP)) == len(self.apps) - 1
            )

        await until(is_counted, every=2)

    async def bare_creation(self) -> float:
        """The peer: the seconds that a client which only creates the same objects takes, as many at a time."""
        children = [body for kind in CHILDREN for body in await self.everything(kind)]
        if len(children) != CHILDREN_OF_AN_APP * len(self.apps):
            raise SystemExit(f"The operator created {len(children)} objects for {len(self.apps)} apps.")
        for body in children:
            if body["kind"] == Kind.SERVICE.title and body["spec"]["clusterIP"] != "None":
                del body["spec"]["clusterIP"], body["spec"]["clusterIPs"]  # each copy needs an address of its own
        self.server.kubectl("create", "namespace", "peer")
        started = time.monotonic()
        await self.create(
            {**body, "metadata": {"namespace": "peer", "name": body["metadata"]["name"]}} for body in children
        )
        return time.monotonic() - started

    async def hang_pods(self, host: str) -> None:
        """Gives every app but the first a ready pod whose port accepts connections and never answers."""

        async def add(stateful_set: Object) -> None:
            template, name = stateful_set["spec"]["template"], stateful_set["metadata"]["name"]
            owner = {
                **Kind.STATEFUL_SET.header(),
                "name": name,
                "uid": stateful_set["metadata"]["uid"],
                "controller": True,
            }
            metadata = {**template["metadata"], "namespace": FLEET, "name": f"{name}-0", "ownerReferences": [owner]}
            spec = {**template["spec"], "volumes": [*template["spec"]["volumes"], {"name": names.STATE_VOLUME}]}
            pod = await self.api.create({**Kind.POD.header(), "metadata": metadata, "spec": spec})
            ready = [{"type": "Ready", "status": "True"}]
            await self.api.write_status(pod, {**pod["status"], "phase": "Running", "podIP": host, "conditions": ready})

        sets = await self.everything(Kind.STATEFUL_SET)
        await asyncio.gather(*(add(each) for each in sets if each["metadata"]["name"] != self.apps[0]))

    async def edit(self, image: str) -> float:
        """The seconds from sending an edit until the app's StatefulSet has it."""

        async def is_applied() -> bool:
            found = await self.api.get(Kind.STATEFUL_SET, FLEET, self.apps[0])
            return found is not None and found["spec"]["template"]["spec"]["containers"][0]["image"] == image

        started = time.monotonic()
        await self.api.apply(stream_app(self.apps[0], FLEET, image=image))
        await until(is_applied, every=0.01)
        return time.monotonic() - started

    def writes(self) -> int:
        """By the API server's own count, to any kind that the operator may write, Leases aside."""
        plurals = {kind.plural for kind in Kind} - {Kind.LEASE.plural}
        lines = self.server.kubectl("get", "--raw=/metrics").splitlines()
        counts = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
        samples = [sample for family in text_string_to_metric_families(counts) for sample in family.samples]
        return int(sum(s.value for s in samples if s.labels["verb"] in WRITES and s.labels["resource"] in plurals))


async def until(condition: Callable[[], Awaitable[bool]], *, every: float) -> None:
    async with asyncio.timeout(600):
        while not await condition():
            await asyncio.sleep(every)


def peak_megabytes(pid: int) -> float:
    (line,) = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


async def measure(server: ApiServer, directory: Path, apps: int) -> list[tuple[str, str, str, bool]]:
    bench = Bench(server, apps)
    server.kubectl("create", "namespace", FLEET)
    await bench.create(stream_app(name, FLEET, upgrade={"deadlineSeconds": 3600}) for name in bench.apps)
    operator = Operator(server, "tailrace", directory)
    host = loopback_address()

    print(f"Reconciling {apps} apps", flush=True)
    started = time.monotonic()
    with operator, socket.create_server((host, names.PORT), backlog=4096):
        await bench.until_reconciled()
        reconciled = time.monotonic() - started
        peer = await bench.bare_creation()

        print("Editing one while the pods of the others hang", flush=True)
        await bench.hang_pods(host)
        await bench.until_pods_are_counted()
        edits = []
        for number in range(EDITS):
            edits.append(await bench.edit(f"example/app:{number}"))
            await asyncio.sleep(0.4)

        print("Resting", flush=True)
        await asyncio.sleep(10)  # for the last status, which a soak or a changed message may still be owed
        process = psutil.Process(operator.child.pid)
        writes, cpu = bench.writes(), sum(process.cpu_times()[:2])
        await asyncio.sleep(REST_SECONDS)
        writes, cpu = bench.writes() - writes, sum(process.cpu_times()[:2]) - cpu
        memory = peak_megabytes(process.pid)
    ratio = f"{reconciled / peer:.1f} times a client that only creates the same objects ({peer:.1f} s)"
    latency = f"{statistics.median(edits):.2f} s median, {max(edits):.2f} s worst of {EDITS}"
    return [
        (f"{apps} apps reconciled, from process start", "60 s", f"{reconciled:.1f} s; {ratio}", reconciled < 60),
        ("Peak memory", "200 MB", f"{memory:.0f} MB", memory < 200),
        ("An edit applied while the other apps' pods hang", "1 s", latency, max(edits) < 1),
        (
            f"Writes in {REST_SECONDS} s at rest",
            "0",
            f"{writes}, using {cpu / REST_SECONDS:.0%} of a core",
            writes == 0,
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--apps", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tailrace-") as name, api_server(Path(name)) as server:
        install_chart(server, "tailrace")
        rows = asyncio.run(measure(server, Path(name), options.apps))
    print(f"\n{hardware()}\n\n| Figure | Limit | Measured |\n|---|---|---|")
    for title, limit, measured, is_met in rows:
        print(f"| {title} | {limit} | {measured}{'' if is_met else ' (missed)'} |")
    return int(not all(is_met for *_, is_met in rows))


if __name__ == "__main__":
    sys.exit(main())
