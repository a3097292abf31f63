"""What the coordinator's organisation can work out from the sums of a training on two classes.

It holds the first of three participants, and subtracts that one's parts.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.special import expit

from fl_metrics.horizontal.client import descent, disclosure, partition
from fl_metrics.horizontal.client.examples import Examples, predictions_of
from fl_metrics.horizontal.models import build_model
from fl_metrics.horizontal.queries import Evaluation, RoundQuery
from fl_metrics.metrics import score_bins
from fl_metrics.model.holdout import held_out
from fl_metrics.model.schema import Schema
from tests.fl_metrics.horizontal.in_memory import fit, settings

CLOSE = 0.1  # A row is recovered if every value is within this many standard deviations.


def table(rows, seed=0, columns=8):
    random = np.random.default_rng(seed)
    values = random.normal(size=(columns, rows))
    label = values[0] - values[1] + values[2] * values[3] + random.logistic(size=rows) > 0
    return pl.DataFrame({f"c{n}": line for n, line in enumerate(values)} | {"y": label})


@contextmanager
def unprotected(*, floors=True, blur=True, rare_rows=True):
    with ExitStack() as stack:
        for wanted, module, name, value in (
            (floors, partition, "MIN_ROWS", 0),
            (floors, disclosure, "require_enough_rows", lambda *_: None),
            (blur, descent, "BLUR", 0),
            (rare_rows, disclosure, "conspicuous", lambda rows, _: np.zeros(len(rows), bool)),
            (rare_rows, disclosure, "isolable", lambda rows: np.zeros(len(rows), bool)),
            (rare_rows, disclosure, "generalised", lambda rows, _: rows),
        ):
            if wanted:
                stack.enter_context(patch.object(module, name, value))
        yield


@dataclass
class View:
    schema: Schema
    model: object
    weights: np.ndarray  # A row a round.
    gradients: np.ndarray  # The partners' sum. For local steps, what their update amounts to.
    fitted: int
    evaluation: Evaluation
    counts: np.ndarray

    @classmethod
    def of(cls, frames, **keys):
        trained, study = fit(frames, seen=(seen := []), **keys), settings(**keys)
        steps = np.arange(1, study.local_steps + 1)
        reach = ((1 - descent.MOMENTUM**steps) / (1 - descent.MOMENTUM)).sum()
        weights, gradients = [], []
        for query, (_, one, other) in seen:
            if isinstance(query, RoundQuery) and (query.rate or study.strategy == "lbfgs"):
                fitted, summed = one.integers[2] + other.integers[2], one.reals + other.reals
                moved = summed / fitted * (1 - 1 / study.local_steps) / 2 if query.rate else 0
                weights.append(query.weights + moved)
                gradients.append(-summed / query.rate / reach if query.rate else summed)
            elif isinstance(query, Evaluation):
                last = query, one.integers + other.integers
        schema = trained.state.columns
        model = build_model(study, schema.inputs, 2)
        return cls(schema, model, np.array(weights), np.array(gradients), fitted, *last)

    def features(self, frame):
        examples = Examples.read(frame, self.schema)
        return examples.features(slice(None)), examples.labels

    def layers(self, flat):
        """For all rounds: the first layer if there are two, and the last as one logit."""
        inputs = self.schema.inputs + 1
        hidden = (flat.shape[1] - 2) // (inputs + 2) if flat.shape[1] > 2 * inputs else 0
        first, last = np.split(flat, [inputs * hidden], axis=1)
        return first.reshape(len(flat), inputs, hidden), np.diff(last.reshape(len(flat), -1, 2))[
            ..., 0
        ]


def recovered(view, frames):
    """How many of the partners' rows are among the guesses, right or wrong, of two methods."""
    first, _ = view.layers(view.weights)
    guesses = np.vstack([by_ratios(view), (by_matching if first.size else by_solving)(view)])
    return _hits(guesses, view, frames)


def recovered_by_difference(frames):
    """The same from two MLPs whose weights hardly differ, as the coordinator may raise `l2`.

    Between the two, a unit may be switched on for one row more, which is then the difference.
    """
    one, other = (View.of(frames, model="mlp", rounds=20, patience=0, l2=l2) for l2 in (1, 1.001))
    difference = replace(one, gradients=one.gradients - other.gradients)
    return _hits(by_ratios(difference), one, frames)


def _hits(guesses, view, frames):
    truth, _ = view.features(pl.concat(frames[1:]))
    distances, _ = KDTree(guesses[np.isfinite(guesses).all(1)]).query(truth, p=np.inf)
    return int((distances < CLOSE).sum())


def by_ratios(view):
    """If one row alone moves a unit, or its change between rounds, or the difference of two
    units, then that row is the gradient of the weights over the gradient of the bias."""
    (first, last), outgoing = view.layers(view.gradients), view.layers(view.weights)[1]
    with np.errstate(all="ignore"):
        units = first / outgoing[:, None, :-1] if first.size else last[..., None]
        pairs = (units[..., None] - units[..., None, :]).reshape(*units.shape[:2], -1)
        sums = np.vstack([np.hstack(each).T for each in (units, np.diff(units, axis=0), pairs)])
        return sums[:, :-1] / sums[:, -1:]


def _with_one(values):
    return np.concatenate([values, np.ones((*values.shape[:-1], 1), values.dtype)], -1)


def _row_gradients(view, features, labels):
    """For all rounds side by side, in the order of `_side_by_side`."""
    rows, parts = _with_one(features), []
    for first, last in zip(*view.layers(view.weights), strict=True):
        inner = _with_one(np.maximum(rows @ first, 0)) if first.size else rows
        errors = expit(inner @ last)[:, None] - labels[:, None]
        units = errors * (rows @ first > 0) * last[: first.shape[1]]
        parts += (rows[:, :, None] * units[:, None]).reshape(len(rows), first.size), errors * inner
    return np.hstack(parts)


def _side_by_side(view):
    first, last = view.layers(view.gradients)
    return np.hstack([first.reshape(len(last), first[0].size), last / 2]).ravel()


def _guessed_labels(view):
    positive = view.counts[2:4].sum() / view.counts[:4].sum()
    return (np.arange(view.fitted) < round(positive * view.fitted)).astype(float)


def by_solving(view, steps=3000):
    """Rows with the same gradients under a linear model, by least squares on whitened sums."""
    random, labels, width = np.random.default_rng(0), _guessed_labels(view), view.schema.inputs
    weights, target = view.layers(view.weights)[1], view.layers(view.gradients)[1] / 2
    sample = _row_gradients(view, random.normal(size=(2000, width)), random.integers(2, size=2000))
    spreads, axes = np.linalg.eigh(np.cov(sample.T))

    def misfit(flat, ridge):
        rows = _with_one(flat.reshape(-1, width))
        likely = expit(rows @ weights.T)
        residual = ((likely - labels[:, None]).T @ rows - target).ravel()
        pull = (axes @ (residual @ axes / (spreads.clip(0) + ridge))).reshape(target.shape)
        slope = (likely - labels[:, None]) @ pull + (
            likely * (1 - likely) * (rows @ pull.T)
        ) @ weights
        return residual @ pull.ravel() / 2, slope[:, :-1].ravel()

    guess = random.normal(size=view.fitted * width)
    for ridge in (1e-2, 1e-5, 1e-8, 1e-11):
        options = {"maxiter": steps // 4, "ftol": 0}
        guess = minimize(misfit, guess, (ridge,), "L-BFGS-B", jac=True, options=options).x
    return guess.reshape(-1, width)


def by_matching(view, steps=600):
    """Rows with the same gradients under an MLP (Zhu et al., 2019), by Adam.

    The step of a ReLU is given a slope, so that rows can cross it (Haim et al., 2022).
    """
    kept = np.unique(np.linspace(0, len(view.weights) - 1, 12).astype(int))
    first, last, first_target, last_target = (
        layer.astype(np.float32)
        for flat in (view.weights, view.gradients)
        for layer in view.layers(flat[kept])
    )
    outgoing, labels = last[:, None, :-1], _guessed_labels(view).astype(np.float32)
    shape = view.fitted, view.schema.inputs
    guess = np.random.default_rng(0).normal(0, 0.5, shape).astype(np.float32)
    mean, square = np.zeros((2, *shape), np.float32)
    for step in range(steps):
        rows = _with_one(guess)
        sums = rows @ first
        on, hidden = sums > 0, _with_one(np.maximum(sums, 0))
        likely = expit(hidden @ last[..., None])
        errors = likely - labels[:, None]
        first_pull = rows.T @ (errors * on * outgoing) - first_target
        last_pull = (errors * hidden).sum(1) - last_target / 2
        pulled = rows @ first_pull * outgoing
        along = (pulled * on).sum(2, keepdims=True) + hidden @ last_pull[..., None]
        by_sums = on * (along * likely * (1 - likely) * outgoing + errors * last_pull[:, None, :-1])
        by_sums += errors * pulled / (1 + np.square(4 * sums)) * 1.3
        slope = by_sums @ first.mT + (errors * on * outgoing) @ first_pull.mT
        slope = slope.sum(0)[:, :-1]
        mean += 0.1 * (slope - mean)
        square += 0.01 * (slope**2 - square)
        guess -= 0.3 * (1 - step / steps) * mean / (np.sqrt(square) + 1e-8)
    return guess


def membership(view, frames, strangers, reference):
    """How often a likelihood-ratio test tells partners' rows from `strangers` (Sankararaman et
    al., 2009). It uses the final counts and gradients of up to 2,500 numbers, knows the
    population from `reference`, and gets the best of several settings in hindsight."""
    partners = pl.concat(frames[1:])
    held = np.concatenate([held_out(frame.height, 0.2) for frame in frames[1:]])
    exact = 10  # The counts have no noise, so they are scaled above the ridge that allows for it.
    halves = np.split(exact * view.counts, [4 + 2 * len(view.evaluation.ranges[0])])

    def contributions(frame, side):
        features, labels = view.features(frame)
        likely = predictions_of(view.model.scores(view.evaluation.weights, features), view.schema)
        firsts = view.evaluation.ranges[side]
        found = np.searchsorted(firsts, score_bins(np.log(likely[:, 1] / likely[:, 0])), "right")
        cells = np.eye(2 * len(firsts))[labels * len(firsts) + found - 1]
        return (
            exact * cells if side else np.c_[exact * cells, _row_gradients(view, features, labels)]
        )

    rounds = len(view.weights)
    kept = np.unique(
        np.linspace(0, rounds - 1, 2500 // (_side_by_side(view).size // rounds)).astype(int)
    )
    view = replace(view, weights=view.weights[kept], gradients=view.gradients[kept])
    gradients = _side_by_side(view)
    right = []
    for side, opened in enumerate([np.r_[halves[0][4:], gradients], halves[1][4:]]):
        members = partners.filter(held == side)
        known, inside, outside = (contributions(f, side) for f in (reference, members, strangers))
        centre, (spreads, axes) = known.mean(0), np.linalg.eigh(np.cov(known.T))
        excess = (opened - members.height * centre) @ axes
        inside, outside = (inside - centre) @ axes, (outside - centre) @ axes
        accuracies = []
        for ridge in 10.0 ** np.arange(-11, 0):
            yes, no = (
                (rows * (excess - rows / 2) / (spreads.clip(0) + ridge)).sum(1) > 0
                for rows in (inside, outside)
            )
            accuracies.append((yes.mean() + 1 - no.mean()) / 2)
        right.append(max(accuracies))
    return float(np.average(right, weights=[(~held).sum(), held.sum()]))
