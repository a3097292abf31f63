import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from fl_metrics.trees.bins import Binning, Columns, apply
from fl_metrics.trees.tree import Split, goes_right
from infra.config.vertical import TreeSettings
from infra.errors import InputError


def fit(bins, zones=None, **columns):
    frame = pl.DataFrame(columns)
    return Columns.fit(frame, len(frame), TreeSettings(bins=bins), zones or {})


def binned(binning, values):
    return apply([binning], values.to_frame(binning.name), len(values))[0].tolist()


def test_values_unseen_in_training_find_a_bin():
    number, text = fit(6, n=np.arange(100.0), t=["01"] * 60 + ["b"] * 38 + ["rare"] * 2).binnings
    later = pl.Series([-np.inf, 1e300, None, float("nan"), 50])
    assert binned(number, later) == [0, 4, 2, 2, 2]
    assert binned(text, pl.Series(["B", "rare", "new", None])) == [1, 5, 5, 5]
    assert binned(text, pl.Series([1.0])) == [0]
    with pytest.raises(InputError, match="text in a column that held numbers"):
        binned(number, pl.Series(["secret"]))


def test_categories_keep_their_bins_when_a_later_file_reads_them_as_numbers():
    (text,) = fit(8, t=["2.10"] * 9 + ["+3"] * 8 + ["x"] * 7 + [None] * 6 + ["5.0"] * 5).binnings
    assert binned(text, pl.Series([2.1, 3, None, 4])) == [0, 1, 3, 7]


def test_categories_that_the_reading_kept_apart_by_their_zeros_stay_apart():
    (codes,) = fit(8, mnc=["01"] * 9 + ["001"] * 8).codes
    assert codes.tolist() == [0] * 9 + [1] * 8


def test_a_time_also_gives_its_local_hour_and_weekday():
    hours = np.arange(24 * 14)
    monday = 20_458  # 5 January 2026
    _, hour, weekday = fit(32, {"t": "Asia/Tokyo"}, t=monday + (hours - 9) / 24).codes
    assert (hour == hours % 24).all()
    assert (weekday == hours // 24 % 7).all()


@pytest.mark.parametrize("count", [2, 7, 32, 256])
@pytest.mark.parametrize(
    "binning",
    [
        Binning(name="constant", fallback=0),
        Binning(name="few", edges=[1, 2], fallback=1),
        Binning(name="gaps", edges=list(range(254)), fallback=255),
        Binning(name="no text", categories=[], fallback=31),
        Binning(name="texts", categories=list(map(str, range(255))), fallback=255),
    ],
)
def test_every_feature_has_the_same_number_of_candidates_and_each_can_be_stored(binning, count):
    candidates = binning.candidates(count)
    assert candidates.shape == (count, 256)
    splits = [Split.of(0, left) for left in candidates]
    assert (goes_right(splits, np.arange(256, dtype=np.uint8)[None]) == ~candidates).all()


@pytest.mark.parametrize(
    "fields",
    [
        {"fallback": -1},
        {"fallback": 256},
        {"fallback": 1, "categories": ["a", "b", "c"]},
        {"fallback": 1, "edges": list(range(256))},
    ],
)
def test_a_binning_whose_codes_would_pass_its_histogram_is_refused(fields):
    with pytest.raises(ValidationError):
        Binning(name="x", **fields)
