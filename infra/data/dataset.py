"""Loads a dataset, whole or in pieces."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from infra.config.dataset import STABLE_TYPES, Dataset
from infra.config.table import Location
from infra.data.aggregate import aggregate
from infra.data.derived import mentioned
from infra.data.identifiers.canonical import canonical
from infra.data.reader import read_pieces, read_table
from infra.data.reading import Reading
from infra.data.rows import RowReader, Rows
from infra.data.table import Table
from infra.errors import InputError

KEY, TIME = "\0key", "\0time"  # No header can hold these names.
_NO_MODEL = Reading()


def expected(dataset: Dataset) -> list[str]:
    """The columns that the configuration names."""
    named = [*(dataset.id.columns if dataset.id else ()), dataset.label, *(dataset.features or ())]
    named += [*dataset.aggregate, *dataset.locations, *mentioned(dataset)]
    return [name for name in named if name]


def load(dataset: Dataset, *, need_label: bool = True, reading: Reading | None = None) -> Rows:
    """With the `reading` of a model, its columns are read as they were in training."""
    table = read_table(_location(dataset), dataset, **_wanted(dataset, reading))
    return from_table(table, dataset, need_label=need_label, reading=reading)


def load_pieces(
    dataset: Dataset, *, need_label: bool = True, reading: Reading | None = None
) -> Iterator[Rows]:
    """The rows of `load`, a few million at a time. The last piece has the whole `reading`."""
    tables = read_pieces(_location(dataset), dataset, **_wanted(dataset, reading))
    return map(RowReader(dataset, need_label, reading or _NO_MODEL).read, tables)


def _location(dataset: Dataset) -> Location:
    if dataset.source:
        raise InputError("this dataset's rows arrive, so only a vertical study can use it")
    return dataset.location


def _wanted(dataset: Dataset, reading: Reading | None) -> dict[str, Any]:
    """With `features`, no other column can matter."""
    expect = (reading or _NO_MODEL).inputs(expected(dataset))
    return {"expect": expect, "only": dataset.features is not None}


def from_table(
    table: Table, dataset: Dataset, *, need_label: bool = True, reading: Reading | None = None
) -> Rows:
    return RowReader(dataset, need_label, reading or _NO_MODEL).read(table)


def subscriber_keys(rows: Rows) -> pl.Series:
    """For each row, the number of the first with its identifier; null if that is unusable."""
    ids = rows.ids.with_columns(canonical(rows.ids["value"])).with_row_index(KEY)
    who = [name for name in ("value", "scope") if name in ids]
    return ids.select(pl.when(pl.col("value").is_not_null()).then(pl.col(KEY).min().over(who)))[KEY]


def merged(rows: Rows, dataset: Dataset) -> pl.DataFrame:
    """One row for each usable identifier, in the order in which they first appear."""
    time = TIME if "time" in rows.ids else None
    times = [rows.ids["time"].alias(time)] if time else []
    frame = pl.DataFrame([subscriber_keys(rows), *times, *rows.values])
    return aggregate(frame.drop_nulls(KEY), KEY, dataset, time).sort(KEY).drop(KEY)


def require_horizontal(dataset: Dataset) -> None:
    if dataset.label is None:
        raise InputError('each dataset of a horizontal study needs label = "COLUMN"')
    temporary = dataset.id and dataset.id.type not in STABLE_TYPES
    if dataset.locations or dataset.source or (temporary and dataset.merges_rows):
        raise InputError(
            "a horizontal study does not use the vault, so its datasets cannot have locations or "
            "a source, or merge rows by a temporary identifier"
        )


def horizontal_rows(dataset: Dataset) -> tuple[pl.DataFrame, Reading]:
    """Features and label in file order. Rows are merged by identifier where the dataset asks."""
    require_horizontal(dataset)
    rows = load(dataset)
    return merged(rows, dataset) if dataset.merges_rows else rows.values, rows.reading
