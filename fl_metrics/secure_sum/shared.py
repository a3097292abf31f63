"""Sums that are never opened: two members end up with shares of them, and compute on those.

Everyone masks its part as for any secure sum. The *keeper* keeps its own, and all others send
theirs to the *collector*, which adds them up. The masks cancel only between the two. The collector
lacks the keeper's masks, which cover every part that it receives, and the keeper receives none.
Unless all members are of one organisation, these two are not, so none holds both shares.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_metrics.metrics import Integers
from fl_metrics.secure_sum.encoding import Values
from infra.crypto.mpc import wire
from infra.crypto.mpc.engine import Engine, Numbers
from infra.roles import Role

Circuit = Callable[[Engine, Numbers], Integers]


@dataclass(frozen=True, slots=True)
class Peers:
    """One member's place in one attempt at a sum. `connect` gives links by the peers' names."""

    me: Role
    roster: Sequence[Role]
    mask: Callable[[Values], bytes]
    connect: Callable[[list[Role]], AbstractContextManager[Mapping[str, wire.MessageStream]]]


def share_holders(roster: Sequence[Role]) -> tuple[Role, Role]:
    """The collector and the keeper."""
    collector, *rest = sorted(roster)
    outsiders = (role for role in rest if role.organisation != collector.organisation)
    return collector, next(outsiders, rest[0])


class SharedSums:
    def __init__(self, peers: Peers, links: Mapping[str, wire.MessageStream]) -> None:
        collector, keeper = share_holders(peers.roster)
        self._mask, self._collects = peers.mask, peers.me == collector
        self._members = [link for name, link in links.items() if name != keeper.name]
        self._engine: Engine | None = None
        if peers.me in (collector, keeper):
            from infra.crypto.mpc.shared import Shared  # Loads Numba.

            other = keeper if self._collects else collector
            self._engine = Shared(links[other.name], side=int(not self._collects))

    def compute(self, part: Integers, circuit: Circuit, size: int) -> Integers:
        """The `size` numbers that `circuit` opens from the sum of all parts, at every member."""
        share = np.frombuffer(self._mask(Values(part.ravel())), np.uint64).reshape(part.shape)
        if self._engine is None:
            [collector] = self._members
            wire.send(collector, share)
            return wire.receive(collector, np.empty(size, np.int64))[0]
        members = self._members if self._collects else []
        for member in members:
            share = share + wire.receive(member, share)[0]
        result = circuit(self._engine, share).astype(np.int64).ravel()
        for member in members:
            wire.send(member, result)
        return result

    def open(self, part: Integers) -> Integers:
        return self.compute(part, lambda engine, sums: engine.open(sums).view(np.int64), part.size)

    def once(self, common: NDArray[Any]) -> NDArray[Any]:
        """A part with which the ordinary secure sum gives what all members know."""
        return common if self._collects else np.zeros_like(common)


@contextmanager
def shared_sums(peers: Peers) -> Iterator[SharedSums]:
    collector, _ = share_holders(peers.roster)
    others = [role for role in peers.roster if role != collector]
    with peers.connect(others if peers.me == collector else [collector]) as links:
        yield SharedSums(peers, links)
