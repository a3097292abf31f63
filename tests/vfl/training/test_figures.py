import random

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from fl_metrics.metrics import tally_classes, tally_values
from fl_metrics.model.card import Step
from vfl.training import figures

ROWS, RUNS = 1000, 400


def classes(label):
    """The same model on the same rows, and on one more subscriber with that label."""
    generator = np.random.default_rng(0)
    odds = generator.beta(1, 2, ROWS)
    truth = generator.random(ROWS) < odds
    if label is not None:
        odds, truth = np.append(odds, 0.2), np.append(truth, label)
    return tally_classes(truth, np.column_stack([1 - odds, odds])).metrics()


def values(label):
    guesses, errors = np.random.default_rng(0).normal(size=(2, ROWS))
    truth = guesses + errors
    if label is not None:
        guesses, truth = np.append(guesses, 0), np.append(truth, 1.5 * label)
    return tally_values(truth, guesses, 1).metrics()


def numbers(steps):
    found = (value for step in steps for value in step.training.model_dump().values())
    return np.hstack([np.ravel(value) for value in found if value is not None])


def guessed_right(measure, publish):
    """How often the best linear rule reads the label from the difference between two runs."""
    histories = {
        label: [Step(number=n, training=metrics) for n in (1, 2, 3)]
        for label in (None, 0, 1)
        for metrics in [measure(label)]
    }
    labels = np.arange(2 * RUNS) % 2
    seen = np.array(
        [numbers(publish(histories[y])) - numbers(publish(histories[None])) for y in labels]
    )
    seen += np.random.default_rng(1).normal(0, 1e-9, seen.shape)  # The rule needs some variance.
    rule = LinearDiscriminantAnalysis().fit(seen[:RUNS], labels[:RUNS])
    return rule.score(seen[RUNS:], labels[RUNS:])


@pytest.mark.parametrize("measure", [classes, values])
def test_two_runs_that_differ_by_one_subscriber_do_not_give_its_label(measure):
    source = random.Random(0)
    assert guessed_right(measure, lambda history: history) == 1
    assert guessed_right(measure, lambda history: figures.publish(history, source)) < 0.62


def test_published_figures_stay_close_and_hold_no_counts():
    exact = classes(1)
    [step] = figures.publish([Step(number=1, training=exact)], random.Random(0))
    published = step.training
    assert (published.confusion, published.rows % 10) == (None, 0)
    assert published.rows == pytest.approx(exact.rows, abs=20)
    for figure in "accuracy", "auc", "loss", "f1", "precision":
        assert 0 < abs(getattr(published, figure) - getattr(exact, figure)) < 0.03


def test_two_models_on_the_same_rows_show_the_same_number_of_them():
    source, exact = random.Random(0), classes(1).model_copy(update={"rows": 1005})
    for _ in range(20):
        [step] = figures.publish([Step(number=1, training=values(1), holdout=exact)], source)
        assert figures.blur(exact, step, source).rows == step.holdout.rows


def test_a_precision_that_would_be_all_noise_is_left_out():
    odds = np.r_[0.9, np.full(ROWS - 1, 0.1)]
    exact = tally_classes(np.arange(ROWS) % 3 == 0, np.column_stack([1 - odds, odds])).metrics()
    [step] = figures.publish([Step(number=1, training=exact)], random.Random(0))
    assert (exact.precision, step.training.precision) == (1, None)
