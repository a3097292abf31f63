"""The one rule for when two texts name the same category or class."""

from collections.abc import Sequence

import polars as pl

from infra.data.parsing.cells import as_text

ANSWERS = {"no": "0", "false": "0", "yes": "1", "true": "1"}


def canonical(texts: pl.Series) -> pl.Series:
    """The same whatever the case, spacing, Unicode form, needless zeros or word for yes and no."""
    return with_zeros(texts).str.replace(r"^0*([0-9]+)(?:\.0+)?$", "$1")


def with_zeros(texts: pl.Series) -> pl.Series:
    plain = texts.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    return plain.str.strip_chars().replace(ANSWERS)


def one_spelling_each(texts: list[str], zeros_count: bool = False) -> list[str]:
    spelt = pl.Series(texts, dtype=pl.String).sort()
    meanings = with_zeros(spelt) if zeros_count else canonical(spelt)
    return spelt.filter(meanings.is_first_distinct()).to_list()


def in_one_spelling(texts: pl.Series, settled: pl.Series | None = None) -> pl.Series:
    """Each category as it is spelt among `settled`, or else in its commonest spelling."""
    counts = texts.alias("given").value_counts()
    text = pl.col("given").str.normalize("NFC").str.replace_all(r"\s+", " ")
    usual = text.sort_by("count", "given", descending=[True, False]).first()
    chosen = counts.select(usual.over(pl.lit(canonical(counts["given"])))).to_series()
    if settled is not None:
        chosen = settled.gather(_positions(canonical(chosen), canonical(settled))).fill_null(chosen)
    return texts if chosen.equals(counts["given"]) else texts.replace(counts["given"], chosen)


def category_codes(values: pl.Series, known: Sequence[str]) -> pl.Series:
    """Each value's position in `known`, or null. A missing value is the category ""."""
    texts, names = as_text(values).fill_null(""), pl.Series(known, dtype=pl.String)
    distinct = texts.unique()
    # A model may list both 007 and 7, and each must keep its own position.
    codes = _positions(distinct.str.to_lowercase(), names.str.to_lowercase())
    for meanings in (with_zeros, canonical):
        codes = codes.fill_null(_positions(meanings(distinct), meanings(names)))
    return texts.replace_strict(distinct, codes, return_dtype=pl.UInt32).cast(pl.UInt32)


def _positions(texts: pl.Series, known: pl.Series) -> pl.Series:
    first = known.is_first_distinct().arg_true()
    return texts.replace_strict(known.gather(first), first, default=None, return_dtype=pl.UInt32)
