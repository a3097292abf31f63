"""Deletes the bindings of temporary identifiers that ended long ago.

Those of stable identifiers stay: they are few, and without a number's earlier holder, an old row
would go to its present one.
"""

import numpy as np
import polars as pl

from idm.identifiers import TEMPORARY
from idm.registry import provenance
from idm.registry.registry import IdentityRegistry
from idm.registry.subscribers import to_frame
from infra.crypto import blocks

_DAY = 86_400_000_000


def cutoff(keep_days: float | None, now: int) -> int | None:
    """A midnight, so that the tables are rewritten once a day."""
    return None if keep_days is None else int(now - keep_days * _DAY) // _DAY * _DAY


def due(registry: IdentityRegistry, before: int | None) -> list[str]:
    kinds = (kind for kind in registry.kinds() if kind in TEMPORARY)
    return [] if before is None else [k for k in kinds if (registry.table(k).end < before).any()]


def expire(registry: IdentityRegistry, before: int | None) -> int:
    """Returns how many went."""
    if not (kinds := due(registry, before)):
        return 0
    files = provenance.files_claiming(registry, TEMPORARY)
    count = sum(_compact(registry, kind, before or 0) for kind in kinds)
    provenance.forget(registry, files - provenance.files_claiming(registry, TEMPORARY))
    return count


def _compact(registry: IdentityRegistry, kind: str, before: int) -> int:
    """Identifiers that are left without a binding go too, so the others get new keys."""
    table, segments = registry.table(kind), registry.segments
    kept = table.bindings(table.end >= before)
    is_used = np.zeros(len(table.index), bool)
    is_used[kept["key"].to_numpy()] = True
    used, new_keys = np.flatnonzero(is_used), np.cumsum(is_used, dtype=np.int32) - 1

    def rekeyed(bindings: pl.DataFrame) -> pl.DataFrame:
        return bindings.with_columns(key=new_keys[bindings["key"].to_numpy()])

    def still_held(claims: pl.DataFrame) -> pl.DataFrame:
        key, start, end, owner = (claims[n].to_numpy() for n in ("key", "start", "end", "owner"))
        holders = table.holders(key, np.maximum(start, before))
        return claims.filter((end > before) & (holders == registry.subscribers.survivors(owner)))

    claims = [rekeyed(still_held(part)) for part in segments.scan(f"{kind}/claims")]
    segments.replace(f"{kind}/claims", claims)
    segments.replace(f"{kind}/names", [segments.pick(f"{kind}/names", used)] if len(used) else [])
    segments.replace(f"{kind}/digests", [to_frame(blocks.take(table.index.values, used))])
    segments.replace(f"{kind}/bindings", [rekeyed(kept)])
    registry.unload(kind)
    return len(table.key) - kept.height
