"""Single columns as text: what counts as padding, and what as a missing value."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import polars as pl

from infra.runtime.threads import ThreadPool

PADDING = " \t\r\n\u00a0\u2007\u2009\u202f\u200b\u200e\u200f\u202a\u202c\u202d\ufeff"
FORMULA_ERRORS = frozenset({"#div/0!", "#value!", "#ref!"})
MISSING = frozenset(
    {"", "-", "--", "\u2013", "\u2014", "?", ".", "na", "n/a", "n.a.", "nan", "nat", "<na>"}
    | {"null", "(null)", "nil", "none", "\\n", "#n/a", "#nv", *FORMULA_ERRORS}
)

Repair = Callable[[pl.Series], pl.Series]

Item = TypeVar("Item")
Result = TypeVar("Result")

_SLICE = 2**17
_DECIMAL_COMMA = r",|\.[0-9]{3}\."  # As 1,5 and 1.234.567 imply.


def as_text(values: pl.Series) -> pl.Series:
    """The text that the value has in a CSV file. 1 and 1.0 are both "1"; null stays null."""
    if isinstance(values.dtype, pl.Duration):
        values = values.dt.total_microseconds() / 1e6
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0*$", "")
    return values.cast(pl.String)


def as_one_text(parts: Sequence[pl.Series], *, is_text: bool = False) -> list[pl.Series]:
    """The parts of one column, whose types differ, as text.

    `is_text` is for a column that may be read with decimal commas although it shows none.
    """
    texts = [as_text(part) for part in parts]
    if not (is_text or any(each.str.contains(_DECIMAL_COMMA).any() for each in texts)):
        return texts
    # With decimal commas, a stored 1.234 would be taken for a thousand and more.
    return [
        each.str.replace(r"\.[0-9]{3}$", "${0}0") if part.dtype.is_numeric() else each
        for part, each in zip(parts, texts, strict=True)
    ]


def readable(values: pl.Series) -> pl.Series | None:
    """None for lists, records and bytes that are no text."""
    if values.dtype == pl.Binary:  # Older Parquet writers do not mark text as such.
        with suppress(pl.exceptions.PolarsError):
            return values.cast(pl.String)
    return None if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object) else values


def unreadable(height: int, name: str = "") -> pl.Series:
    """Stands for a column that is not `readable`, which is refused only where it is used."""
    return pl.Series(name, dtype=pl.List(pl.Null)).clear(height)


def cleaned(values: pl.Series, missing: Iterable[str] = MISSING) -> pl.Series:
    """Text without padding, and null for each spelling of a missing value."""
    texts, words = as_text(values), [word.strip().lower() for word in missing]
    longest = max(len(word.encode()) for word in words)

    def clean(some: pl.Series) -> pl.Series:
        some = some.str.strip_chars(PADDING)
        short = some.str.len_bytes() <= longest
        return amended(some, short, lambda few: without(few, few.str.to_lowercase().is_in(words)))

    repeats = len(texts) > _SLICE and texts.head(2000).n_unique() < 200
    return by_distinct(texts, clean) if repeats else by_slices(texts, clean)


def without_words(values: pl.Series, words: Collection[str]) -> pl.Series:
    """Null for the user's own spellings of a missing value. The column keeps its type."""
    return without(values, cleaned(values, words).is_null()) if words else values


def without(values: pl.Series, unwanted: pl.Series) -> pl.Series:
    """The values, with null where `unwanted` holds."""
    return values.set(unwanted.fill_null(False), None) if unwanted.any() else values


def amended(values: pl.Series, where: pl.Series | str, repair: Repair) -> pl.Series:
    """Repairs the rows that a mask or pattern picks, so that the other rows cost one scan."""
    mask = values.str.contains(where) if isinstance(where, str) else where
    if not mask.any():
        return values
    if mask.all(ignore_nulls=False):
        return repair(values).alias(values.name)
    return values.clone().scatter(mask.arg_true(), repair(values.filter(mask)))


def replaced(texts: pl.Series, pattern: str, replacement: str) -> pl.Series:
    return amended(texts, pattern, lambda some: some.str.replace_all(pattern, replacement))


def by_distinct(texts: pl.Series, repair: Repair) -> pl.Series:
    """Repairs each distinct value once, for columns with few values and many rows."""
    distinct = texts.unique()
    repaired = repair(distinct)
    if repaired.equals(distinct):
        return texts
    return texts.replace_strict(distinct, repaired, return_dtype=pl.String)


def by_slices(values: pl.Series, work: Repair) -> pl.Series:
    """For work that treats each value alone: on all cores, and with small intermediate results."""
    starts = range(0, len(values) or 1, _SLICE)
    parts = on_all_cores(lambda start: work(values.slice(start, _SLICE)), starts)
    return pl.concat(parts, rechunk=False)


def first(mask: pl.Series) -> int:
    """The position of the first row for which the mask holds."""
    return int(mask.arg_true()[0])


def on_all_cores(work: Callable[[Item], Result], items: Collection[Item]) -> list[Result]:
    """Polars runs an operation on one column in one thread, but lets go of the GIL meanwhile."""
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPool(pl.thread_pool_size()) as pool:
        return list(pool.map(work, items))
