"""Where tables lie: files, folders, S3 and SQL databases. Start with `parts`."""

import hashlib

import polars as pl

from infra.config.table import Location, Sql
from infra.data.parsing.cells import as_text, readable
from infra.data.sources import sql
from infra.data.sources.folders import files
from infra.data.sources.part import Part, prefetched

__all__ = ["Part", "fingerprint", "parts", "prefetched"]


def parts(location: Location | Part) -> list[Part]:
    """Its files in the order of their names, or the one query."""
    if isinstance(location, Part):
        return [location]
    return [Part(location, None)] if isinstance(location, Sql) else files(location)


def fingerprint(location: Location) -> str:
    """Changes when the data does. A query must be run to tell."""
    if isinstance(location, Sql):
        # A database returns its rows in any order, and their sum is the same in each.
        frames = sql.frames(location)
        names, texts = next(frames).columns, (pl.DataFrame(map(_as_text, each)) for each in frames)
        state: object = names, sum(each.hash_rows().cast(pl.Int128).sum() for each in texts)
    else:
        state = [(part.name, part.version) for part in files(location)]
    return hashlib.sha256(repr(state).encode()).hexdigest()


def _as_text(values: pl.Series) -> pl.Series:
    """Each batch of rows has types of its own."""
    return as_text(values.is_null() if readable(values) is None else values)
