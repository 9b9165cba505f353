import asyncio
import socket

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.server.protocol.frames import FrameSplitter, frame
from tailrace.server.supervisor.link import Link, NoAnswer


@given(st.lists(st.binary(max_size=40), max_size=8), st.integers(1, 30))
def test_frames_survive_being_cut_anywhere(messages, size):
    data, splitter = b"".join(frame(number, message) for number, message in enumerate(messages)), FrameSplitter()
    frames = [each for start in range(0, len(data), size) for each in splitter.feed(data[start : start + size])]
    assert [(number, msgspec.msgpack.decode(body)) for number, body in frames] == list(enumerate(messages))


def test_requests_do_not_pile_up_before_a_frozen_worker():
    async def scenario(ours, theirs):
        link = await Link.over(ours, capacity=2)
        for _ in range(2):
            with pytest.raises(NoAnswer, match="did not answer"):
                await link.ask("anyone?", timeout=0.001)
        with pytest.raises(NoAnswer, match="too many"):
            await link.ask("anyone?", timeout=60)
        link.data_received(frame(1, "late"))
        asking = asyncio.create_task(link.ask("now?", timeout=60))
        await asyncio.sleep(0)
        theirs.close()
        with pytest.raises(NoAnswer, match="exited"):
            await asking

    asyncio.run(scenario(*socket.socketpair()))
