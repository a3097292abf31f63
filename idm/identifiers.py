"""From normalised identifiers to the digests by which the vault knows them.

A frame of identifiers has `value`, and may have `scope` (for `app`, the namespace) and `time`.
"""

from typing import get_args

import polars as pl

from infra.config.dataset import STABLE_TYPES, IdType
from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.crypto.lookup import Integers
from infra.data.identifiers.canonical import canonical
from infra.data.identifiers.types import normalise

TEMPORARY: tuple[IdType, ...] = tuple(k for k in get_args(IdType) if k not in STABLE_TYPES)
KINDS = (*STABLE_TYPES, *TEMPORARY)
ADDRESS_BITS = 128
_VALUE = pl.col("value")


def digests(kind: str, ids: pl.DataFrame, *, as_written: bool = False) -> Blocks:
    """Of `type:value`, or `type@length:scope` and `value`, so that no two texts coincide."""
    if kind == "app" and not as_written:
        ids = ids.with_columns(canonical(ids["value"]))
    lead = pl.lit(f"{kind}:")
    if "scope" in ids:
        scope = pl.col("scope")
        scoped = pl.concat_str(pl.lit(f"{kind}@"), scope.str.len_bytes(), pl.lit(":"), scope)
        lead = pl.when(scope != "").then(scoped).otherwise(lead)
    return blocks.digest(ids.select(pl.concat_str(lead, _VALUE)).to_series())


def prefix_length() -> pl.Expr:
    """Of an IPv6 value: 32 hexadecimal digits, and `/length` unless it is one address."""
    return _VALUE.str.slice(33).cast(pl.UInt8, strict=False).fill_null(ADDRESS_BITS)


def prefix(length: int) -> pl.Expr:
    """The IPv6 prefix of that length which holds each value."""
    if length == ADDRESS_BITS:
        return _VALUE
    whole, bits = divmod(length, 4)
    masked = {f"{digit:x}": f"{digit >> (4 - bits) << (4 - bits):x}" for digit in range(16)}
    partial = _VALUE.str.slice(whole, 1).replace(masked)
    return pl.concat_str(_VALUE.str.head(whole), partial, pl.lit(f"{'0' * (31 - whole)}/{length}"))


def by_ue_id_type(ue_ids: list[str]) -> tuple[list[tuple[str, pl.DataFrame]], Integers]:
    """SUPIs and GPSIs in their 3GPP form, by type, and the positions that restore their order."""
    given = pl.Series(ue_ids, dtype=pl.String)
    is_public = given.str.contains("^(?:msisdn|extid)-")
    supis = normalise("supi", given.filter(~is_public)).select("value")
    gpsis = normalise("gpsi", given.filter(is_public)).select("value")
    return [("supi", supis), ("gpsi", gpsis)], is_public.rank("ordinal").to_numpy() - 1
