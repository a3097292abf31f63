"""A participant's part in the finished model's figures."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fl_metrics.horizontal.queries import HOURS, BaselineQuery, Evaluation
from fl_metrics.metrics import Floats, Tally, tally_classes, tally_values
from fl_metrics.model.calendar import calendar_part
from fl_metrics.model.columns import as_numbers, column
from fl_metrics.model.forecast import lag_name, seasonal_lag
from fl_metrics.model.schema import Schema
from fl_metrics.secure_sum.encoding import Values
from infra.config.horizontal import Forecast

_MOST_LOSS = 5.0


def row_bounds(schema: Schema) -> Floats:
    """Under privacy, the most that one row adds to each sum of a tally; 0 if it is not opened."""
    if schema.classes:
        return np.array([_MOST_LOSS])
    error = 2 * max(schema.target.scale, schema.tolerance or 0)
    return np.array([error, error**2, 0, 0])


def tally(predictions: Floats, labels: NDArray[Any], schema: Schema, *, bounded: bool) -> Tally:
    bound = row_bounds(schema)[0] if bounded else np.inf
    if schema.classes:
        return tally_classes(labels, np.maximum(predictions, np.exp(-bound)))
    errors = predictions[:, 0] - labels
    if bounded:  # Without the labels, whose size could make the rounding of a sum tell.
        return tally_values(0 * labels, errors.clip(-bound, bound), schema.tolerance or 0)
    return tally_values(labels, predictions[:, 0], schema.tolerance or 0, schema.target.mean)


def coarsened(tallies: list[Tally], query: Evaluation) -> Values:
    counts = np.add.reduceat(np.concatenate([each.counts for each in tallies]), query.starts)
    if not query.noisy:
        return Values(counts, wide=[value for each in tallies for value in each.sums])
    bounds = row_bounds(query.columns)
    shares = [each.sums / np.where(bounds, bounds, np.inf) for each in tallies]
    return Values(reals=np.concatenate([counts, *shares]))


def baselines(
    rows: pl.DataFrame, forecasts: Floats, query: BaselineQuery, forecast: Forecast, least: int
) -> Values:
    schema = query.columns
    labels = as_numbers(column(rows, schema.label))
    last_value, last_day = (
        tally(
            as_numbers(column(rows, lag_name(schema.label, lag)))[:, None],
            labels,
            schema,
            bounded=False,
        )
        for lag in (forecast.seconds, seasonal_lag(forecast, "d"))
    )
    days, zone = as_numbers(column(rows, forecast.time)), schema.reading.time_zone(forecast.time)
    hours = calendar_part(days, "hour", zone).astype(np.int64)
    counts = np.bincount(hours, minlength=HOURS)
    few = (counts < least) & bool(rows.height)
    sums = [np.bincount(hours, values, HOURS)[query.hours] for values in (labels, forecasts[:, 0])]
    return Values(
        np.r_[last_value.counts, last_day.counts, few, counts[query.hours]],
        wide=np.concatenate([last_value.sums, last_day.sums, *sums]).tolist(),
    )
