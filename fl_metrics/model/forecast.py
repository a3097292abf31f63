"""A series' past as features. Every value is looked up by time, at least one horizon back."""

import math
from collections.abc import Iterable

import polars as pl

from fl_metrics.model.calendar import utc_offset
from fl_metrics.model.columns import as_numbers, as_texts, column
from infra.config.horizontal import SECONDS, Forecast
from infra.data.parsing.categories import canonical
from infra.data.reading import Reading
from infra.errors import InputError

_MARK = " @-"
_MILLISECONDS_A_DAY = 1000 * SECONDS["d"]
_TIME, _SERIES, _ROW = "\0time", "\0series", "\0row"  # No header can hold these names.


def lag_name(name: str, seconds: int) -> str:
    """Such as `load @-1h`."""
    unit = max(
        (unit for unit, size in SECONDS.items() if seconds % size == 0), key=SECONDS.__getitem__
    )
    return f"{name}{_MARK}{seconds // SECONDS[unit]}{unit}"


def seasonal_lag(forecast: Forecast, unit: str) -> int:
    """The fewest whole days or weeks that are not within the horizon, in seconds."""
    return math.ceil(forecast.seconds / SECONDS[unit]) * SECONDS[unit]


def source_columns(features: Iterable[str]) -> list[str]:
    """The columns whose past these features are."""
    return list(dict.fromkeys(name.rpartition(_MARK)[0] for name in features))


def lagged(
    rows: pl.DataFrame, label: str, forecast: Forecast, reading: Reading, *, ahead: bool
) -> pl.DataFrame:
    """For each row, in order, the time to forecast and what is known one horizon before it.

    With `ahead`, that time is one horizon after the row's. Otherwise it is the row's own, and the
    label comes along, except where the series has no past yet.
    """
    time, labels, horizon = column(rows, forecast.time), column(rows, label), forecast.seconds
    keys, zone = _keys(rows, forecast), reading.time_zone(forecast.time)
    due = _later(keys[_TIME], horizon * ahead, zone)
    known = keys[_TIME] if ahead else _later(due, -horizon, zone)

    def looked_up(past: pl.DataFrame, lag: int) -> pl.DataFrame:
        moments = known if lag == horizon else _later(due, -lag, zone).clip(upper_bound=known)
        found = (
            keys.with_columns(moments)
            .with_row_index(_ROW)
            .sort(_TIME)
            .join_asof(
                past.sort(_TIME),
                on=_TIME,
                by=_SERIES,
                tolerance=None if lag == horizon else 1000 * horizon,
                check_sortedness=False,
            )
        )
        return found.sort(_ROW).drop(_ROW, _TIME, _SERIES).rename(lambda name: lag_name(name, lag))

    days = due.cast(pl.Float64).to_numpy() / _MILLISECONDS_A_DAY
    features, history = [pl.Series(time.name, days)], keys.hstack([labels]).drop_nulls()
    lags = {horizon, 2 * horizon, 3 * horizon, *(seasonal_lag(forecast, unit) for unit in "dw")}
    for lag in sorted(lags):
        values = looked_up(history, lag).to_series()
        # In a gap, and early in a series, the next shorter lag stands in.
        features.append(values if lag == horizon else values.fill_null(features[-1]))
    series = [column(rows, forecast.by).name] if forecast.by else []
    if others := rows.drop(time.name, labels.name, *series).get_columns():
        features += looked_up(keys.hstack(others), horizon).get_columns()
    if not ahead:
        features.append(pl.select(pl.when(features[1].is_not_null()).then(labels)).to_series())
    return pl.DataFrame(features)


def _later(milliseconds: pl.Series, seconds: int, zone: str) -> pl.Series:
    """Whole days count by the local clock, so that they lead to the same hour."""
    moved = milliseconds + 1000 * seconds
    if seconds % SECONDS["d"]:
        return moved
    before, after = (
        utc_offset(t.to_numpy() / _MILLISECONDS_A_DAY, zone) for t in (milliseconds, moved)
    )
    return moved - pl.Series((after - before) * _MILLISECONDS_A_DAY).round().cast(pl.Int64)


def _keys(rows: pl.DataFrame, forecast: Forecast) -> pl.DataFrame:
    days = pl.Series(as_numbers(column(rows, forecast.time)), nan_to_null=True)
    if days.has_nulls():
        raise InputError(
            f"a forecast needs every row's time, and {forecast.time!r} has empty cells"
        )
    keys = pl.DataFrame({_TIME: (days * _MILLISECONDS_A_DAY).round().cast(pl.Int64)})
    series = canonical(as_texts(column(rows, forecast.by))) if forecast.by else pl.lit("")
    keys = keys.with_columns(series.alias(_SERIES))
    if keys.is_duplicated().any():
        raise InputError(
            f"two rows of one series have the same {forecast.time!r}; remove one, or name the "
            "column that tells the series apart as `by` in `forecast`"
        )
    return keys
