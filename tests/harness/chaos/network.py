"""A Kafka cluster that workers reach through a relay, so that one pod at a time can be cut off from it."""

import asyncio
import threading
from collections import defaultdict
from contextlib import suppress

from tailrace.dev.broker import Broker
from tailrace.dev.ports import LOOPBACK, free_port
from tests.harness.kafka import TEST_BROKER_PROPERTIES

LISTENER = "RELAYED"


class RelayedCluster(Broker):
    """The relay tells pods apart by the `client.id` in a connection's first request: it starts with their name."""

    def __init__(self, nodes=3):
        properties = {
            **TEST_BROKER_PROPERTIES,
            "min.insync.replicas": min(nodes, 2),
            # So that a killed broker's partitions get new leaders in 3 s, not 9.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        super().__init__(nodes=nodes, properties=properties, listeners={LISTENER: "PLAINTEXT"})
        self._relay_ports = {node.id: free_port() for node in self.nodes}
        self.relayed_bootstrap = ",".join(f"{LOOPBACK}:{port}" for port in self._relay_ports.values())
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=lambda: asyncio.Runner(loop_factory=lambda: self._loop).run(self._serve())
        )
        self._stopping = asyncio.Event()
        self._outages = {}
        self._connections = defaultdict(set)

    def __enter__(self):
        super().__enter__()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()
        self._loop.close()
        super().__exit__()

    def cut(self, pod):
        """Hold everything that the pod sends and is sent, without closing a connection."""
        self._loop.call_soon_threadsafe(self._outages.setdefault, pod, asyncio.Event())

    def heal(self, pod, *, deliver):
        """End the outage. What was held is delivered late, or else lost with its connections."""

        def end():
            if not deliver:
                for writer in self._connections[pod]:
                    writer.transport.abort()
            self._outages.pop(pod).set()

        self._loop.call_soon_threadsafe(end)

    def _settings(self, node):
        advertised = f"PLAINTEXT://{node.address()},{LISTENER}://{LOOPBACK}:{self._relay_ports[node.id]}"
        return super()._settings(node) | {"advertised.listeners": advertised}

    async def _serve(self):
        servers = [
            await asyncio.start_server(
                lambda reader, writer, node=node: self._relay(node, reader, writer),
                LOOPBACK,
                self._relay_ports[node.id],
            )
            for node in self.nodes
        ]
        await self._stopping.wait()
        for server in servers:
            server.close()
        for writer in set().union(*self._connections.values()):
            writer.transport.abort()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.sleep(0.05)

    async def _relay(self, node, from_client, to_client):
        writers, pod = {to_client}, None
        try:
            header = await from_client.readexactly(14)  # size, API key and version, correlation id, client id's length
            client_id = await from_client.readexactly(int.from_bytes(header[12:]))
            pod = "-".join(client_id.decode().split("-")[:2])
            from_broker, to_broker = await asyncio.open_connection(LOOPBACK, node.ports[LISTENER])
            writers.add(to_broker)
            self._connections[pod] |= writers
            await self._carry(pod, (from_client, to_client), (from_broker, to_broker), header + client_id)
        except (OSError, EOFError, asyncio.CancelledError):
            pass
        finally:
            self._connections[pod] -= writers
            for writer in writers:
                writer.close()

    async def _carry(self, pod, client, broker, start):
        """Each side is a reader and a writer. `start` has been read from the client already."""
        (from_client, to_client), (from_broker, to_broker) = client, broker
        await asyncio.gather(self._pump(pod, from_client, to_broker, start), self._pump(pod, from_broker, to_client))

    async def _pump(self, pod, reader, writer, data=b""):
        with suppress(OSError):
            while data := data or await reader.read(1 << 18):
                if pod in self._outages:
                    await self._outages[pod].wait()
                if writer.is_closing():
                    break
                writer.write(data)
                data = b""
                await writer.drain()
        if pod in self._outages:
            await self._outages[pod].wait()
        writer.close()
