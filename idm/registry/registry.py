"""The tables of all identifier types, kept equal in memory and in the database.

Each type has three runs of segments: the digests and the names of its identifiers, both in order
of key, and its bindings. A fourth belongs to `provenance`.
A table is read when first used; names are read only to reveal them.
"""

import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from idm import identifiers
from idm.messages import Reason
from idm.registry.binding_table import ALWAYS, BINDINGS, FOREVER, BindingTable
from idm.registry.spellings import StoredSpellings
from idm.registry.subscribers import Subscribers, read_blocks, to_frame
from idm.storage.segments import Segments
from infra.config.dataset import STABLE_TYPES
from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.crypto.lookup import Index, Integers, first_occurrences
from infra.data.identifiers.canonical import canonical
from infra.data.parsing.clocks import Clock, clock_of, require_same_clock

NO_BINDINGS = BINDINGS.to_frame()
_PREFIX_LENGTHS = "ipv6/lengths"


def now() -> int:
    return time.time_ns() // 1000


def blank_names(count: int) -> pl.DataFrame:
    blank = pl.repeat("", count, eager=True)
    return pl.DataFrame({"value": blank, "scope": blank})


def names_of(ids: pl.DataFrame) -> pl.DataFrame:
    return ids.select(
        "value", scope=pl.col("scope").fill_null("") if "scope" in ids else pl.lit("")
    )


def permanent(keys: Integers, owners: Integers) -> pl.DataFrame:
    bindings = pl.DataFrame({"key": keys, "owner": owners}).with_columns(start=ALWAYS, end=FOREVER)
    return bindings.select(*BINDINGS).cast(BINDINGS)


@dataclass(frozen=True, slots=True)
class Placement:
    """A key for each identifier. Those that the table lacks get the next ones, in order."""

    keys: Integers
    new: Integers  # Where each new identifier first appears.
    digests: Blocks  # Of the new ones.

    def names(self, ids: pl.DataFrame) -> pl.DataFrame:
        """Of the new ones."""
        return names_of(ids if len(self.new) == ids.height else ids[self.new])


class IdentityRegistry:
    """Whoever sees a transaction fail after it wrote segments must discard the registry."""

    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        self._tables: dict[str, BindingTable] = {}

    @cached_property
    def subscribers(self) -> Subscribers:
        return Subscribers.load(self.segments)

    @cached_property
    def _spellings(self) -> StoredSpellings:
        return StoredSpellings(self.segments.scan("app/names"), self.table("app").index)

    def digests(self, kind: str, ids: pl.DataFrame) -> Blocks:
        if kind == "app":
            return self._spellings.stored(ids, self.table(kind).index)
        return identifiers.digests(kind, ids)

    def public_digests(self, kind: str, keys: Integers) -> Blocks:
        """Those that another organisation computes for the same identifiers."""
        stored = blocks.take(self.table(kind).index.values, keys)
        return self._spellings.public(stored) if kind == "app" else stored

    def kinds(self) -> list[str]:
        names = self.segments.names()
        return sorted(name.removesuffix("/digests") for name in names if name.endswith("/digests"))

    def table(self, kind: str) -> BindingTable:
        if kind not in self._tables:
            bindings = pl.concat([NO_BINDINGS, *self.segments.scan(f"{kind}/bindings")])
            table = BindingTable.of(Index(read_blocks(self.segments, f"{kind}/digests")), bindings)
            self._tables[kind] = replace(table, owner=self.subscribers.survivors(table.owner))
        return self._tables[kind]

    def unload(self, kind: str) -> None:
        del self._tables[kind]

    def clock(self, kind: str) -> Clock | None:
        """Of a temporary type's bindings."""
        clocks: list[Clock] = [
            c for part in self.segments.scan(f"{kind}/clock") for c in part["is"]
        ]
        return clocks[-1] if clocks else None

    def set_clock(self, kind: str, clock: Clock) -> int:
        """Times of another clock may be hours out, so their bindings go. Returns how many."""
        if self.clock(kind) == clock:
            return 0
        self.segments.append(f"{kind}/clock", pl.DataFrame({"is": [clock]}))
        table = self.table(kind)
        timed = table.bindings((table.start != ALWAYS) | (table.end != FOREVER))
        self.change(kind, table.index.values[:0], blank_names(0), NO_BINDINGS, timed)
        return timed.height

    def mark_polled(self, kind: str) -> None:
        """Polls do not show when an identifier changed hands, so a gap may be either holder's."""
        if not self._is_polled(kind):
            self.segments.append(f"{kind}/polled", pl.DataFrame({"is": [True]}))

    def _is_polled(self, kind: str) -> bool:
        return self.segments.count(f"{kind}/polled") > 0

    def resolve(self, kind: str, ids: pl.DataFrame, tolerance: int = 0) -> Integers:
        """Each row's subscriber, or a negated Reason."""
        if any(ids.null_count().row(0)):
            usable = ids.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
            owners = np.full(ids.height, -Reason.MISSING, np.int32)
            owners[usable.to_numpy()] = self.resolve(kind, ids.filter(usable), tolerance)
            return owners
        if "time" in ids:
            require_same_clock(kind, clock_of("the rows", ids["time"]), self.clock(kind))
        if kind != "ipv6":
            return self._holders(kind, ids, tolerance)
        owners = np.full(ids.height, -Reason.UNKNOWN, np.int32)
        own_length = ids.select(identifiers.prefix_length()).to_series().to_numpy()
        for length in sorted(self._prefix_lengths(), reverse=True):
            open_ = np.isin(owners, [-Reason.UNKNOWN, -Reason.EXPIRED]) & (own_length >= length)
            prefixes = ids.filter(open_).with_columns(identifiers.prefix(length))
            found = self._holders(kind, prefixes, tolerance)
            owners[open_] = np.where(found == -Reason.UNKNOWN, owners[open_], found)
        return owners

    def held(self, kind: str, namespace: str | None) -> tuple[Integers, Integers]:
        """The keys and owners of the identifiers that are somebody's now."""
        table, moment = self.table(kind), now()
        held = (table.start <= moment) & (moment < table.end) & (table.owner >= 0)
        if kind == "app" and len(held):
            scopes = pl.concat(part["scope"] for part in self.segments.scan("app/names"))
            held &= (scopes == (namespace or "").lower()).to_numpy()[table.key]
        return table.key[held], table.owner[held]

    def first_held(self, kind: str, namespace: str | None) -> tuple[Integers, Integers]:
        """Of those, one for each subscriber: the one known longest."""
        keys, owners = self.held(kind, namespace)
        none = len(self.table(kind).index)
        first = np.full(len(self.subscribers), none, np.int32)
        np.minimum.at(first, owners, keys)
        owners = np.flatnonzero(first < none).astype(np.int32)
        return first[owners], owners

    def known_by_no_better(self, kind: str, owners: Integers) -> Integers:
        """Whether each lacks all the stable types that come before this one."""
        lacks = np.ones(len(owners), bool)
        for better in STABLE_TYPES[: STABLE_TYPES.index(kind)]:
            lacks &= ~np.isin(owners, self.table(better).owner)
        return lacks

    def place(self, kind: str, digests: Blocks) -> Placement:
        index = self.table(kind).index
        keys = index.find(digests)
        lacking = np.flatnonzero(keys < 0)
        digests = blocks.take(digests, lacking)
        first = first_occurrences(digests)
        leads = first == np.arange(len(first))
        keys[lacking] = (np.cumsum(leads, dtype=np.int32) + (len(index) - 1))[first]
        return Placement(keys, lacking[leads].astype(np.int32), blocks.take(digests, leads))

    def enrol(self, kind: str, ids: pl.DataFrame) -> Integers:
        """The new subscribers. A tombstone's identifier is known, so it makes none."""
        placed = self.place(kind, self.digests(kind, ids))
        owners = len(self.subscribers) + np.arange(len(placed.new))
        self.subscribers.add(self.segments, len(owners))
        bindings = permanent(placed.keys[placed.new], owners)
        self.change(kind, placed.digests, placed.names(ids), bindings)
        return owners

    def change(
        self,
        kind: str,
        digests: Blocks,
        names: pl.DataFrame,
        added: pl.DataFrame,
        removed: pl.DataFrame = NO_BINDINGS,
    ) -> None:
        """`digests` and `names` are those of new identifiers."""
        if not (len(digests) or added.height or removed.height):
            return
        table = self.table(kind)
        self.segments.append(f"{kind}/digests", to_frame(digests))
        if kind == "app":
            names = names.with_columns(canonical(names["value"]))
        self.segments.append(f"{kind}/names", names)
        if removed.height:
            self.segments.rewrite(f"{kind}/bindings", lambda part: _without(part, removed))
        self.segments.append(f"{kind}/bindings", added)
        self._tables[kind] = table.changed(digests, added, removed)
        if kind == "ipv6":
            lengths = names.select(identifiers.prefix_length().unique())
            known = pl.all().is_in(self._prefix_lengths())
            self.segments.append(_PREFIX_LENGTHS, lengths.filter(~known))

    def merge(self, absorbed: Integers, survivors: Integers) -> None:
        self.subscribers.merge(self.segments, absorbed, survivors)
        for kind, table in self._tables.items():
            self._tables[kind] = replace(table, owner=self.subscribers.survivors(table.owner))

    def names(self, kind: str, keys: Integers) -> pl.DataFrame:
        """`keys` ascend."""
        return self.segments.pick(f"{kind}/names", keys).with_columns(key=pl.Series(keys))

    def set_names(self, kind: str, keys: Integers, names: pl.DataFrame) -> None:
        self.segments.overwrite(f"{kind}/names", keys, names)

    def forget(self, kind: str, keys: Integers) -> None:
        """Make those identifiers unknown again."""
        if len(keys):
            zeros = to_frame(np.zeros((len(keys), 2), np.uint64))
            self.segments.overwrite(f"{kind}/digests", keys, zeros)
            self.table(kind).index.values[keys] = 0

    def _holders(self, kind: str, ids: pl.DataFrame, tolerance: int) -> Integers:
        table = self.table(kind)
        keys = table.index.find(self.digests(kind, ids))
        if "time" in ids:
            times = ids["time"].dt.epoch("us").to_numpy()
            owners = table.holders(keys, times, tolerance)
            if self._is_polled(kind):
                owners[table.between_holders(keys, times)] = -Reason.AMBIGUOUS
            return owners
        if kind in STABLE_TYPES:
            return table.holders(keys, np.full(len(keys), now()))
        return table.only_holders(keys)

    def _prefix_lengths(self) -> list[int]:
        return [n for part in self.segments.scan(_PREFIX_LENGTHS) for n in part.to_series()]


def _without(part: pl.DataFrame, removed: pl.DataFrame) -> pl.DataFrame:
    return part.join(removed, on=["key", "start", "end"], how="anti", maintain_order="left")
