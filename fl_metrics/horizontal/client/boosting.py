"""A participant's part in boosted trees.

All members know the model as it grows, so each sums its own rows' gradients in the clear. Those
sums are pooled only as shares (`secure_sum.shared`), on which the vertical job's circuits choose.
Opened are the edges of the bins, the splits, the leaf values, and the numbers of rows.
Exact leaf values would be equations that give a small study's rows away, so each member blurs its
part of them.
"""

import hashlib
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from fl_metrics.horizontal.client.descent import Check
from fl_metrics.horizontal.client.examples import correct_and_loss, read_labels
from fl_metrics.horizontal.client.histograms import histograms
from fl_metrics.horizontal.client.partition import Partition
from fl_metrics.horizontal.fit import Fit
from fl_metrics.horizontal.forest import GRID_BITS, Forest, edge_grid
from fl_metrics.horizontal.queries import ROUNDS_A_SUM, BinQuery, ModelQuery, TreeRounds
from fl_metrics.metrics import Floats, Integers
from fl_metrics.model.columns import as_numbers, column
from fl_metrics.secure_sum.encoding import Values
from fl_metrics.secure_sum.shared import SharedSums
from fl_metrics.trees import bins, splits
from fl_metrics.trees.memorising import most_rounds
from fl_metrics.trees.splits import FixedPoint
from infra.config.horizontal import HorizontalStudy
from infra.crypto.draws import SecretDraws
from infra.crypto.mpc.engine import Engine, Numbers, value_of
from infra.errors import InputError

BLUR = 2.0  # The noise on a leaf's sum of gradients, in sampling errors of the member's rows there.
_BLURRED_ROWS = 10  # It grows no further with more rows, so that large leaves stay exact.


def quantiles(training: pl.DataFrame, query: BinQuery, least: int, sums: SharedSums) -> Values:
    """Bisects the public grid for each edge. Of each count, only whether it is enough is opened."""
    schema, shares = query.columns, bins.edge_shares(query.bins)
    columns = [np.sort(as_numbers(column(training, name))) for name in schema.numbers]
    grids = [edge_grid(scaling) for scaling in schema.numbers.values()]
    pooled = sums.open(np.array([training.height, *(np.isfinite(c).sum() for c in columns)]))
    rows, present = int(pooled[0]), pooled[1:, None]
    # No edge lies so far out that it could mark a single row.
    wanted = np.rint(shares * present).clip(least, present - least).astype(np.int64)
    wanted *= present >= 2 * least  # With fewer values, all edges are the grid's lowest point.
    places, width = np.zeros(wanted.shape, np.int64), rows.bit_length() + 1

    def too_few(engine: Engine, counts: Numbers) -> Integers:
        (bits,) = engine.to_bits((counts - engine.public(wanted), width))
        return value_of(engine.open_bits(bits[-1:]))

    for bit in reversed(range(GRID_BITS if columns else 0)):
        probes = zip(columns, grids, places + 2**bit - 1, strict=True)
        counts = np.array([own.searchsorted(grid[at], "right") for own, grid, at in probes])
        places += sums.compute(counts, too_few, counts.size).reshape(counts.shape) << bit
    labels = read_labels(training, schema) if schema.classes else np.zeros(0, np.int64)
    common = sums.once(np.hstack([present < rows, places]).ravel())
    return Values(np.r_[np.bincount(labels, minlength=len(schema.classes)), common])


def _require_no_memorising(study: HorizontalStudy, fitted: int, validation: int) -> None:
    """Every tree that is grown is seen, also those past the round that is kept."""
    most, stops = most_rounds(study.trees, fitted), validation and study.patience
    # Early stopping holds a model back, except for the rounds that it takes to notice.
    unchecked = min(study.rounds, study.patience + ROUNDS_A_SUM) / 2 if stops else study.rounds
    if unchecked > most:
        early = f"`rounds` to {most}. Stopping early needs `holdout`, `patience` and rows to spare"
        raise InputError(
            "refuses to train: so large a model would memorise single labels; lower `depth`, "
            f"`learning_rate` or {'`patience`' if stops else early}"
        )


class Boosting:
    def __init__(self, rows: Partition, model: ModelQuery, settings: HorizontalStudy) -> None:
        self.schema, self._settings, self._study = model.columns, settings.trees, settings
        self.forest, self._seed = Forest(model.columns, model.binnings, settings), settings.seed
        training, aside = rows.training, rows.validation
        frame = pl.concat([training.filter(~aside), training.filter(aside), rows.holdout])
        self._fitted, self._training = int((~aside).sum()), training.height
        self._codes = bins.apply(model.binnings, frame, frame.height)
        self._fitted_codes = np.ascontiguousarray(self._codes[:, : self._fitted])
        self._labels = read_labels(frame, self.schema)
        self._secret = hashlib.sha256(self._codes.tobytes() + self._labels.tobytes()).digest()
        self._known = np.zeros(0), np.zeros(0)  # The latest weights, and their scores.

    def predictions(self, frame: pl.DataFrame, weights: Floats) -> Floats:
        codes = bins.apply(self.forest.binnings, frame, frame.height)
        return self.forest.objective.predict(self.forest.scores(weights, codes)).T

    def grow(
        self, query: TreeRounds, sums: SharedSums, check: Check
    ) -> Iterator[tuple[Floats, Fit]]:
        """After each new round, the weights and how they fit."""
        weights, scores = self._known
        if not np.array_equal(weights, query.weights):
            weights, scores = query.weights, self.forest.scores(query.weights, self._codes)
        rows, validation = sums.open(np.diff([0, self._fitted, self._training])).tolist()
        _require_no_memorising(self._study, rows, validation)
        fixed = FixedPoint.choose(rows, regression=not self.schema.classes)
        for number in range(query.number, query.number + query.rounds):
            check()
            trees, steps = self._round(number, scores, fixed, sums)
            weights, scores = self._known = np.r_[weights, trees.ravel()], scores + steps
            yield weights, self._fit(scores)

    def _round(
        self, number: int, scores: Floats, fixed: FixedPoint, sums: SharedSums
    ) -> tuple[Floats, Floats]:
        """A tree for each output, grown in the same circuits, and what they add to the scores."""
        forest, fitted, settings = self.forest, self._fitted, self._settings
        derivatives = forest.objective.derivatives(scores[:, :fitted], self._labels[:fitted])
        terms = np.ascontiguousarray(fixed.encode(*derivatives).transpose(1, 2, 0))
        trees = np.zeros((forest.outputs, 2 ** (forest.depth + 1)))
        nodes, reached = np.ones(scores.shape, np.int64), np.ones((forest.outputs, 1), np.bool_)
        for level in range(forest.depth):
            first = 2**level
            by_bin = [
                histograms(own, places[:fitted] - first, self._fitted_codes, first, forest.bins)
                for own, places in zip(terms, nodes, strict=True)
            ]
            live = np.concatenate(by_bin)[reached.ravel()]
            seed = [self._seed, number, level]
            choices = 1 + splits.draw(seed, len(live), len(forest.binnings), forest.each)
            of_choice = live[np.arange(len(live))[:, None], forest.feature_of[choices]]
            left = np.einsum("ncbk,ncb->knc", of_choice, forest.goes_left[choices])
            part = np.dstack([left, live[:, 0].sum(1).T])
            best = sums.compute(part, partial(self._best, fixed, choices), len(live))
            trees[:, first : 2 * first][reached] = best
            reached = np.dstack([reached, trees[:, first : 2 * first] > 0]).reshape(len(trees), -1)
            nodes = forest.descend(trees, nodes, self._codes)

        def leaf_values(engine: Engine, totals: Numbers) -> Integers:
            return engine.open(splits.leaf_values(engine, totals, fixed, settings)).view(np.int64)

        leaves, one_bin = 2**forest.depth, np.zeros((1, fitted), np.uint8)
        by_leaf = [
            histograms(own, places[:fitted] - leaves, one_bin, leaves, 1)[:, 0, 0]
            for own, places in zip(terms, nodes, strict=True)
        ]
        totals = self._blurred(np.array(by_leaf), terms)[reached].T
        values = sums.compute(totals, leaf_values, totals.shape[1])
        trees[:, leaves:][reached] = fixed.decode(values.view(np.uint64))
        return trees, np.take_along_axis(trees, nodes, 1)

    def _blurred(self, sums: Integers, terms: Integers) -> Integers:
        """`sums` are indexed [output, leaf, kind], and `terms` [output, row, kind]."""
        squares = np.square(terms[..., 0], dtype=float).sum(1, keepdims=True) / max(self._fitted, 1)
        spread = BLUR * np.sqrt(squares * sums[..., 2].clip(max=_BLURRED_ROWS))
        noise = SecretDraws(self._secret, sums.tobytes()).standard_normal(spread.size)
        sums[..., 0] += np.rint(spread * noise.reshape(spread.shape)).astype(np.int64)
        return sums

    def _best(
        self, fixed: FixedPoint, choices: Integers, engine: Engine, sums: Numbers
    ) -> Integers:
        chosen, _ = splits.best(
            engine, sums[..., :-1], sums[..., -1], fixed, self._settings, choices
        )
        return value_of(engine.open_bits(chosen))

    def _fit(self, scores: Floats) -> Fit:
        ends = [self._fitted, self._training]
        predictions, labels = self.forest.objective.predict(scores).T, np.split(self._labels, ends)
        fitted, validation, holdout = map(
            partial(correct_and_loss, schema=self.schema), np.split(predictions, ends), labels
        )
        return Fit(
            training_rows=self._training,
            training_correct=int(fitted[0] + validation[0]),
            fitted_rows=self._fitted,
            validation_rows=len(labels[1]),
            holdout_rows=len(labels[2]),
            holdout_correct=int(holdout[0]),
            fitted_loss=fitted[1],
            validation_loss=validation[1],
            holdout_loss=holdout[1],
        )
