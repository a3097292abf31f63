"""A stock of random OTs in both directions. What is taken from it is gone, so none is used twice.

In each OT one side has two pads, and the other a random choice and the pad that it chose.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from infra.crypto import blocks
from infra.crypto.blocks import BLOCK_BYTES, Blocks
from infra.crypto.mpc.engine import Flags
from infra.crypto.mpc.wire import Array, MessageStream
from infra.crypto.ot import cot, hashes

Bytes = NDArray[np.uint8]

# A refill costs a round trip, so each makes more to spare than the last, between these bounds.
_LEAST_SPARE = 2**11
_MOST_SPARE = 2**19


class Pads:
    def __init__(self, link: MessageStream) -> None:
        self._link = link
        self._receiver = cot.Receiver()
        link.send(self._receiver.offer)
        self._sender = cot.Sender(link.receive())
        link.send(self._sender.answer)
        self._receiver.accept(link.receive())
        self._chosen, self._offered = _Stock(), _Stock()
        self._spare = _LEAST_SPARE

    def reserve(self, chosen: int, offered: int) -> None:
        """Make sure of this many OTs in each role. The peer names the same two numbers, swapped."""
        if chosen <= self._chosen.left and offered <= self._offered.left:
            return
        chosen = self._chosen.shortfall(chosen, self._spare)
        offered = self._offered.shortfall(offered, self._spare)
        self._spare = min(4 * self._spare, _MOST_SPARE)
        if chosen:
            self._link.send(self._receiver.request(chosen))
        if offered:
            reply, sent = self._sender.extend(offered, self._link.receive())
            self._link.send(reply)
            self._offered.add(*sent.pads())
        if chosen:
            received = self._receiver.finish(self._link.receive())
            self._chosen.add(received.choices.view(np.bool_), received.pads())

    def chosen(self, count: int, size: int) -> tuple[Flags, Bytes]:
        """The choices, and a row of `size` bytes or more for each."""
        position = self._chosen.used
        choices, pads = self._chosen.take(count)
        return choices, _stretched(pads, size, position)

    def offered(self, count: int, size: int) -> tuple[Bytes, Bytes]:
        """The rows for choice 0, and those for choice 1."""
        position = self._offered.used
        zeros, ones = self._offered.take(count)
        return _stretched(zeros, size, position), _stretched(ones, size, position)


class _Stock:
    def __init__(self) -> None:
        self._batches: deque[tuple[Array, Array]] = deque()
        self.left = self.used = 0

    def shortfall(self, count: int, spare: int) -> int:
        return count + spare - self.left if self.left < count + spare // 2 else 0

    def add(self, first: Array, second: Array) -> None:
        self._batches.append((first, second))
        self.left += len(first)

    def take(self, count: int) -> tuple[Array, Array]:
        self.left -= count
        self.used += count
        pieces = []
        while len(self._batches[0][0]) < count:
            pieces.append(self._batches.popleft())
            count -= len(pieces[-1][0])
        first, second = self._batches[0]
        self._batches[0] = first[count:], second[count:]
        if not pieces:
            return first[:count], second[:count]
        firsts, seconds = zip(*pieces, (first[:count], second[:count]), strict=True)
        return np.concatenate(firsts), np.concatenate(seconds)


def _stretched(pads: Blocks, size: int, position: int) -> Bytes:
    """A pad that is too short becomes the seed of a longer one."""
    if (width := -(-size // BLOCK_BYTES)) > 1:
        key = blocks.derive(b"nwfed/v2/stretch", str(position))
        pads = hashes.numbered(key, pads.repeat(width, axis=0)).reshape(len(pads), 2 * width)
    return pads.view(np.uint8)
