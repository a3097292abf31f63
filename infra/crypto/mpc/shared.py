"""The engine's operations on shares, at one of the two sides. Every result is exact."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from infra.crypto.mpc import circuits, wire
from infra.crypto.mpc.engine import BOTH, Bits, Engine, Flags, Numbers, bits_of
from infra.crypto.mpc.gates import Gates, negated

_RIPPLE_FROM = 2**13  # With this many values, the gates of an adder cost more than its layers.
_COUNTED_AT_ONCE = 2**12


class Shared(Engine):
    """Makes its own keys and OTs, which end with it. After an error it must not be used again."""

    def __init__(self, link: wire.MessageStream, side: int) -> None:
        self.side = side
        self._link = link
        self._gates = Gates(link)

    def open(self, numbers: Numbers) -> Numbers:
        values: Numbers = numbers + wire.exchange(self._link, numbers)[0]
        return values

    def open_bits(self, bits: Bits) -> Bits:
        values: Bits = bits ^ wire.exchange(self._link, bits)[0]
        return values

    def and_each(self, pairs: Sequence[tuple[Flags, Flags]]) -> list[Flags]:
        return self._gates.and_each(pairs)

    def select(self, flags: Flags, numbers: Numbers, holders: ArrayLike = BOTH) -> Numbers:
        # (f ^ g) * x = f * x + g * (-x if f else x), for our flag f and share x, and the peer's g.
        lanes = numbers.reshape(-1, *flags.shape)
        holders = np.broadcast_to(holders, len(flags))
        ours, theirs = _lines(holders != 1 - self.side), _lines(holders != self.side)
        offered = negated(lanes[:, theirs], flags[theirs])
        chosen, given = self._gates.cross(flags[ours].ravel(), offered.reshape(len(lanes), -1))
        result = lanes * flags
        result[:, ours] += chosen.reshape(len(lanes), -1, *flags.shape[1:])
        result[:, theirs] += given.reshape(offered.shape)
        return result.reshape(numbers.shape)

    def multiply(self, factors: Numbers, numbers: Numbers, width: int) -> Numbers:
        # Gilboa (1999): each bit of one side's factor selects a multiple of the other's number.
        lanes = numbers.reshape(-1, 1, factors.size)
        multiples = lanes << np.arange(width, dtype=numbers.dtype)[:, None]
        chosen, given = self._gates.cross(
            bits_of(factors, width).ravel(), multiples.reshape(len(lanes), -1)
        )
        crossed = (chosen + given).reshape(multiples.shape).sum(1, dtype=numbers.dtype)
        products: Numbers = factors * numbers + crossed.reshape(numbers.shape)
        return products

    def widen(self, numbers: Numbers) -> Numbers:
        if (width := 8 * numbers.itemsize) == 64:
            return numbers
        offset = 2 ** (width - 2)
        raised = (numbers + self.public(offset, numbers.dtype)).astype(np.uint64)
        widened: Numbers = raised - (self._carry(raised, width) << width) - self.public(offset)
        return widened

    def round_off(self, numbers: Numbers, width: int) -> Numbers:
        """Drop the lowest bits, which hold a signed error under a quarter of their range."""
        raised = numbers + self.public(2 ** (width - 2))
        rounded: Numbers = (raised >> width) + self._carry(raised, width)
        return rounded

    def to_bits(self, *numbers: tuple[Numbers, int]) -> list[Bits]:
        own = [bits_of(shares, width) for shares, width in numbers]
        if len(own) == 1 and own[0][0].size >= _RIPPLE_FROM:
            return [circuits.add_rippling(self, own[0])]
        return circuits.add(self, own)

    def to_numbers(self, bits: Bits, dtype: DTypeLike = np.uint64) -> Numbers:
        values = bits - 2 * self._both(bits, dtype)
        numbers: Numbers = np.einsum("b...,b", values, 1 << np.arange(len(bits), dtype=dtype))
        return numbers

    def log2(self, *integers: Bits) -> list[Numbers]:
        joined = self.to_numbers(circuits.log2(self, integers))
        parts = np.split(joined, np.cumsum([bits[0].size for bits in integers[:-1]], dtype=int))
        return [part.reshape(bits.shape[1:]) for part, bits in zip(parts, integers, strict=True)]

    def argmax(self, keys: Bits, labels: Bits) -> tuple[Bits, Bits]:
        entries = np.concatenate([keys, labels])
        best = circuits.tournament(self, entries.reshape(*entries.shape[:2], -1), len(keys))
        best = best.reshape(len(best), *keys.shape[2:])
        return best[: len(keys)], best[len(keys) :]

    def lookup(self, index: Bits, table: Numbers) -> Numbers:
        flags = circuits.one_hot(self, index)
        return self._with_sign(np.einsum("lc,c...->l...", table, flags), flags)

    def count(self, index: Bits, where: Flags) -> Numbers:
        counts = np.zeros(2 ** len(index), np.uint64)
        for start in range(0, len(where), _COUNTED_AT_ONCE):
            rows = slice(start, start + _COUNTED_AT_ONCE)
            flags = circuits.one_hot(self, index[:, rows], where[rows])
            # Bytes are the cheapest to send, and can be widened while their sums are below 64.
            ones = self._with_sign(flags.view(np.uint8), flags)
            counts += self.widen(
                np.add.reduceat(ones, range(0, ones.shape[1], 63), 1, np.uint8)
            ).sum(1)
        return counts

    def _with_sign(self, sums: Numbers, one_hot: Flags) -> Numbers:
        """Shares of a table's entry, from each side's sum of the entries that its flags mark.

        The two sides' flags differ only at the index, so their sums differ by plus or minus the
        entry. The numbers of their flags differ by the same sign, which modulo 4 is one shared bit.
        """
        marked = one_hot.sum(0, np.uint8)
        if self.side:
            sums, marked = -sums, -marked
        return sums - 2 * self.select(marked & 2 != 0, sums)

    def _carry(self, numbers: Numbers, width: int) -> Numbers:
        """Out of the lowest `width` bits. Their sum's top bit is 0, so either share's sets it."""
        tops = numbers >> width - 1 & 1
        carries: Numbers = tops - self._both(tops != 0, np.uint64)
        return carries

    def _both(self, own: Flags, dtype: DTypeLike) -> Numbers:
        """Shares of the product of side 0's flags and side 1's."""
        flags = own.ravel()
        if self.side:
            return self._gates.cross(flags[:0], flags[None].astype(dtype))[1].reshape(own.shape)
        return self._gates.cross(flags, np.empty((1, 0), dtype))[0].reshape(own.shape)


def _lines(wanted: Flags) -> Flags | slice:
    """A slice where one will do, since it copies nothing."""
    return slice(None) if wanted.all() else wanted
