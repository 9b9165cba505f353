"""A real broker that does as it is asked, behind a relay that can tell the client otherwise."""

import asyncio
from contextlib import suppress

from tests.harness.chaos.network import RelayedCluster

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


async def _pass_frames(reader, writer, look):
    with suppress(OSError, EOFError):
        while True:
            size = await reader.readexactly(4)
            body = bytearray(await reader.readexactly(int.from_bytes(size)))
            look(body)
            writer.write(size + body)
            await writer.drain()
    writer.close()
