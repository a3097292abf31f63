"""The finished model's figures, from as few opened counts as they allow.

AUC needs to know how the classes interleave by score. Fine histograms would show single rows, so a
range of scores is cut only while it holds many rows and a notable share of all pairs of them.
"""

from typing import NamedTuple

import numpy as np

from fl_metrics.horizontal.client.evaluation import row_bounds
from fl_metrics.horizontal.queries import HOURS, BaselineQuery, Evaluation, ModelQuery, SecureSum
from fl_metrics.metrics import SCORE_BINS, Floats, Integers, Tally, score_bins
from fl_metrics.model.card import Baselines, HourMean, Metrics
from fl_metrics.secure_sum.encoding import Values
from infra.config.horizontal import Forecast, HorizontalStudy
from infra.roles import Role

FIRST_RANGES = 16
LEAST_ROWS = 12  # In a range that is cut.
LEAST_PAIRS = 2**-10
_NOISY_LOGITS = np.array([-40, -4.5, -3, -2, -1.25, -0.6, 0, 0.6, 1.25, 2, 3, 4.5])


class Figures(NamedTuple):
    training: Metrics
    holdout: Metrics | None
    roster: list[Role]
    baselines: Baselines | None


def evaluate(
    total: SecureSum, model: ModelQuery, settings: HorizontalStudy, among: list[Role]
) -> Figures:
    noisy = bool(settings.privacy)
    first = (
        score_bins(_NOISY_LOGITS) if noisy else np.arange(0, SCORE_BINS, SCORE_BINS // FIRST_RANGES)
    )
    ranges = (
        [[0, *first[1:].tolist()]] * 2 * len(Tally.empty(len(model.columns.classes)).histograms)
    )
    while True:
        query = Evaluation(**dict(model), ranges=ranges, noisy=noisy)
        values, among = total(query, among)
        training, holdout = _tallies(values, query)
        histograms = (*training.histograms, *holdout.histograms)
        ranges = [_refined(*each) for each in zip(query.ranges, histograms, strict=True)]
        if noisy or ranges == query.ranges:
            break
    compared = None
    if settings.forecast and not model.columns.classes:
        compared = _baselines(total, model, settings.forecast, among)
    held = holdout.metrics() if settings.holdout and holdout.rows else None
    return Figures(training.metrics(), held, among, compared)


def _tallies(values: Values, query: Evaluation) -> list[Tally]:
    """With each range's count in its first bin, which gives the same AUC."""
    blank, starts = query.blank, query.starts
    counts = np.zeros((2, len(blank.counts)), np.int64)
    if query.noisy:
        counts.flat[starts] = np.rint(values.reals[: len(starts)]).clip(0)
        sums = values.reals[len(starts) :].reshape(2, -1).clip(0) * row_bounds(query.columns)
        if not blank.classes:
            counts[:, 1] = counts.min(1)
            sums[:, 3] = counts[:, 0] * query.columns.target.scale**2
    else:
        counts.flat[starts], sums = values.integers, np.array(values.wide, float).reshape(2, -1)
    return [Tally(blank.classes, *each) for each in zip(counts, sums, strict=True)]


def _refined(firsts: list[int], histogram: Integers) -> list[int]:
    others, own = histogram[:, firsts].astype(np.float64)
    pairs = others * own / max(others.sum() * own.sum(), 1)
    excess = np.minimum((others + own) / LEAST_ROWS, np.sqrt(pairs / LEAST_PAIRS))
    # Several halvings at once save sums.
    parts = 2 ** np.digitize(excess, [1, 2, 4])
    ends = [*firsts[1:], SCORE_BINS]
    return [
        start
        for first, end, count in zip(firsts, ends, parts.tolist(), strict=True)
        for start in range(first, end, max((end - first) // count, 1))
    ]


def _baselines(
    total: SecureSum, model: ModelQuery, forecast: Forecast, among: list[Role]
) -> Baselines:
    def ask(hours: list[int]) -> tuple[list[Integers], list[Floats]]:
        query = BaselineQuery(**dict(model), hours=hours)
        values = total(query, among).values
        sums = np.split(np.array(values.wide, float), [4, 8, 8 + len(hours)])
        return np.split(values.integers, [2, 4, 4 + HOURS]), sums

    hours = np.flatnonzero(ask([])[0][2] == 0).tolist()
    (value_counts, day_counts, _, rows), (value_sums, day_sums, truths, forecasts) = ask(hours)
    return Baselines(
        horizon=forecast.horizon,
        time_zone=model.reading.time_zone(forecast.time),
        last_value=Tally(0, value_counts, value_sums).metrics(),
        last_day=Tally(0, day_counts, day_sums).metrics(),
        by_hour=[
            HourMean(hour=hour, truth=truth, forecast=mean)
            for hour, truth, mean in zip(hours, truths / rows, forecasts / rows, strict=True)
        ],
    )
