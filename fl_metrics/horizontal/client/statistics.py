"""A participant's part in agreeing the columns, their scales and their categories."""

import hashlib
from enum import StrEnum
from fractions import Fraction

import numpy as np
import polars as pl

from fl_metrics.horizontal.client.partition import Partition
from fl_metrics.horizontal.privacy import Accountant
from fl_metrics.horizontal.queries import (
    BUCKETS,
    HistogramQuery,
    OverlapQuery,
    SchemaQuery,
    StatisticsQuery,
)
from fl_metrics.metrics import Floats
from fl_metrics.model.columns import as_numbers, as_texts, column
from fl_metrics.secure_sum.encoding import Values
from fl_metrics.secure_sum.union import MAX_ITEM_BYTES, sketch
from infra.config.table import fold
from infra.data.parsing.categories import canonical
from infra.data.parsing.labels import MAX_CLASSES
from infra.errors import InputError

MAX_COLUMNS = 1000
MAX_CATEGORIES = 1000
MAX_CODES = 10
MAX_TEXT_BYTES = MAX_ITEM_BYTES - 2
_ADVICE = (
    ", which another participant has; give all the same columns with `features` or `exclude`, "
    "or add it here, even empty"
)


class Content(StrEnum):
    """What a column holds at some participant. Followed by its name, an item of the schema."""

    NOTHING = "0"
    CODES = "c"  # Few distinct whole numbers.
    NUMBERS = "n"
    TEXT = "t"
    LABEL = "l"
    VARIETY = "v"  # More than one value.
    DATES = "d"
    TIMES_OF_DAY = "h"


def schema(partition: Partition, query: SchemaQuery) -> Values:
    rows, label = partition.labelled, partition.source.label
    if rows.width > MAX_COLUMNS:
        raise InputError(f"the data has over {MAX_COLUMNS:,} columns; choose some with `features`")
    for name in rows.columns:
        if not 0 < len(name.encode()) <= MAX_TEXT_BYTES:
            raise InputError(f"the column name {name[:30]!r} needs 1 to {MAX_TEXT_BYTES} bytes")
    items = [Content.LABEL + label, *(_content(values) + values.name for values in rows)]
    items += [Content.VARIETY + values.name for values in rows if values.n_unique() > 1]
    reading = partition.source.reading
    times = [name for name in rows.columns if reading.is_time(name) and name != label]
    items += [Content.DATES + name for name in times]
    items += [Content.TIMES_OF_DAY + name for name in times if _has_hours(rows[name])]
    return Values(sketch((item.encode() for item in items), query.salt))


def compare(rows: pl.DataFrame, query: OverlapQuery, outsider: bool) -> Values:
    counts = np.zeros((len(query.columns), BUCKETS, 2), np.int64)
    for place, name in enumerate(query.columns):
        values = column(rows, name, _ADVICE)
        if _content(values) is not Content.NOTHING:
            # Of a column that varies here, the value would be one row's own.
            constant = name in query.constant and values.n_unique() == 1
            value = canonical(as_texts(values.head(1))).item() if constant else ""
            digest = hashlib.sha256(query.salt + value.encode()).digest()
            counts[place, int.from_bytes(digest) % BUCKETS] = 1, outsider
    return Values(counts.ravel())


def describe(
    partition: Partition, query: StatisticsQuery, least: int, accountant: Accountant | None
) -> Values:
    """Categories with fewer than `least` training rows stay unsaid. Classes are all needed."""
    training, rows, items = partition.training, partition.labelled, []
    for name in (*query.numbers, *query.texts):
        column(rows, name, _ADVICE)
    for place, name in enumerate(query.texts):
        if fold(name) == fold(partition.source.label):
            found = _classes(column(rows, name))
        else:
            found, counts = _categories(column(training, name), least)
            if accountant:
                found = found[
                    accountant.common_enough(counts.to_numpy() - least + 1, len(query.texts))
                ]
        items += [place.to_bytes(2) + text.encode() for text in found]
    shown = training.clear() if accountant else training
    moments = [moment for name in query.numbers for moment in _moments(column(shown, name))]
    return Values(sketch(items, query.salt), wide=[training.height, *moments])


def histograms(training: pl.DataFrame, query: HistogramQuery) -> Floats:
    counts, levels = [np.zeros(0)], query.levels
    for name in query.numbers:
        values = as_numbers(column(training, name))
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, values[~np.isnan(values)])
        counts.append(np.bincount(nearest, minlength=len(levels)).astype(np.float64))
    return np.concatenate(counts)


def _has_hours(days: pl.Series) -> bool:
    return (days.drop_nulls() % 1).round(6).n_unique() > 2  # Local midnights are at two hours.


def _content(values: pl.Series) -> Content:
    if not values.dtype.is_numeric():
        return Content.TEXT if (as_texts(values) != "").any() else Content.NOTHING
    numbers = as_numbers(values)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if not len(distinct):
        return Content.NOTHING
    return (
        Content.CODES
        if len(distinct) <= MAX_CODES and not (distinct % 1).any()
        else Content.NUMBERS
    )


def _classes(labels: pl.Series) -> pl.Series:
    classes = as_texts(labels).unique()
    if len(classes) > MAX_CLASSES or (classes.str.len_bytes() > MAX_TEXT_BYTES).any():
        raise InputError(
            f"the label {labels.name!r} may have {MAX_CLASSES} classes of up to {MAX_TEXT_BYTES} "
            'bytes; for a quantity, make all its values numbers and set task = "regression"'
        )
    return classes


def _categories(values: pl.Series, least: int) -> tuple[pl.Series, pl.Series]:
    counted = as_texts(values).rename("text").value_counts()
    common = counted.filter(
        pl.col("count") >= least, pl.col("text").str.len_bytes() <= MAX_TEXT_BYTES
    )
    if common.height > MAX_CATEGORIES:
        raise InputError(
            f"the column {values.name!r} has over {MAX_CATEGORIES:,} categories; exclude it, or "
            "raise min_category_rows"
        )
    return common["text"], common["count"].cast(pl.Int64)


def _moments(values: pl.Series) -> list[Fraction]:
    # As fractions, so that the variance survives a mean that is many digits larger.
    numbers = as_numbers(values)
    numbers = numbers[~np.isnan(numbers)]
    if not (count := len(numbers)):
        return [Fraction(0)] * 3
    offsets = numbers - numbers[0]
    mean = Fraction(numbers[0]) + Fraction(offsets.mean())
    return [Fraction(count), count * mean, count * (Fraction(offsets.var()) + mean**2)]
