"""What keeps single rows from showing in a sum of gradients.

A gradient has a coordinate for each feature and class, and only rows with that feature or class
move it. If one row does so alone, a few rounds give the whole row. So, as in the disclosure
control of published tables, rare categories are merged and rows that dominate a sum are left out.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fl_metrics.horizontal.client.examples import Examples
from fl_metrics.metrics import Floats
from fl_metrics.model.holdout import Flags
from infra.config.horizontal import HorizontalStudy
from infra.errors import InputError

DOMINANCE = 0.9  # Of a column's squared deviations.
OPENED_A_CELL = 20  # Numbers that a whole training may open for each value that a member holds.
ROWS_A_COLUMN = 2


def conspicuous(examples: Examples, least: int) -> Flags:
    """Rows of a class with fewer than `least`, or among fewer than that who dominate a column."""
    columns, labels = list(examples.numbers.T), examples.labels
    found = np.zeros(len(examples), bool)
    if examples.schema.classes:
        found |= np.bincount(labels)[labels] < least
    else:
        columns.append(labels)
    for values in columns if len(examples) >= least else ():
        squares = np.square(values - np.median(values))
        extreme = squares > np.partition(squares, -least)[-least]
        if squares[extreme].sum() > DOMINANCE * squares.sum():
            found |= extreme
    return found


def generalised(examples: Examples, least: int) -> Examples:
    """A category with under `least` rows becomes unknown; if that is rare too, the commonest."""
    codes = examples.codes.copy()
    for values, (_, unknown) in zip(codes.T, examples.schema.categories, strict=True):
        values[np.bincount(values)[values] < least] = unknown
        counts = np.bincount(values, minlength=unknown + 1)
        if counts[unknown] < least:
            values[values == unknown] = counts.argmax()
    return replace(examples, codes=codes)


def isolable(examples: Examples) -> Flags:
    """Rows that some combination of features singles out, alone or with one other.

    An example is the only row in which two columns disagree. Its leverage is 1, and a pair's 1/2.
    """

    def blocks() -> Iterator[Floats]:
        return (np.insert(examples.features(rows), 0, 1, axis=1) for rows in examples.blocks())

    if not len(examples):
        return np.zeros(0, bool)
    spreads, axes = np.linalg.eigh(sum(block.T @ block for block in blocks()))
    real = spreads > 1e-12 * spreads[-1]
    whitening = axes[:, real] / np.sqrt(spreads[real])
    leverage = np.concatenate([np.square(block @ whitening).sum(1) for block in blocks()])
    return np.asarray(leverage > min(0.45 + 2 * leverage.mean(), DOMINANCE))


def require_enough_rows(fitted: Examples, weights: Floats, settings: HorizontalStudy) -> None:
    """Gradients are equations in the rows' values, which must not be enough to solve for them."""
    schema = fitted.schema
    by_rounds = math.ceil(len(weights) / (schema.inputs + 1) * settings.rounds / OPENED_A_CELL)
    by_columns = ROWS_A_COLUMN * (len(schema.numbers) + len(schema.categories))
    if len(fitted) < (needed := max(by_rounds, by_columns)):
        narrower = " or `hidden`" if settings.model == "mlp" else ""
        advice = f"lower `rounds`{narrower}" if by_rounds > by_columns else "list fewer `features`"
        raise InputError(
            f"refuses to train: it has under {needed:,} rows to fit, so they could be rebuilt from "
            f"this model's updates. Bring more rows, {advice}, or set `privacy`"
        )
