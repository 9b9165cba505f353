"""A real broker that does as it is asked, behind a relay that can tell the client otherwise."""

import asyncio
from contextlib import suppress

from tailrace.dev.ports import LOOPBACK
from tests.harness.chaos.network import LISTENER, RelayedCluster

_END_TXN = 26
_ERROR_CODE = slice(8, 10)  # after the correlation id and the throttle time, in EndTxn's versions 0 to 2


class CommitDenier(RelayedCluster):
    """While `denials` has error codes, each commit that the broker confirms is answered with the next of them."""

    def __init__(self):
        super().__init__(nodes=1)
        self.denials = []

    async def _carry(self, _pod, client, broker, start):
        (from_client, to_client), (from_broker, to_broker), commits = client, broker, set()

        def note_request(body):
            # The leader's transactions hold plans, and not records.
            if int.from_bytes(body[:2]) == _END_TXN and body[-1] and b"-leader" not in body:
                commits.add(bytes(body[4:8]))

        def change_answer(body):
            if bytes(body[:4]) in commits and body[_ERROR_CODE] == b"\0\0" and self.denials:
                body[_ERROR_CODE] = self.denials.pop(0).to_bytes(2, signed=True)

        to_broker.write(start + await from_client.readexactly(4 + int.from_bytes(start[:4]) - len(start)))
        await asyncio.gather(
            _pass_frames(from_client, to_broker, note_request), _pass_frames(from_broker, to_client, change_answer)
        )


class CommitDelayer(RelayedCluster):
    """Once `armed`, it holds the next request to commit and drops its connection, so the client sends another."""

    def __init__(self):
        super().__init__(nodes=1)
        self.armed = False
        self._held = None

    def deliver_late(self):
        """Returns when the broker has answered the request that was held."""

        async def deliver():
            reader, writer = await asyncio.open_connection(LOOPBACK, self.nodes[0].ports[LISTENER])
            writer.write(len(self._held).to_bytes(4) + self._held)
            await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
            writer.close()

        asyncio.run_coroutine_threadsafe(deliver(), self._loop).result(60)

    async def _carry(self, _pod, client, broker, start):
        (from_client, to_client), (from_broker, to_broker) = client, broker

        def hold(body):
            if self.armed and int.from_bytes(body[:2]) == _END_TXN:
                self.armed, self._held = False, bytes(body)
                raise ConnectionResetError

        to_broker.write(start + await from_client.readexactly(4 + int.from_bytes(start[:4]) - len(start)))
        await asyncio.gather(_pass_frames(from_client, to_broker, hold), _pass_frames(from_broker, to_client, len))


async def _pass_frames(reader, writer, look):
    with suppress(OSError, EOFError):
        while True:
            size = await reader.readexactly(4)
            body = bytearray(await reader.readexactly(int.from_bytes(size)))
            look(body)
            writer.write(size + body)
            await writer.drain()
    writer.close()
