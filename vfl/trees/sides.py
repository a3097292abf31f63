"""The parties of a model, and how their secrets become shares and shares become results.

Side 0 is the label holder's organisation, and side 1 everyone else. The first party of each side
is its leader, and only the two leaders hold shares. Any other party, a member, hands one share of
its inputs to each. So no organisation ever has both shares of anything, unless there is only one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from infra.crypto import blocks
from infra.crypto.mpc import wire
from infra.crypto.mpc.clear import Clear
from infra.crypto.mpc.engine import BOTH, Engine, Flags, Integers
from infra.crypto.mpc.wire import Array, MessageStream
from infra.errors import validating

LABEL_HOLDER = 0

Message = TypeVar("Message", bound=BaseModel)


def sides_of(organisations: Sequence[str]) -> list[int]:
    """The label holder comes first. If all are of its organisation, the others form side 1."""
    sides = [int(name != organisations[LABEL_HOLDER]) for name in organisations]
    return sides if any(sides) else [0] + [1] * (len(sides) - 1)


def leaders_of(sides: Sequence[int]) -> list[int]:
    return [sides.index(side) for side in sorted(set(sides))]


def peers_of(me: int, sides: Sequence[int]) -> list[int]:
    """Leaders talk to everyone, and members only to the leaders."""
    leaders = leaders_of(sides)
    return [party for party in (range(len(sides)) if me in leaders else leaders) if party != me]


@dataclass(frozen=True, slots=True)
class Parties:
    """As one of them sees them. A party that is alone computes in the clear."""

    me: int
    sides: list[int]
    links: Mapping[int, MessageStream]

    @property
    def leaders(self) -> list[int]:
        return leaders_of(self.sides)

    @property
    def members(self) -> list[int]:
        return [party for party in range(len(self.sides)) if party not in self.leaders]

    @property
    def side(self) -> int:
        return self.sides[self.me]

    @property
    def opposite(self) -> MessageStream:
        """The link to the other side's leader."""
        return self.links[self.leaders[1 - self.side]]

    def engine(self) -> Engine | None:
        """A new one, with fresh keys. A member has none."""
        from infra.crypto.mpc.shared import Shared  # Loads Numba, which takes a second.

        if len(self.sides) == 1:
            return Clear()
        return Shared(self.opposite, self.side) if self.me in self.leaders else None

    def announce(self, kind: type[Message], message: Message | None) -> Message:
        """From the label holder to all."""
        if message is None:
            return self.hear(kind, LABEL_HOLDER)
        for link in self.links.values():
            link.send(message.model_dump_json().encode())
        return message

    def hear(self, kind: type[Message], party: int) -> Message:
        with validating("a peer", "a malformed message about the trees"):
            return kind.model_validate_json(self.links[party].receive())

    def hand_in(self, secret: Array) -> None:
        """A member's flags or numbers, as a fresh share for each leader."""
        noise = blocks.random(secret.nbytes // 16 + 1).view(np.uint8).ravel()[: secret.nbytes]
        mask = (noise & 1 if secret.dtype == bool else noise).view(secret.dtype)
        mask = mask.reshape(secret.shape)
        shares = mask, secret ^ mask if secret.dtype == bool else secret - mask
        for leader, share in zip(self.leaders, shares, strict=True):
            wire.send(self.links[leader], share)

    def gather_flags(self, owners: Integers, own: Flags) -> tuple[Flags, Integers]:
        """At a leader: a line of flags from each of `owners`, and the side that knows it."""
        flags = np.zeros((len(owners), own.shape[1]), np.bool_)
        flags[owners == self.me] = own
        for member in self.members:
            lines = owners == member
            flags[lines] = wire.receive(self.links[member], flags[lines])[0]
        return flags, np.where(np.isin(owners, self.members), BOTH, np.take(self.sides, owners))

    def reveal(self, shares: Mapping[int, Array]) -> Array:
        """Open each entry to the party that it is listed under, and to no other.

        A member passes any array of the right type and shape. An unlisted party gets nothing.
        """
        leading = self.me in self.leaders
        for party, share in shares.items():
            if leading and party != self.me:
                wire.send(self.links[party], share)
        if (like := shares.get(self.me)) is None:
            return np.empty(0, np.uint64)
        value = like if leading else np.zeros_like(like)
        for leader in self.leaders:
            if leader != self.me:
                (other,) = wire.receive(self.links[leader], like)
                value = value ^ other if like.dtype == bool else value + other
        return value


ALONE = Parties(LABEL_HOLDER, [0], {})
