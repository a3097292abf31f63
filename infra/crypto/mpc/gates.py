"""Products of one side's bit and the other's value, from one random OT each (Beaver, 1991, 1995).

The OT is a multiplication triple: its choice masks the bit, and the difference of its pads masks
the value. Both go out at once, so any number of gates takes one message each way.
"""

from collections.abc import Sequence

import numpy as np

from infra.crypto.mpc import wire
from infra.crypto.mpc.engine import Flags, Numbers, bit_planes
from infra.crypto.mpc.pads import Pads


class Gates:
    def __init__(self, link: wire.MessageStream) -> None:
        self._link = link
        self._pads = Pads(link)

    def and_each(self, pairs: Sequence[tuple[Flags, Flags]]) -> list[Flags]:
        """Of shared flags. The second of a pair may have more axes in front."""
        total = sum(flags.size for flags, _ in pairs)
        self._pads.reserve(total, total)
        messages: list[Flags] = []
        kept = []
        for flags, others in pairs:
            x, y = flags.reshape(-1), others.reshape(-1, flags.size)
            size = -(-len(y) // 8)
            choices, pads = self._pads.chosen(len(x), size)
            chosen, zeros, ones = (
                bit_planes(pad, len(y)) for pad in (pads, *self._pads.offered(len(x), size))
            )
            ones ^= zeros
            messages += x ^ choices, y ^ ones
            kept.append((x, ones, x & y ^ chosen ^ zeros, others.shape))
        theirs = wire.exchange(self._link, *messages)
        return [
            (share ^ x & masked_y ^ masked_x & mask).reshape(shape)
            for (x, mask, share, shape), masked_x, masked_y in zip(
                kept, theirs[::2], theirs[1::2], strict=True
            )
        ]

    def cross(self, flags: Flags, numbers: Numbers) -> tuple[Numbers, Numbers]:
        """Shares of our flags times the peer's numbers, and of its flags times our numbers.

        Numbers are indexed [lane, flag], and both sides have as many lanes.
        """
        lanes, count = numbers.shape
        size = lanes * numbers.itemsize
        self._pads.reserve(len(flags), count)
        choices, chosen = self._pads.chosen(len(flags), size)
        picked, zeros, ones = (
            np.ascontiguousarray(pad.view(numbers.dtype)[:, :lanes].T)
            for pad in (chosen, *self._pads.offered(count, size))
        )
        masked_flags = flags ^ choices
        wire.send(self._link, numbers + zeros - ones, masked_flags)
        masked, swapped = wire.receive(self._link, picked, np.empty(count, np.bool_))
        return masked * flags + negated(picked, masked_flags), (ones + zeros) * swapped - zeros


def negated(numbers: Numbers, where: Flags) -> Numbers:
    """Locally, where a flag that this side knows is set."""
    return numbers * (1 - 2 * where.view(np.int8)).astype(numbers.dtype)
