"""A participant's answer to a round of a model that is trained by its gradient."""

import hashlib
import math
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from fl_metrics.horizontal.client import disclosure
from fl_metrics.horizontal.client.examples import (
    Examples,
    Selection,
    correct_and_loss,
    predictions_of,
    slopes_of,
)
from fl_metrics.horizontal.client.partition import Partition
from fl_metrics.horizontal.fit import Fit
from fl_metrics.horizontal.models import PrivateModel, build_model
from fl_metrics.horizontal.queries import RoundQuery
from fl_metrics.metrics import Floats
from fl_metrics.model.schema import Schema
from infra.config.horizontal import HorizontalStudy
from infra.crypto.draws import SecretDraws

MOMENTUM = 0.9
MAX_STEP_GRADIENT = 5.0  # One outlier in a batch must not throw the model far off.
BLUR = 3.0  # The noise on a summed gradient, in typical slopes of one row.
_SHAPE_AN_UPDATE = {"model", "hidden", "strategy", "proximal", "local_steps", "batch_size"}

Check = Callable[[], None]  # Called often; raises once the work is no longer wanted.


class Descent:
    def __init__(self, rows: Partition, schema: Schema, settings: HorizontalStudy) -> None:
        self.schema = schema
        self._settings = settings
        self._model = build_model(settings, schema.inputs, schema.outputs)
        self._holdout = Examples.read(rows.holdout, schema)
        training = Examples.read(rows.training, schema)
        self._training_rows = len(training)
        self._validation = training.take(rows.validation)
        self._fitted = actual = training.take(~rows.validation)
        if settings.privacy:
            return
        left_out = disclosure.conspicuous(actual, settings.min_category_rows)
        general = disclosure.generalised(actual.take(~left_out), settings.min_category_rows)
        left_out[~left_out] = isolable = disclosure.isolable(general)
        self._fitted = general.take(~isolable)
        # Nobody else knows all the rows. Whatever changes an answer must change its noise too.
        steps = settings.model_dump_json(include=_SHAPE_AN_UPDATE).encode()
        self._secret = hashlib.sha256(steps + self._fitted.content).digest()
        # Accuracy is that of the rows as they are, so those that differ are measured apart.
        altered = (self._fitted.codes != actual.codes[~left_out]).any(1)
        self._stand_ins = self._fitted.take(altered)
        left_out[~left_out] = altered
        self._originals = actual.take(left_out)

    def answer(self, query: RoundQuery, check: Check) -> tuple[Fit, Floats]:
        weights, fitted = query.weights, self._fitted
        if self._training_rows:
            disclosure.require_enough_rows(fitted, weights, self._settings)
        asked = f"{query.digest} {query.number} {query.rate} {self._settings.seed}"
        random = SecretDraws(self._secret, asked.encode())
        local = self._settings.strategy != "lbfgs"
        totals, gradient, squares = np.zeros(2), np.zeros_like(weights), 0.0
        for rows, features, predictions in self._forward(fitted, weights, check):
            totals += correct_and_loss(predictions, fitted.labels[rows], self.schema)
            if not local:
                slopes = slopes_of(predictions, fitted.labels[rows], self.schema)
                gradient += self._model.gradient(weights, features, slopes)
                squares += np.square(slopes).mean(1).sum()
        if local and query.rate and len(fitted):
            gradient = len(fitted) * self._update(weights, query.rate, random, check)
        elif not local and self._settings.model != "linear" and len(fitted):
            gradient = _blurred(gradient, squares / len(fitted), random)
        validation, holdout, originals, stand_ins = (
            self._measure(examples, weights, check)
            for examples in (self._validation, self._holdout, self._originals, self._stand_ins)
        )
        fit = Fit(
            training_rows=self._training_rows,
            training_correct=int((totals + validation + originals - stand_ins)[0]),
            fitted_rows=len(fitted),
            validation_rows=len(self._validation),
            holdout_rows=len(self._holdout),
            holdout_correct=int(holdout[0]),
            fitted_loss=totals[1],
            validation_loss=validation[1],
            holdout_loss=holdout[1],
        )
        return fit, gradient

    def bounded_gradient(self, weights: Floats, bound: float, check: Check) -> Floats:
        """The sum of the rows' gradients, each cut to the length `bound`."""
        model, total = cast(PrivateModel, self._model), np.zeros_like(weights)
        for rows, features, predictions in self._forward(self._fitted, weights, check):
            slopes = slopes_of(predictions, self._fitted.labels[rows], self.schema)
            slopes /= np.maximum(model.gradient_norms(weights, features, slopes) / bound, 1)[
                :, None
            ]
            total += model.gradient(weights, features, slopes)
        return total

    def predictions(self, examples: Examples, weights: Floats, check: Check) -> Floats:
        blocks = (block for _, _, block in self._forward(examples, weights, check))
        return np.concatenate([np.zeros((0, self.schema.outputs)), *blocks])

    def _forward(
        self, examples: Examples, weights: Floats, check: Check
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        for rows in examples.blocks():
            check()
            features = examples.features(rows)
            yield rows, features, predictions_of(self._model.scores(weights, features), self.schema)

    def _measure(self, examples: Examples, weights: Floats, check: Check) -> Floats:
        predictions = self.predictions(examples, weights, check)
        return correct_and_loss(predictions, examples.labels, self.schema)

    def _update(self, start: Floats, rate: float, random: SecretDraws, check: Check) -> Floats:
        """How local steps of gradient descent with momentum move the weights."""
        settings, fitted = self._settings, self._fitted
        weights, velocity = start.copy(), np.zeros_like(start)
        size = min(settings.batch_size, len(fitted))
        for _ in range(settings.local_steps):
            check()
            whole = size == len(fitted)
            rows: Selection = slice(None) if whole else random.integers(len(fitted), size)
            features = fitted.features(rows)
            predictions = predictions_of(self._model.scores(weights, features), self.schema)
            slopes = slopes_of(predictions, fitted.labels[rows], self.schema)
            gradient = self._model.gradient(weights, features, slopes)
            gradient = _blurred(gradient, np.square(slopes).mean(), random) / size
            if settings.strategy == "fedprox":
                gradient += settings.proximal * (weights - start)
            velocity *= MOMENTUM
            velocity += gradient / max(float(np.linalg.norm(gradient)) / MAX_STEP_GRADIENT, 1)
            weights -= rate * velocity
        return weights - start


def _blurred(gradient: Floats, mean_square_slope: float, random: SecretDraws) -> Floats:
    """One row alone may switch a hidden unit on, or be its category's only one in a batch.

    Its values would then stand in the gradient. This noise is several times as large as they are,
    which also makes it harder to tell whether a known row is in the sum.
    """
    return gradient + BLUR * math.sqrt(mean_square_slope) * random.standard_normal(len(gradient))
