"""What the label holder publishes about a model: its figures, less the trace of any one row.

Exact counts of two runs that differ by one subscriber would give that subscriber's label away. So
each figure moves by about what three rows could change, and the confusion matrix stays at home.
"""

import math
import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fl_metrics.model.card import Metrics, Step

NOISE_ROWS = 3  # The standard deviation.
_PRECISION_ROWS = 20  # Over fewer predictions of a class, the noise would drown its precision.
_SYSTEM = random.SystemRandom()


def publish(history: Sequence[Step], source: random.Random = _SYSTEM) -> list[Step]:
    """All steps share one draw beside their own, so that a long history does not average it out."""
    training, holdout, last = _Noise(source), _Noise(source), history[-1]
    return [
        Step(
            number=step.number,
            training=training.apply(step.training, is_final=step is last),
            holdout=step.holdout and holdout.apply(step.holdout, is_final=step is last),
        )
        for step in history
    ]


def blur(metrics: Metrics, beside: Step, source: random.Random = _SYSTEM) -> Metrics:
    """For another model on the rows of that published step, whose number is given only once."""
    rows = (beside.holdout or beside.training).rows
    return _Noise(source).apply(metrics, is_final=True).model_copy(update={"rows": rows})


def round_shares(shares: Sequence[float]) -> list[float]:
    percents = np.round(100 * np.array(shares))
    rounded: list[float] = (percents / (percents.sum() or 1)).tolist()
    return rounded


class _Noise:
    """For one set of rows."""

    def __init__(self, source: random.Random) -> None:
        self._source = source
        self._shared: dict[str, float] = defaultdict(self._draw)

    def apply(self, exact: Metrics, *, is_final: bool) -> Metrics:
        def moved(figure: str, weight: float) -> float:
            """`weight` is about what one row adds to the figure."""
            return (self._shared[figure] + (0 if is_final else self._draw())) * weight

        def share(figure: str, weight: float) -> float | None:
            value = getattr(exact, figure)
            return None if value is None else min(max(value + moved(figure, weight), 0), 1)

        def scaled(figure: str, value: float | None, weight: float) -> float | None:
            return None if value is None else value * math.exp(moved(figure, weight))

        confusion = np.array(exact.confusion or [[exact.rows]])
        row, rare_row = 1 / exact.rows, _weight(confusion.sum(1))
        predicted_row = _weight(confusion.sum(0))
        has_precision = 1 / predicted_row + self._shared["predictions"] >= _PRECISION_ROWS
        is_regression = exact.rmse is not None
        loss = scaled("loss", exact.loss, 3 * row)
        unexplained = scaled("r2", None if exact.r2 is None else 1 - exact.r2, 3 * row)
        return Metrics(
            rows=max(10, int(round(exact.rows + self._shared["rows"], -1))),
            accuracy=share("accuracy", row),
            loss=loss,
            auc=share("auc", rare_row / 2),
            precision=share("precision", predicted_row) if has_precision else None,
            recall=share("recall", rare_row),
            f1=share("f1", rare_row),
            mae=scaled("mae", exact.mae, row),
            rmse=math.sqrt(loss) if is_regression and loss is not None else None,
            r2=None if unexplained is None else 1 - unexplained,
        )

    def _draw(self) -> float:
        return self._source.gauss(0, NOISE_ROWS)


def _weight(class_rows: NDArray[np.int64]) -> float:
    """Of a row of the rarest class, in a figure of one class or in the mean over several."""
    present = class_rows[class_rows > 0]
    return 1 / int(present.min() * (len(present) if len(class_rows) > 2 else 1))
