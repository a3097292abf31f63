"""What the first of three participants can work out from boosted trees on two classes."""

from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import polars as pl
from scipy.optimize import nnls
from scipy.sparse import csr_array
from scipy.special import expit

from fl_metrics.horizontal.client import boosting, site
from fl_metrics.horizontal.forest import Forest
from fl_metrics.trees import bins
from infra.config.horizontal import HorizontalStudy
from infra.crypto.mpc.clear import Clear
from tests.fl_metrics.horizontal import in_memory
from tests.fl_metrics.horizontal.extraction import table

_IN_THE_CLEAR = SimpleNamespace(
    compute=lambda part, circuit, _: circuit(Clear(), part.astype(np.uint64)).ravel(),
    open=lambda part: part,
    once=lambda common: common,
)


@dataclass
class TreeView:
    """All trees that were grown, also those past the round that is kept."""

    study: HorizontalStudy
    forest: Forest
    weights: np.ndarray

    @classmethod
    def of(cls, frames, **keys):
        """The first participant could subtract its own noise, so here it adds none."""

        class Member(boosting.Boosting):
            def __init__(self, rows, *rest):
                super().__init__(rows, *rest)
                if rows.source.frame is frames[0]:
                    self._blurred = lambda sums, _: sums

        with patch.object(boosting, "Boosting", Member):
            model = in_memory.fit(frames, model="trees", **keys).state.model
        study = in_memory.settings(model="trees", **keys)
        return cls(study, Forest(model.columns, model.binnings, study), model.weights)

    @classmethod
    def unprotected(cls, frames):
        """Nothing blurs or stops the rounds. The pooled rows give the same trees, and sooner."""
        with (
            patch.object(boosting, "_require_no_memorising"),
            patch.object(site, "shared_sums", lambda _: nullcontext(_IN_THE_CLEAR)),
        ):
            return cls.of([pl.concat(frames)], holdout=0, patience=0)

    def rows(self, frame):
        """A line of bins for each row, with its label last."""
        return np.c_[bins.apply(self.forest.binnings, frame, frame.height).T, frame["y"]]

    def terms(self, rows):
        """Indexed [tree, row]: the row's leaf, numbered through, and its `g + step * h` there."""
        forest, trees = self.forest, self.forest.trees(self.weights)[:, 0]
        nodes = np.ones((len(trees), len(rows)), np.int64)
        for _ in range(forest.depth):
            choices = np.take_along_axis(trees, nodes, 1).astype(int)
            found = rows[np.arange(len(rows)), forest.feature_of[choices]]
            nodes = 2 * nodes + ~forest.goes_left[choices, found]
        values = np.take_along_axis(trees, nodes, 1)
        likely = expit(self.weights[0] + values.cumsum(0) - values)
        terms = likely - rows[:, -1] + values / self.study.learning_rate * likely * (1 - likely)
        return nodes + trees.shape[1] * np.arange(len(trees))[:, None], terms


def narrow_tables(rows, draw=0):
    """Three participants' rows, and enough strangers to measure what chance gives."""
    tables = (table(size, seed) for seed, size in enumerate([rows, rows, rows, 20_000], 4 * draw))
    *frames, strangers = (each.select("c0", "c1", "c2", "y") for each in tables)
    return frames, strangers


def recovered_from_trees(view, frames, strangers, steps=60):
    """How many partners' rows are among the guesses in every bin, and how many by chance.

    A leaf's step is -G / (H + l2), so the sum of `g + step * h` over its rows is known. Those sums
    are linear in the number of rows with each combination of bins and label, which non-negative
    least squares finds. Three columns have few enough combinations to try them all.
    """
    study, forest = view.study, view.forest
    own = in_memory.site(frames[0], "y", study).rows
    own = view.rows(own.training.filter(~own.validation))
    cells = np.array([*product(*(range(len(b.edges) + 1) for b in forest.binnings), (0, 1))])
    leaf_steps = forest.trees(view.weights)[:, 0] / study.learning_rate
    leaf_steps[:, : 2**study.depth] = 0

    def equations(rows):
        leaves, terms = (each.T for each in view.terms(rows))
        starts = np.arange(0, terms.size + 1, terms.shape[1])
        return csr_array((terms.ravel(), leaves.ravel(), starts), (len(rows), leaf_steps.size))

    by_cell = equations(cells)
    sums = -study.trees.l2 * leaf_steps.ravel() - equations(own).sum(0)
    spreads = np.sqrt(by_cell.power(2).sum(0))
    real = spreads > 0
    by_cell, sums = (by_cell[:, real] / spreads[real]).tocsr(), sums[real] / spreads[real]
    lengths = np.sqrt(by_cell.power(2).sum(1))
    chosen, counts, random = np.zeros(0, int), np.zeros(0), np.random.default_rng(0)
    for _ in range(steps):
        gains = by_cell @ (sums - counts @ by_cell[chosen]) / lengths
        # Neighbouring cells gain alike, so a draw from the best brings more that is new.
        chosen = np.union1d(chosen, random.choice(gains.argsort()[-300:], 50))
        counts, _ = nnls(by_cell[chosen].toarray().T, sums)
        chosen, counts = chosen[counts > 0], counts[counts > 0]
    partners = pl.concat(frames[1:])
    guesses = {*map(tuple, cells[chosen[np.argsort(-counts)[: partners.height]]])}
    found, by_chance = (
        sum(tuple(row) in guesses for row in view.rows(frame)) for frame in (partners, strangers)
    )
    return found, by_chance * partners.height / strangers.height


def recovered_in_trainings(rows, trainings):
    """Both counts, summed over default trainings on other rows, since one is a matter of luck."""
    studies = (narrow_tables(rows, draw) for draw in range(trainings))
    return np.sum([recovered_from_trees(TreeView.of(each[0]), *each) for each in studies], axis=0)


def membership_in_trees(view, frames, strangers):
    """How often the best threshold on a row's loss tells a partner's row from a stranger's."""
    inside, outside = (
        view.forest.scores(view.weights, rows[:, :-1].T.copy())[0] * (2.0 * rows[:, -1] - 1)
        for rows in map(view.rows, (pl.concat(frames[1:]), strangers))
    )
    return max(((inside > cut).mean() + (outside <= cut).mean()) / 2 for cut in inside)
