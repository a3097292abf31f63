"""The features that a time gives besides itself. A time is a number of days since 1970, in UTC.

People keep their hours by the local clock, so the features are those of the dataset's time zone.
"""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

Days = NDArray[np.float64]
TimePart = Literal["hour", "weekday"]


class Cycle(NamedTuple):
    """A part is `floor(days * per_day + offset) % length`."""

    per_day: float
    offset: float
    length: int


_ROUNDING = 1e-9  # A full hour, as a fraction of days, may fall just short of its true value.
CYCLES: dict[TimePart, Cycle] = {
    "hour": Cycle(24, _ROUNDING, 24),
    "weekday": Cycle(1, 3 + _ROUNDING, 7),  # 1970 began on a Thursday.
}
_MINUTES_A_DAY = 1440
_DAYS_TO_2100 = 47_482  # Polars knows no later change of a clock.


def calendar_part(days: Days, part: TimePart, zone: str) -> Days:
    """The hour from 0 to 23, or the weekday from 0 for Monday. NaN where the time is missing."""
    cycle = CYCLES[part]
    return np.floor((days + utc_offset(days, zone)) * cycle.per_day + cycle.offset) % cycle.length


def utc_offset(days: Days, zone: str) -> Days:
    starts, offsets = clock_changes(zone)
    return offsets[starts.searchsorted(days, "right") - 1]


@cache
def clock_changes(zone: str) -> tuple[Days, Days]:
    """From when each offset holds, and the offsets. A model file carries this table."""

    def offsets(minutes: NDArray[np.int64]) -> Days:
        moments = pl.Series(60_000 * minutes).cast(pl.Datetime("ms", "UTC"))
        local = moments.dt.convert_time_zone(zone).dt.replace_time_zone(None)
        ahead: Days = local.dt.epoch("s").to_numpy() / 60 - minutes
        return ahead / _MINUTES_A_DAY

    midnights = _MINUTES_A_DAY * np.arange(_DAYS_TO_2100)
    changing = midnights[np.flatnonzero(np.diff(offsets(midnights)))]
    minutes = np.r_[0, (changing[:, None] + np.arange(1, _MINUTES_A_DAY + 1)).ravel()]
    found = offsets(minutes)
    changes = np.flatnonzero(np.diff(found)) + 1
    starts = minutes[changes] / _MINUTES_A_DAY - _ROUNDING / 24
    return np.r_[-np.inf, starts], found[np.r_[0, changes]]
