"""What administrators do to subscribers: erase them, and find their records."""

import dataclasses
from datetime import UTC

import numpy as np
import polars as pl

from idm.audit import queries
from idm.audit.free_text import require_plain
from idm.audit.log import Call
from idm.messages import (
    Erased,
    Identifier,
    Reason,
)
from idm.registry import erasure
from idm.storage.store import Transaction
from idm.storage.subject_index import SubjectIndex
from idm.vault import erasures
from idm.vault.imports import refresh
from idm.vault.mapping import Vault
from infra.config.dataset import STABLE_TYPES
from infra.crypto.lookup import Integers
from infra.data.identifiers.types import explain, normalise, scopes
from infra.errors import InputError, NwfedError
from infra.storage.database import snapshot


def erase(vault: Vault, call: Call, wanted: list[Identifier]) -> Erased:
    """Neither a quota nor a faulty file of bindings holds it up."""
    require_plain(call.purpose or "", tuple(one.value for one in wanted if one.type == "app"))
    importing, files_waiting = dataclasses.replace(call, action="import-bindings"), False
    try:
        # A binding that still waits in a file may name the subscriber's other identifiers.
        refresh(vault, importing)
    except (NwfedError, OSError) as error:
        vault.record_failure(importing, error)
        files_waiting = True
    with vault.store.transaction(call) as tx:
        owners, unknown = _find(tx, wanted)
        if len(owners) or unknown.height:
            erasures.write_tombstones(vault, tx, erasure.tombstones(tx.registry, owners, unknown))
        tx.result.counts = {"subscribers": len(owners), "unknown": unknown.height}
    return Erased(subscribers=len(owners), unknown=unknown.height, files_waiting=files_waiting)


def subject(vault: Vault, call: Call, wanted: Identifier) -> bytes:
    """The records of the requests that this subscriber was in, as JSON lines."""
    with vault.store.transaction(call) as tx:
        vault.charge(tx, call, 1)
        tx.subscribers, _ = _find(tx, [wanted])
        members = tx.registry.subscribers.absorbed_by(tx.subscribers)
        tx.result.counts = {"subscribers": len(tx.subscribers)}
        newest = vault.store.checkpoint().seq
    with snapshot(vault.store.engine) as connection:  # This is long, so others go on meanwhile.
        numbers = SubjectIndex(connection, tx.keys.cipher).records_of(members)
        return queries.numbered(connection, [seq for seq in numbers if seq <= newest])


def _find(tx: Transaction, wanted: list[Identifier]) -> tuple[Integers, pl.DataFrame]:
    """The subscribers, and tombstones for stable identifiers that the vault does not know."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for place, one in enumerate(wanted):
        clock = one.time and one.time.tzinfo is None
        alike = (one.type, one.region, one.prefer, one.base, one.namespace, clock)
        groups.setdefault(alike, []).append(place)
    found, unknown = [], []
    for places in groups.values():
        kind, ids = wanted[places[0]].type, _frame(wanted, places)
        owners = tx.registry.resolve(kind, ids)
        for place, reason in zip(places, (-owners).tolist(), strict=True):
            strange = reason == Reason.UNKNOWN and kind not in STABLE_TYPES
            if strange or reason in (Reason.EXPIRED, Reason.AMBIGUOUS):
                raise InputError(
                    f"identifier {place + 1} is {Reason(reason).name.lower()}; "
                    "give the scope and a time at which the subscriber held it"
                )
        found.append(owners[owners >= 0])
        unknown.append(erasure.of_unknown(kind, ids.filter(owners == -Reason.UNKNOWN)))
    # One identifier's tombstones must not overlap.
    distinct = pl.concat(unknown).sort("end").unique(["high", "low"], keep="last")
    return np.unique(np.concatenate(found)), distinct


def _frame(wanted: list[Identifier], places: list[int]) -> pl.DataFrame:
    group = [wanted[place] for place in places]
    first, kind = group[0], group[0].type
    values, problems = normalise(kind, pl.Series([one.value for one in group]), first)
    for row in values.is_null().arg_true():
        raise InputError(f"identifier {places[row] + 1}: {explain(kind, problems[row])}")
    scope = pl.lit((first.namespace or "").lower() if kind == "app" else "")
    if kind not in STABLE_TYPES:
        scope = pl.lit(scopes([pl.Series([one.scope for one in group], dtype=pl.String)]))
    ids = values.to_frame().with_columns(scope=scope.fill_null(""))
    if first.time is None:
        return ids
    moments = [
        one.time.astimezone(UTC) if one.time and one.time.tzinfo else one.time for one in group
    ]
    return ids.with_columns(time=pl.Series(moments))
