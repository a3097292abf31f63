"""Maps identifiers to pseudonyms and tokens.

The vault learns the identifiers that its own organisation maps, and each final intersection.
Participants of that organisation learn, for each identifier, a pseudonym or why there is none.
Others learn pseudonyms for the intersection only. Callers are checked in `idm.server.access`.

    pseudonym = AES(study key, subscriber's random value)      token = AES(attempt key, pseudonym)
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from idm.audit.log import Call, CallResult
from idm.blind.messages import variant
from idm.blind.sources import asks_the_vault, is_one_outsider
from idm.clock_offset import DRIFT_SECONDS, SAMPLE, SHIFTS
from idm.messages import (
    PIECE_ROWS,
    Attempt,
    AttemptRequest,
    IdentifierType,
    LocationKey,
    Reason,
    Unheld,
)
from idm.registry.registry import now
from idm.storage.store import Store, Transaction
from idm.vault import key_changes
from idm.vault.aliases import Aliases
from idm.vault.attempts import Attempts, OpenAttempt
from infra.config.dataset import STABLE_TYPES
from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.crypto.lookup import Integers
from infra.data.identifiers.types import normalise
from infra.errors import ForbiddenError, InputError, NwfedError, describe
from infra.node import Node


@dataclass(frozen=True, slots=True)
class Answer:
    """A value for each row, which is zero where there is a Reason."""

    values: Blocks = field(repr=False)
    reasons: Integers
    key_version: int


def pseudonym_key(study_key: bytes) -> bytes:
    return blocks.derive(study_key, "nwfed pseudonym v1")


class Vault:
    def __init__(self, node: Node, store: Store, clock: Callable[[], int] = now) -> None:
        """`clock` gives the microseconds since 1970 by which bindings expire."""
        self.node, self.store, self.clock = node, store, clock
        self.attempts = Attempts()
        self.refreshing = threading.Lock()
        self.ask_the_core: Callable[[], None] = lambda: None  # Set by `idm.core.sources`.
        self.expired_before: int | None = None
        self.uploads: dict[str, tuple[str, dict[int, pl.DataFrame]]] = {}  # By caller.

    def record_failure(self, call: Call, error: Exception) -> None:
        refused = isinstance(error, NwfedError) and error.status < 500
        with self.store.transaction(call) as tx:
            tx.result = CallResult(
                outcome="refused" if refused else "failed", detail=describe(error)
            )

    def open_attempt(self, call: Call, asked: AttemptRequest) -> Attempt:
        project, study, absent = self.node.project, str(call.study), asked.absent
        members = [name for name in project.study(study).members if name not in absent]
        if absent and (len(members) < 2 or is_one_outsider(project, members)):
            raise ForbiddenError("too few members remain to align without the others")
        partners = {
            name: asked.types[name]
            for name in members
            if name in asked.types
            and asked.types[name].kind in STABLE_TYPES
            and asks_the_vault(project, study, name)
        }
        with self._keyed(call) as (tx, version):
            aliases = Aliases.of(tx.registry, partners)
            opened = OpenAttempt(study, version, members, aliases)
            opened.usual = blocks.encrypt(
                opened.key, _pseudonyms(tx, call, aliases.owners, version)
            )
            name, count = self.attempts.open(opened), len(aliases.tokens)
        return Attempt(id=name, key_version=version, aliases=count, left_out=aliases.left_out)

    def enrol(self, call: Call, kind: str, ids: pl.DataFrame) -> int:
        if kind not in STABLE_TYPES:
            raise InputError(f"only stable identifiers can be enrolled: {', '.join(STABLE_TYPES)}")
        ids = ids.drop("time", strict=False).drop_nulls()
        if not normalise(kind, ids["value"])["value"].equals(ids["value"]):
            raise InputError(f"some identifiers are not in the normal form of {kind}")
        with self.store.transaction(call) as tx:
            self.charge(tx, call, ids.height)
            tx.subscribers = tx.registry.enrol(kind, ids)
            tx.result.counts = {"enrolled": len(tx.subscribers)}
        return len(tx.subscribers)

    def map(
        self,
        call: Call,
        parts: list[tuple[str, pl.DataFrame]],
        tolerance: float = 0,
        version: int | None = None,
        attempt: str | None = None,
    ) -> Answer:
        """Identifiers by type to pseudonyms, or with an attempt to tokens."""
        with self._keyed(call, version, attempt) as (tx, version):
            self.charge(tx, call, sum(ids.height for _, ids in parts))
            owners = [tx.registry.resolve(*part, round(tolerance * 1e6)) for part in parts]
            return self._answer(tx, call, np.concatenate(owners), version, attempt)

    def count_unheld(self, call: Call, kind: str, ids: pl.DataFrame, tolerance: float) -> Unheld:
        """How many of a sample are nobody's at each shift of their times. Nobody is mapped."""
        if ids.height > SAMPLE or "time" not in ids:
            raise InputError(f"send at most {SAMPLE:,} identifiers, with their times")
        tried = ids.join(pl.DataFrame({"shift": SHIFTS}), how="cross", maintain_order="left_right")
        tried = tried.with_columns(pl.col("time") + pl.duration(minutes="shift")).drop("shift")
        with self.store.transaction(call) as tx:
            self.charge(tx, call, ids.height)
            shifted = tx.registry.resolve(kind, tried)
            as_given = tx.registry.resolve(kind, ids, round(max(tolerance, DRIFT_SECONDS) * 1e6))
        counts = (shifted == -Reason.EXPIRED).reshape(-1, len(SHIFTS)).sum(axis=0)
        counts[SHIFTS.index(0)] = (as_given == -Reason.EXPIRED).sum()
        return Unheld(by_minutes=dict(zip(SHIFTS, counts.tolist(), strict=True)))

    def tokens_of(self, call: Call, attempt: str, old: int, pseudonyms: Blocks) -> Answer:
        with self._keyed(call, attempt=attempt) as (tx, version):
            owners = self.identify(tx, call, old, pseudonyms)
            return self._answer(tx, call, owners, version, attempt)

    def blind_table(
        self, call: Call, attempt: str, kind: str, namespace: str | None, identifiers: int
    ) -> tuple[Blocks, Blocks, int]:
        """The subscribers' identifiers as digests, their tokens, and the width (see `aliases`)."""
        if kind not in STABLE_TYPES:
            raise InputError(
                f"outside the vault's organisation, use one of {', '.join(STABLE_TYPES)}"
            )
        with self._keyed(call, attempt=attempt) as (tx, version):
            self.charge(tx, call, identifiers)
            keys, owners = tx.registry.first_held(kind, namespace)
            tokens = self._answer(tx, call, owners, version, attempt).values
            tx.result.counts = {"offered": len(owners)}
            aliases = self.attempts.get(call.study, attempt).aliases
            more = aliases.entries.get(call.caller.name)
            if more is None or more.type != IdentifierType(kind=kind, namespace=namespace):
                return tx.registry.public_digests(kind, keys), tokens, 1
            # An import since the attempt opened may have made another identifier the first.
            once = ~np.isin(keys, more.keys[more.variants == 0])
            digests = tx.registry.public_digests(kind, np.concatenate([keys[once], more.keys]))
        first_alias = int(once.sum())
        digests[first_alias:] = variant(digests[first_alias:], more.variants)
        tokens = np.concatenate([blocks.take(tokens, once), aliases.tokens.values])
        return digests, tokens, int(more.variants.max(initial=0)) + 1

    def aliases(self, call: Call, attempt: str, first: int) -> Blocks:
        """A piece of the attempt's aliases: their subscribers' usual tokens, then themselves."""
        with self._keyed(call, attempt=attempt) as (tx, _):
            opened, piece = self.attempts.get(call.study, attempt), slice(first, first + PIECE_ROWS)
            tx.result.counts = {"aliases": len(opened.usual[piece])}
        return np.concatenate([opened.usual[piece], opened.aliases.tokens.values[piece]])

    def declare(self, call: Call, attempt: str, pieces: list[str]) -> list[str]:
        return self.attempts.get(call.study, attempt).declare(call.caller.name, pieces)

    def settle(self, call: Call, attempt: str, tokens: Blocks) -> Answer:
        """The pseudonyms of a piece of the intersection."""
        piece = hashlib.sha256(tokens.tobytes()).hexdigest()
        with self._keyed(call, attempt=attempt) as (tx, version):
            opened = self.attempts.get(call.study, attempt)
            opened.require_agreed(piece)
            tokens, aliases = tokens.copy(), opened.aliases.tokens.find(tokens)
            tokens[aliases >= 0] = opened.usual[aliases[aliases >= 0]]
            pseudonyms = blocks.decrypt(opened.key, tokens)
            if piece not in opened.owners:
                opened.owners[piece] = self.identify(tx, call, version, pseudonyms)
            tx.subscribers = opened.owners[piece]
            if (tx.subscribers < 0).any():
                raise ForbiddenError("some of these are not tokens of this attempt")
            tx.result.counts = {"intersection": len(tokens)}
        return Answer(pseudonyms, np.zeros(len(tokens), np.uint8), version)

    def erased(self, call: Call, version: int, pseudonyms: Blocks) -> Integers:
        with self._keyed(call, version) as (tx, version):
            owners = self.identify(tx, call, version, pseudonyms)
            gone: Integers = owners < 0
            tx.subscribers = owners[~gone]
            tx.result.counts = {"checked": len(gone), "erased": int(gone.sum())}
        return gone

    def location_key(self, call: Call, version: int | None) -> LocationKey:
        """Members make location tokens themselves, so that no location comes here."""
        with self._keyed(call, version) as (tx, version):
            key = blocks.derive(tx.keys.get(str(call.study), version), "nwfed location v1")
        return LocationKey(key=key.hex(), h3_resolution=self.node.project.idm.h3_resolution)

    def identify(self, tx: Transaction, call: Call, version: int, pseudonyms: Blocks) -> Integers:
        key = pseudonym_key(tx.keys.get(str(call.study), version))
        return tx.registry.subscribers.identify(blocks.decrypt(key, pseudonyms))

    def charge(self, tx: Transaction, call: Call, identifiers: int) -> None:
        settings, caller = self.node.project.idm, call.caller
        own = caller.organisation == self.node.role.organisation
        quota = settings.quotas.get(caller.name, settings.quota if own else settings.outside_quota)
        if identifiers > (left := quota - self.store.spent_today(tx, call)):
            raise ForbiddenError(
                f"{caller} asks about {identifiers:,} identifiers, but has {max(left, 0):,} of "
                f"{quota:,} left until midnight UTC; raise `[idm] quotas.{caller.name}`",
                cause="QUOTA_EXCEEDED",
            )
        tx.result.identifiers = identifiers

    @contextmanager
    def _keyed(
        self, call: Call, version: int | None = None, attempt: str | None = None
    ) -> Iterator[tuple[Transaction, int]]:
        """Under the attempt's key version, the one asked for, or the current one."""
        study, store = str(call.study), self.store
        with store.lock:
            keys = store.committed_keys()
            if attempt is not None:
                version = self.attempts.get(study, attempt).key_version
            elif version is None and not keys.versions.get((study, keys.newest(study))):
                key_changes.rotate(store, replace(call, action="create-key"))
            with store.transaction(call) as tx:
                version = tx.result.key_version = version or tx.keys.newest(study)
                tx.keys.get(study, version)
                yield tx, version

    def _answer(
        self, tx: Transaction, call: Call, owners: Integers, version: int, attempt: str | None
    ) -> Answer:
        found = owners >= 0
        tx.subscribers = owners[found]
        values = _pseudonyms(tx, call, tx.subscribers, version)
        if attempt is not None:
            values = blocks.encrypt(self.attempts.get(call.study, attempt).key, values)
        if len(values) < len(owners):
            values, mapped = np.zeros((len(owners), 2), np.uint64), values
            blocks.whole(values)[found] = blocks.whole(mapped)
        reasons = np.maximum(-owners, 0).astype(np.uint8)
        tx.result.counts = {"mapped": len(tx.subscribers), **Reason.tally(reasons)}
        return Answer(values, reasons, version)


def _pseudonyms(tx: Transaction, call: Call, owners: Integers, version: int) -> Blocks:
    values = blocks.take(tx.registry.subscribers.values, owners)
    return blocks.encrypt(pseudonym_key(tx.keys.get(str(call.study), version)), values)
