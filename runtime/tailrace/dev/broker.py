"""A real Apache Kafka in KRaft mode, on loopback, for development and tests."""

import base64
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from tailrace.config import write_properties
from tailrace.dev import jvm
from tailrace.dev.child import Child
from tailrace.dev.jvm import QUICK_START
from tailrace.dev.ports import LOOPBACK, free_port, is_free, is_listening
from tailrace.errors import TailraceError

KAFKA_VERSION = "4.4.0"
KAFKA_ARTIFACTS = (
    f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}",
    f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}",
    "org.slf4j:slf4j-simple:1.7.36",
)
_START_TIMEOUT = 180


class BrokerError(TailraceError):
    """The local Kafka did not start."""


def kafka_command(main_class: str, *arguments: str, jvm_options: Sequence[str] = QUICK_START) -> list[str]:
    """The command line of one of Kafka's own programs, such as `org.apache.kafka.tools.AclCommand`."""
    return [
        str(jvm.java()),
        *jvm_options,
        "-XX:-UsePerfData",  # its file in /tmp would outlive a killed JVM
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        *("-cp", jvm.classpath(*KAFKA_ARTIFACTS)),
        main_class,
        *arguments,
    ]


class Node:
    """One Kafka process. It keeps its ports and its data across `stop` or `kill`, and `start`."""

    def __init__(self, node_id: int, directory: Path, ports: Mapping[str, int], jvm_options: Sequence[str]) -> None:
        self.id = node_id
        self.ports = ports
        self.directory = directory
        self.properties_file = directory / "server.properties"
        self.log = directory / "kafka.log"
        self._jvm_options = [*jvm_options, f"-Djava.io.tmpdir={directory}"]
        self._child: Child | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.running

    @property
    def pid(self) -> int | None:
        return None if self._child is None else self._child.pid

    def address(self, listener: str = "PLAINTEXT") -> str:
        return f"{LOOPBACK}:{self.ports[listener]}"

    def start(self, *, wait: bool = True) -> None:
        if not self.running:
            command = kafka_command("kafka.Kafka", str(self.properties_file), jvm_options=self._jvm_options)
            self._child = Child(command, self.log)
        if wait:
            self._wait_until_serving()

    def stop(self) -> None:
        """A controlled shutdown, which hands over the partitions that this node leads."""
        if self._child is not None:
            self._child.stop()

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()

    def last_words(self) -> str:
        return "" if self._child is None else _without_stack_traces(self._child.last_lines(200))

    def _wait_until_serving(self) -> None:
        # Kafka opens a client listener only after the controller has let the node into the cluster.
        deadline = time.monotonic() + _START_TIMEOUT
        while not all(is_listening(port) for port in self.ports.values()):
            if not self.running or time.monotonic() > deadline:
                outcome = f"did not start in {_START_TIMEOUT} s" if self.running else "ended while starting"
                raise BrokerError(f"The local Kafka {outcome}. Its last words:\n{self.last_words()}")
            time.sleep(0.05)


class Broker:
    """A cluster of one or more nodes, each a broker, and the first three also controllers. A context manager.

    `directory` keeps the data from one run to the next; without it the data is deleted on `stop`. `port` is the first
    node's. `listeners` adds listeners, by name and security protocol, beside the PLAINTEXT one that is always there.
    `format_options` go to `kafka-storage format`, as in `["--add-scram", "SCRAM-SHA-512=[name=a,password=b]"]`.
    """

    def __init__(
        self,
        directory: Path | None = None,
        *,
        nodes: int = 1,
        port: int | None = None,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        format_options: Sequence[str] = (),
        jvm_options: Sequence[str] = QUICK_START,
    ) -> None:
        self._temporary = directory is None
        self.directory = (directory or Path(tempfile.mkdtemp(prefix="tailrace-kafka-"))).absolute()
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._properties = properties or {}
        self._format_options = format_options
        self.nodes: list[Node] = []
        for node_id in range(1, nodes + 1):
            ports = {name: free_port() for name in self._protocols if name != "CONTROLLER" or node_id <= 3}
            if node_id == 1 and port is not None:
                ports["PLAINTEXT"] = port
            self.nodes.append(Node(node_id, self.directory / f"node-{node_id}", ports, jvm_options))

    @property
    def bootstrap(self) -> str:
        return self.address("PLAINTEXT")

    def address(self, listener: str) -> str:
        """The `bootstrap.servers` of one listener."""
        return ",".join(node.address(listener) for node in self.nodes)

    def start(self) -> Self:
        try:
            for node in self.nodes:
                self._prepare(node)
                node.start(wait=False)
            for node in self.nodes:
                node.start()
        except BaseException:
            self._kill()
            raise
        return self

    def stop(self) -> None:
        try:
            if not self._temporary and len(self.nodes) == 1:  # a cluster's last nodes would wait for their quorum
                self.nodes[0].stop()
        finally:
            self._kill()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _kill(self) -> None:
        for node in self.nodes:
            node.kill()
        if self._temporary:
            shutil.rmtree(self.directory, ignore_errors=True)

    def _prepare(self, node: Node) -> None:
        for port in node.ports.values():
            if not is_free(port):
                raise BrokerError(f"Port {port} is in use. Stop what listens there, or choose another port.")
        node.directory.mkdir(parents=True, exist_ok=True)
        settings = {name: str(value) for name, value in self._settings(node).items()}
        node.properties_file.write_text(write_properties(settings))
        if (node.directory / "data" / "meta.properties").exists():
            return
        arguments = ["--cluster-id", self._cluster_id(), "--config", str(node.properties_file), *self._format_options]
        command = kafka_command("kafka.tools.StorageTool", "format", *arguments)
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        if result.returncode != 0:
            raise BrokerError(f"Kafka refused its settings: {_without_stack_traces(result.stdout.splitlines())}")

    def _cluster_id(self) -> str:
        file = self.directory / "cluster-id"
        if not file.exists():
            # A first byte of zero keeps the text from starting with a dash, like an option.
            file.write_bytes(base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).rstrip(b"="))
        return file.read_text()

    def _settings(self, node: Node) -> dict[str, object]:
        controllers = [each for each in self.nodes if "CONTROLLER" in each.ports]
        copies = len(controllers)
        listeners = {name: f"{name}://{node.address(name)}" for name in node.ports}
        return {
            "node.id": node.id,
            "process.roles": "broker,controller" if node in controllers else "broker",
            "controller.quorum.voters": ",".join(f"{each.id}@{each.address('CONTROLLER')}" for each in controllers),
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(url for name, url in listeners.items() if name != "CONTROLLER"),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in self._protocols.items()),
            "inter.broker.listener.name": "PLAINTEXT",
            "log.dirs": node.directory / "data",
            "auto.create.topics.enable": "false",
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": copies // 2 + 1,
            "transaction.state.log.num.partitions": 3,
            "share.coordinator.state.topic.replication.factor": copies,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 16 * 2**20,
            **self._properties,
        }


def _without_stack_traces(lines: list[str]) -> str:
    return "\n".join([line for line in lines if not line.startswith("\t")][-10:])
