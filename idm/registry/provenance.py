"""What each listed file has claimed, so that its correction can take a binding back.

When a file changes, a claim that it no longer makes is one of three things:

corrected   The file now gives that subscriber another identifier for the same times, or the same
            identifier another end. It is withdrawn at once.
history     It began or ended before any claim that the file still makes, as when a file is
            rewritten with each day's sessions. The binding stays.
dropped     Any other. It stays until `withdraw_dropped`, since a file may hold additions only.

No binding is withdrawn while another claim supports it.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import polars as pl

from idm.registry.binding_table import BINDINGS, FOREVER, in_order
from idm.registry.overlaps import Spans
from idm.registry.registry import NO_BINDINGS, IdentityRegistry, blank_names
from infra.config.dataset import STABLE_TYPES

CLAIMS = pl.Schema({**BINDINGS, "file": pl.UInt64(), "dropped": pl.Boolean()})
_FILES = "files"
_SAME = ["file", *BINDINGS]
_START, _END, _FILE, _DROPPED = map(pl.col, ("start", "end", "file", "dropped"))


def record(
    registry: IdentityRegistry,
    claims: Mapping[str, pl.DataFrame],
    files: Collection[int],
    unfinished: Collection[int],
) -> int:
    """`claims` are all that those files now make, by type. Returns how many bindings went."""
    segments, withdrawn = registry.segments, 0
    changed = {file for part in segments.scan(_FILES) for file in part["file"]} & set(files)
    new_files = pl.Series("file", sorted(set(files) - changed), pl.UInt64)
    segments.append(_FILES, new_files.to_frame())
    for kind in {*claims, *(registry.kinds() if changed else ())}:
        present = claims.get(kind, CLAIMS.to_frame())
        if changed:
            withdrawn += _revise(registry, kind, present, _among(changed), _among(unfinished))
        else:
            segments.append(f"{kind}/claims", present)
    return withdrawn


def withdraw_dropped(registry: IdentityRegistry) -> int:
    withdrawn = 0
    for kind in registry.kinds():
        dropped = _stored(registry, kind, _DROPPED)
        _remove(registry, kind, dropped)
        withdrawn += _withdraw(registry, kind, dropped)
    return withdrawn


def files_claiming(registry: IdentityRegistry, kinds: Iterable[str]) -> set[int]:
    parts = (part for kind in kinds for part in registry.segments.scan(f"{kind}/claims"))
    return {file for part in parts for file in part["file"].unique()}


def forget(registry: IdentityRegistry, expired: set[int]) -> None:
    """Of files whose temporary bindings have all expired, keep only the claims that no other makes.

    Each day's sessions may state every subscriber's number again.
    """
    if not expired:
        return
    segments, theirs, claiming = registry.segments, _among(expired), set[int]()
    for kind in STABLE_TYPES:
        if (old := _stored(registry, kind, theirs)).is_empty():
            continue
        others = _stored(registry, kind, ~theirs)
        sole = old.join(others.filter(~_DROPPED), on=[*BINDINGS], how="anti")
        segments.replace(f"{kind}/claims", [others, sole])
        claiming.update(sole["file"].unique())
    gone = _among(expired - claiming)
    segments.replace(_FILES, [part.filter(~gone) for part in segments.scan(_FILES)])


def _revise(
    registry: IdentityRegistry, kind: str, present: pl.DataFrame, changed: pl.Expr, partial: pl.Expr
) -> int:
    stored, present = _stored(registry, kind, changed), _merged(registry, present)
    before, dropped_before = stored.filter(~_DROPPED), stored.filter(_DROPPED)
    new = present.join(before, on=_SAME, how="anti")
    gone = before.filter(~partial).join(present, on=_SAME, how="anti")
    corrected = pl.concat(
        gone.join(new, on=["file", "owner", "start", same], how="semi") for same in ("end", "key")
    )
    earliest = present.group_by("file").agg(first_start=_START.min(), first_end=_END.min())
    is_current = (pl.col("first_start") <= _START) & (pl.col("first_end") <= _END)
    dropped = (
        gone.join(corrected, on=_SAME, how="anti")
        .join(earliest, on="file", how="left")
        .filter((_END == FOREVER) | is_current)
        .select(*_SAME, dropped=True)
        .select(*CLAIMS)
    )
    # Only a file's latest omissions count, so one that always holds additions loses little.
    superseded = dropped_before.join(gone, on="file", how="semi")
    returned = dropped_before.join(new, on=_SAME, how="semi")
    _remove(registry, kind, pl.concat([gone, superseded, returned]))
    registry.segments.append(f"{kind}/claims", pl.concat([new, dropped]))
    return _withdraw(registry, kind, corrected)


def _withdraw(registry: IdentityRegistry, kind: str, claims: pl.DataFrame) -> int:
    if claims.is_empty():
        return 0
    table, claims = registry.table(kind), claims.select(*BINDINGS).unique()
    held = claims.filter(table.holds(claims))
    supported = (
        _stored(registry, kind, ~_DROPPED & pl.col("key").is_in(held["key"].implode()))
        .join(held, on=["key", "owner"], suffix="_")
        .with_columns(
            start=pl.max_horizontal(_START, "start_"), end=pl.min_horizontal(_END, "end_")
        )
        .filter(_START < _END)
        .select(*BINDINGS, row=0)
    )
    kept = Spans(in_order(supported)).changes()[0] if supported.height else NO_BINDINGS
    removed, added = (
        a.join(b, on=[*BINDINGS], how="anti") for a, b in ((held, kept), (kept, held))
    )
    registry.change(kind, table.index.values[:0], blank_names(0), added, removed)
    unbound = np.setdiff1d(removed["key"], registry.table(kind).key)
    registry.set_names(kind, unbound, blank_names(len(unbound)))
    registry.forget(kind, unbound)
    return removed.height


def _stored(registry: IdentityRegistry, kind: str, wanted: pl.Expr) -> pl.DataFrame:
    parts = (part.filter(wanted) for part in registry.segments.scan(f"{kind}/claims"))
    return _merged(registry, pl.concat([CLAIMS.to_frame(), *parts]))


def _remove(registry: IdentityRegistry, kind: str, claims: pl.DataFrame) -> None:
    def rest(part: pl.DataFrame) -> pl.DataFrame:
        return _merged(registry, part).join(claims, on=_SAME, how="anti", maintain_order="left")

    if claims.height:
        registry.segments.rewrite(f"{kind}/claims", rest)


def _merged(registry: IdentityRegistry, claims: pl.DataFrame) -> pl.DataFrame:
    return claims.with_columns(owner=registry.subscribers.survivors(claims["owner"].to_numpy()))


def _among(files: Collection[int]) -> pl.Expr:
    return _FILE.is_in(pl.Series(list(files), dtype=pl.UInt64).implode())
