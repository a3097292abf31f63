"""Random vectors whose sums over all parties' candidate splits are shared ahead of time.

Each leader draws vectors and encrypts them for the parties of the other side, who answer with
masked sums (`infra.crypto.mpc.subset_sums`). The answers cost the same for one vector as for
hundreds, which is why they are made in batches. Each vector masks one histogram, and is dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from infra.crypto import blocks
from infra.crypto.mpc import seal, subset_sums, wire
from infra.crypto.mpc.engine import Numbers
from infra.crypto.mpc.seal import DEGREE, Bytes
from infra.crypto.mpc.subset_sums import Adder, Subsets, Words
from infra.crypto.mpc.wire import MessageStream
from vfl.trees.sides import Parties

_MAX_VALUES = 2**26  # In a batch's vectors.
_ROWS_AN_ANSWER = 860  # Encrypting one vector of this many rows takes as long as one answer.


@dataclass(frozen=True, slots=True)
class Masks:
    """Both have a line for each vector. A member has no vectors of its own."""

    vectors: Numbers = field(repr=False)
    # Shares of the sums over each party's candidates, of the vectors of the side opposite to it.
    sums: Words = field(repr=False)

    def __len__(self) -> int:
        return len(self.sums)

    def __getitem__(self, lines: slice) -> "Masks":
        return Masks(self.vectors[lines], self.sums[lines])


def batch_size(needed: int, rows: int, features: int, each: int) -> int:
    """Large enough that its fixed costs are a quarter of it, so early stopping wastes little."""
    worthwhile = 3 * features * (1 + each * _ROWS_AN_ANSWER // rows)
    size = max(min(needed, worthwhile, _MAX_VALUES // rows, DEGREE), 1)
    return min(DEGREE // (DEGREE // size), max(needed, 1))


def prepare(parties: Parties, own: Subsets, counts: Sequence[int], size: int) -> Masks:
    """`counts` has each party's number of features. The keys are made for this batch alone."""
    rows, each = own.rows, own.each
    others = [party for party, side in enumerate(parties.sides) if side != parties.side]
    served = {p: parties.links[p] for p in others} if parties.me in parties.leaders else {}
    key, length = seal.SecretKey(), rows if served else 0
    vectors = blocks.random(size * length // 4 + 1).view(np.uint32).ravel()[: size * length]
    vectors = vectors.reshape(size, length)

    for link in served.values():
        wire.send(link, key.public)
    adder = Adder(seal.PublicKey(_receive(parties.opposite, seal.KEY_BYTES)), own, size)
    for piece, count in subset_sums.pieces(size, rows):
        if served:
            ciphertexts = subset_sums.encrypt(key, vectors[:, piece])
            for link in served.values():
                wire.send(link, ciphertexts)
        adder.add(piece, _receive(parties.opposite, count, seal.SEEDED_BYTES))

    sums = np.zeros((sum(counts), each, size), np.uint64)
    by_party = np.split(sums, np.cumsum(counts[:-1]))
    for column in range(max(counts)):
        if column < counts[parties.me]:
            answers, by_party[parties.me][column] = adder.finish(column)
            wire.send(parties.opposite, seal.packed(answers))
        for party, link in served.items():
            if column < counts[party]:
                answers = seal.unpacked(_receive(link, each, (size + DEGREE) * seal.WORD_BYTES))
                by_party[party][column] = key.decrypt(answers)
    return Masks(vectors, sums.reshape(-1, size).T)


def _receive(link: MessageStream, *shape: int) -> Bytes:
    return wire.receive(link, np.empty(shape, np.uint8))[0]
