"""The wire between the supervisor and a worker: MessagePack bodies, each after its length and its request's number."""

import struct

import msgspec

_HEADER = struct.Struct("!IQ")

UNASKED = 0
"""The number of a message that is neither a request nor the reply to one."""


def frame(number: int, message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _HEADER.pack(len(body), number) + body


class FrameSplitter:
    """Turns bytes, however they were cut up on the way, back into numbered bodies."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        self._buffer += data
        frames = []
        while len(self._buffer) >= _HEADER.size:
            length, number = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + length
            if len(self._buffer) < end:
                break
            frames.append((number, bytes(self._buffer[_HEADER.size : end])))
            del self._buffer[:end]
        return frames
