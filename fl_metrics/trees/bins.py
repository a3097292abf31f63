"""Features as bin numbers, and the splits that may be made of them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel, Field, model_validator

from fl_metrics.metrics import Floats
from fl_metrics.model.calendar import CYCLES, TimePart, calendar_part
from infra.config.table import fold
from infra.config.vertical import TreeSettings
from infra.crypto import coin
from infra.crypto.mpc.engine import Flags
from infra.data.parsing.categories import category_codes, with_zeros
from infra.data.parsing.cells import as_text, by_distinct
from infra.errors import InputError

Codes = NDArray[np.uint8]
MAX_BINS = 256

_log = logging.getLogger(__name__)


class Binning(BaseModel):
    """Holds feature values. The last bin is for missing numbers, or rare and unknown categories."""

    name: str
    part: TimePart | None = None  # Of the time in that column.
    time_zone: str = "UTC"  # Of that part.
    edges: list[float] = Field(default_factory=list, repr=False)  # Each the top of a bin.
    categories: list[str] | None = Field(None, repr=False)  # "" stands for a missing one.
    fallback: int = Field(ge=0, lt=MAX_BINS)

    @model_validator(mode="after")
    def _codes_are_in_range(self) -> Self:
        """Compiled loops index by them without a check, and a coordinator sends binnings."""
        if len(self.edges) >= MAX_BINS or len(self.categories or ()) > self.fallback:
            raise ValueError("too many edges or categories")
        return self

    def bins_of_numbers(self, column: pl.Series) -> Codes:
        values = _numbers(column, self.part, self.time_zone)
        bins = np.searchsorted(self.edges, values)
        return np.where(np.isnan(values), self.fallback, bins).astype(np.uint8)

    def bins_of_categories(self, known: Sequence[str]) -> Codes:
        """The bin of each, and last that of an unknown category."""
        own = {category: place for place, category in enumerate(self.categories or ())}
        return np.array(
            [*(own.get(each, self.fallback) for each in known), self.fallback], np.uint8
        )

    def candidates(self, count: int) -> Flags:
        """The bins that go left, indexed [split, bin].

        Splits are repeated or left out evenly to make up the count, so that nothing about the
        feature shows in their number.
        """
        splits = self._thresholds(count) if self.categories is None else self._subsets(count)
        if not len(splits):
            return np.zeros((count, MAX_BINS), np.bool_)
        return splits[(2 * np.arange(count) + 1) * len(splits) // (2 * count)]

    def _thresholds(self, count: int) -> Flags:
        bins = np.arange(MAX_BINS)
        splits = bins <= np.arange(len(self.edges))[:, None]
        if self.fallback <= len(self.edges):
            return splits
        # Missing values go left at every other split, and are also split off alone.
        splits = splits.repeat(2 if 2 * len(splits) < count else 1, axis=0)
        splits[1::2, self.fallback] = True
        return np.vstack([splits, bins == self.fallback])

    def _subsets(self, count: int) -> Flags:
        levels = len(self.categories or ())
        if 2**levels <= count + 1:
            chosen = np.arange(1, 2**levels)[:, None] >> np.arange(levels) & 1 == 1
        else:
            sets = max(count - levels - 1, 0)
            mixed = coin.integers("categories", 2, sets * levels).reshape(sets, levels) == 1
            chosen = np.vstack([np.eye(levels, dtype=np.bool_), np.ones(levels, np.bool_), mixed])
        return np.pad(chosen, ((0, 0), (0, MAX_BINS - levels)))


@dataclass(frozen=True, slots=True)
class Columns:
    binnings: list[Binning]
    codes: Codes = field(repr=False)  # A line for each binning.

    @classmethod
    def fit(
        cls, frame: pl.DataFrame, rows: int, settings: TreeSettings, zones: Mapping[str, str]
    ) -> Self:
        """Each time, which `zones` names, also gives the hour of day and the day of week."""
        binnings = []
        for column in frame:
            if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                binnings.append(_quantiles(column, settings.bins))
                if zone := zones.get(column.name):
                    binnings += [_quantiles(column, settings.bins, part, zone) for part in CYCLES]
            else:
                binnings.append(_commonest(column, settings.bins, settings.min_bin))
        return cls(binnings, apply(binnings, frame, rows))


def apply(binnings: Sequence[Binning], frame: pl.DataFrame, rows: int) -> Codes:
    """A line for each binning."""
    codes = np.empty((len(binnings), rows), np.uint8)
    spellings = {fold(name): name for name in frame.columns}
    for name, group in groupby(enumerate(binnings), lambda each: each[1].name):
        if (spelt := name if name in frame else spellings.get(fold(name))) is None:
            raise _unfit(name, "its data lacks a column that the model was trained on")
        lines, of_column = zip(*group, strict=True)
        codes[list(lines)] = _bins_of_column(of_column, frame[spelt])
    return codes


def _bins_of_column(binnings: Sequence[Binning], column: pl.Series) -> list[Codes]:
    if binnings[0].categories is None:
        return [binning.bins_of_numbers(column) for binning in binnings]
    # Many categories fill several binnings. Looked up in each alone, 01 could pass for 001.
    known = [category for binning in binnings for category in binning.categories or ()]
    places = category_codes(column, known)
    if column.dtype.is_numeric():
        # A file with "2.10" and without the column's words was read as numbers.
        numbers = as_text(pl.Series(known).cast(pl.Float64, strict=False))
        places = places.fill_null(category_codes(column, numbers.fill_null("?").to_list()))
    found = places.fill_null(len(known)).to_numpy()
    return [binning.bins_of_categories(known)[found] for binning in binnings]


def _quantiles(
    column: pl.Series, bins: int, part: TimePart | None = None, zone: str = "UTC"
) -> Binning:
    values = _numbers(column, part, zone)
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    tops = np.arange(len(distinct) - 1)
    if len(distinct) >= bins:
        # A value that fills many bins on its own takes only one of them.
        weights = counts.clip(max=2 * counts.sum() // bins).cumsum()
        tops = np.searchsorted(weights, edge_shares(bins) * weights[-1])
        tops = np.unique(tops.clip(max=len(distinct) - 2))
    edges = distinct[tops] / 2 + distinct[tops + 1] / 2
    fallback = bins - 1
    if len(distinct) and not np.isnan(values).any():
        # With no missing value to learn from, a later one is taken for the median.
        median = distinct[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        fallback = int(np.searchsorted(edges, median))
    return Binning(
        name=column.name, part=part, time_zone=zone, edges=edges.tolist(), fallback=fallback
    )


def edge_shares(bins: int) -> Floats:
    """The share of rows below each edge. Bins narrow in the tails, for skewed labels."""
    shares: Floats = (1 - np.cos(np.pi * np.arange(1, bins - 1) / (bins - 1))) / 2
    return shares


def _commonest(column: pl.Series, bins: int, least: int) -> Binning:
    texts = by_distinct(as_text(column), with_zeros).fill_null("")
    counts = texts.alias("value").value_counts().filter(pl.col("count") >= least)
    kept = counts.sort("count", "value", descending=[True, False])["value"].head(bins - 1)
    return Binning(name=column.name, categories=kept.to_list(), fallback=bins - 1)


def _numbers(column: pl.Series, part: TimePart | None, zone: str) -> Floats:
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count() > column.null_count():
        raise _unfit(column.name, "its data has text in a column that held numbers in training")
    return calendar_part(numbers.to_numpy(), part, zone) if part else numbers.to_numpy()


def _unfit(feature: str, fault: str) -> InputError:
    # The error travels to the coordinator, and a feature's name stays with its owner.
    _log.warning("%s: %r", fault, feature)
    return InputError(f"{fault}; its own log names the column")
