"""Rows that have been parsed from JSON, as columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from infra.config.table import fold
from infra.data.parsing.cells import as_one_text
from infra.errors import InputError

DTYPES: dict[type, type[pl.DataType]] = {
    str: pl.String,
    float: pl.Float64,
    int: pl.Int128,
    bool: pl.Boolean,
}


def frame_of(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> pl.DataFrame:
    """Those of the columns that some row has, however it spells the name."""
    wanted = {fold(name): name for name in names}
    columns: dict[str, list[Any]] = {}
    for key in set().union(*rows):
        if (name := wanted.get(fold(key))) is not None:
            earlier = columns.get(name, [None] * len(rows))
            columns[name] = [row.get(key, each) for row, each in zip(rows, earlier, strict=True)]
    return pl.DataFrame([column_of(name, values) for name, values in columns.items()])


def column_of(name: str, values: list[Any], *, is_text: bool = True) -> pl.Series:
    """JSON lets one column mix types. They then meet as text."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= DTYPES.keys():
        raise InputError(f"the column {name!r} holds a list or an object")
    try:
        if kinds == {int, float}:
            return pl.Series(name, values, pl.Float64)
        if len(kinds) <= 1:
            return pl.Series(name, values, DTYPES[next(iter(kinds), str)])
    except (TypeError, OverflowError):
        raise InputError(f"the column {name!r} holds a number out of range") from None
    parts = ([each if type(each) is kind else None for each in values] for kind in kinds)
    texts = as_one_text([column_of(name, part) for part in parts], is_text=is_text)
    return pl.select(pl.coalesce(texts).alias(name)).to_series()
