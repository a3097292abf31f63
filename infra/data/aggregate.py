"""Many rows for a subscriber become one. The key is whatever the identifiers were mapped to."""

from collections import Counter

import polars as pl

from infra.config.dataset import Dataset, Function, fold
from infra.errors import InputError

_ARITHMETIC = ("mean", "median", "sum", "std")


def aggregate(
    frame: pl.DataFrame, key: str, dataset: Dataset, time: str | None = None
) -> pl.DataFrame:
    """One row for each key, in no fixed order. `time` says which rows are first and last."""
    names = [name for name in frame.columns if name not in (key, time)]
    if not dataset.aggregate:
        repeats = frame.height - frame[key].n_unique()
        if not repeats:
            return frame.select(key, *names)
        if not dataset.duplicates:
            raise InputError(
                f"{repeats:,} rows repeat the subscriber of an earlier row; say how they become "
                'one, with aggregate = { COLUMN = ["mean"] } or duplicates = "first" or "last"'
            )
    by_order = {"first", "last"} & {f for each in dataset.aggregate.values() for f in each}
    if time and (dataset.duplicates or by_order):
        frame = frame.sort(time, maintain_order=True)
    columns = [each for name in names for each in _results(frame[name], dataset)]
    made = Counter(each.meta.output_name() for each in columns)
    if twice := [name for name, count in made.items() if count > 1]:
        raise InputError(f"aggregate makes the column {twice[0]!r}, which exists; exclude that one")
    rest = [] if dataset.duplicates else [name for name in names if not dataset.functions(name)]
    conflicts = [(pl.col(name).drop_nulls().n_unique() > 1).alias(f"\0{name}") for name in rest]
    merged = frame.group_by(key).agg(*columns, *conflicts)
    for name in rest:
        if count := merged.drop_in_place(f"\0{name}").sum():
            raise InputError(
                f"the rows of {count:,} subscribers differ in the column {name!r}; add it to "
                'aggregate, or set duplicates = "first" or "last"'
            )
    return merged


def _results(values: pl.Series, dataset: Dataset) -> list[pl.Expr]:
    """What a column becomes: `rsrp_mean` and `rsrp_min`, say. The label keeps its name."""
    name, functions = values.name, dataset.functions(values.name)
    if not functions:
        if dataset.duplicates:
            return [pl.col(name).first() if dataset.duplicates == "first" else pl.col(name).last()]
        return [pl.col(name).drop_nulls().first()]
    is_number = values.dtype.is_numeric() or values.dtype == pl.Boolean
    if not is_number and (wrong := [each for each in functions if each in _ARITHMETIC]):
        raise InputError(
            f"aggregate: the column {name!r} is not a number, so it has no {wrong[0]}; "
            "use mode, first, last, count or n_unique"
        )
    is_label = fold(name) == fold(dataset.label or "")
    return [_apply(name, each).alias(name if is_label else f"{name}_{each}") for each in functions]


def _apply(name: str, function: Function) -> pl.Expr:
    """Missing values are passed over, and a subscriber who has no others gets none."""
    column = pl.col(name)
    match function:
        case "mode":
            return column.drop_nulls().mode().min()  # The least of a tie, so that runs agree.
        case "sum":
            return pl.when(column.count() > 0).then(column.cast(pl.Float64).sum())
        case "count":
            return column.count().cast(pl.Int64)
        case "n_unique":
            return column.drop_nulls().n_unique().cast(pl.Int64)
        case "first":
            return column.drop_nulls().first()
        case "last":
            return column.drop_nulls().last()
    result: pl.Expr = getattr(column, function)()
    return result
