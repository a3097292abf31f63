"""Arrays between two parties. Both know each shape beforehand, so only the contents travel."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from infra.errors import PeerError

Array = NDArray[Any]
PIECE_BYTES = 2**23


class MessageStream(Protocol):
    """An ordered, private stream of messages. `send` does not wait for the peer to receive."""

    def send(self, message: bytes, /) -> None: ...

    def receive(self) -> bytes: ...


def send(link: MessageStream, *arrays: Array) -> None:
    whole = b"".join((np.packbits(a) if a.dtype == bool else a).tobytes() for a in arrays)
    for start in range(0, len(whole), PIECE_BYTES):
        link.send(whole[start : start + PIECE_BYTES])


def receive(link: MessageStream, *like: Array) -> list[Array]:
    """Arrays with the types and shapes of `like`. They may be read-only."""
    sizes = [-(-a.size // 8) if a.dtype == bool else a.nbytes for a in like]
    pieces = []
    for start in range(0, sum(sizes), PIECE_BYTES):
        pieces.append(link.receive())
        if len(pieces[-1]) != (due := min(PIECE_BYTES, sum(sizes) - start)):
            raise PeerError(f"a peer sent {len(pieces[-1]):,} bytes where {due:,} were due")
    rest, arrays = np.frombuffer(b"".join(pieces), np.uint8), []
    for model, size in zip(like, sizes, strict=True):
        content = (
            np.unpackbits(rest[:size], count=model.size) if model.dtype == bool else rest[:size]
        )
        arrays.append(content.view(model.dtype).reshape(model.shape))
        rest = rest[size:]
    return arrays


def exchange(link: MessageStream, *arrays: Array) -> list[Array]:
    """Send these, and receive as many of the same shapes."""
    send(link, *arrays)
    return receive(link, *arrays)
