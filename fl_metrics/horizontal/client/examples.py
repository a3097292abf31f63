"""A participant's rows as a model's features and labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fl_metrics.metrics import LEAST_PROBABILITY, Floats
from fl_metrics.model.calendar import CYCLES, calendar_part
from fl_metrics.model.columns import as_codes, as_numbers, column
from fl_metrics.model.schema import Schema
from infra.errors import DataChangedError

_BLOCK_CELLS = 2**17

Selection = slice | NDArray[Any]


@dataclass(frozen=True)
class Examples:
    """Categories stay codes, and are spread out a block at a time."""

    schema: Schema
    numbers: Floats = field(repr=False)  # Standardised.
    codes: NDArray[np.int16] = field(repr=False)  # An unknown category follows the last one.
    labels: NDArray[Any] = field(repr=False)

    @classmethod
    def read(cls, frame: pl.DataFrame, schema: Schema) -> Self:
        numbers = np.empty((frame.height, len(schema.numbers)))
        for place, (name, scaling) in enumerate(schema.numbers.items()):
            scaled = (as_numbers(column(frame, name)) - scaling.mean) / scaling.scale
            numbers[:, place] = np.nan_to_num(scaled)
        found = [as_codes(column(frame, name), known) for name, known in schema.texts.items()]
        for name, parts in schema.calendar.items():
            days, zone = as_numbers(column(frame, name)), schema.reading.time_zone(name)
            for part in parts:
                found.append(
                    np.nan_to_num(calendar_part(days, part, zone), nan=CYCLES[part].length)
                )
        codes = np.array(found, np.int16).reshape(len(found), frame.height).T
        return cls(schema, numbers, codes, read_labels(frame, schema))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def content(self) -> bytes:
        return self.numbers.tobytes() + self.codes.tobytes() + self.labels.tobytes()

    def take(self, rows: Selection) -> Self:
        return replace(
            self, numbers=self.numbers[rows], codes=self.codes[rows], labels=self.labels[rows]
        )

    def blocks(self) -> Iterator[slice]:
        step = min(max(_BLOCK_CELLS // self.schema.inputs, 256), 8192)
        return (slice(start, start + step) for start in range(0, len(self), step))

    def features(self, rows: Selection) -> Floats:
        numbers = self.numbers[rows]
        if not self.codes.shape[1]:
            return numbers
        features = np.zeros((len(numbers), len(self._blank)))
        features[:, : numbers.shape[1]] = numbers
        starts = np.arange(0, features.size, len(self._blank))
        features.ravel()[self._places[rows] + starts[:, None]] = 1
        features += self._blank
        return features[:, :-1]

    @cached_property
    def _blank(self) -> Floats:
        """A row's features when all is missing, and a spare one that is cut off."""
        return cast(Floats, -np.r_[np.zeros(self.numbers.shape[1]), self.schema.offsets, 0])

    @cached_property
    def _places(self) -> NDArray[np.int32]:
        sizes = np.array([size for _, size in self.schema.categories])
        starts = self.numbers.shape[1] + sizes.cumsum() - sizes
        places = np.where(self.codes < sizes, starts + self.codes, self.schema.inputs)
        return np.ascontiguousarray(places, np.int32)


def read_labels(frame: pl.DataFrame, schema: Schema) -> NDArray[Any]:
    labels = column(frame, schema.label)
    if not schema.classes:
        return as_numbers(labels)
    codes = as_codes(labels, schema.classes)
    if (codes == len(schema.classes)).any():
        # We were away when the classes were agreed.
        raise DataChangedError("its label has a class that the model lacks")
    return codes


def predictions_of(scores: Floats, schema: Schema) -> Floats:
    """A probability a class, or one column in the label's unit."""
    if not schema.classes:
        return scores * schema.target.scale + schema.target.mean
    # NumPy reduces far faster along a long axis than along a short one.
    columns = np.array(scores.T, order="C")
    columns -= columns.max(0)
    np.exp(columns, out=columns)
    columns /= columns.sum(0)
    return columns.T


def slopes_of(predictions: Floats, labels: NDArray[Any], schema: Schema) -> Floats:
    """The derivative by the scores of the cross-entropy, or of half the squared error."""
    if not schema.classes:
        return cast(Floats, (predictions - labels[:, None]) / schema.target.scale)
    slopes = predictions.copy("K")
    slopes[np.arange(len(labels)), labels] -= 1
    return slopes


def correct_and_loss(predictions: Floats, labels: NDArray[Any], schema: Schema) -> Floats:
    if not schema.classes:
        errors = np.abs(predictions[:, 0] - labels)
        return np.array([(errors <= (schema.tolerance or 0)).sum(), errors @ errors])
    likely = np.maximum(predictions[np.arange(len(labels)), labels], LEAST_PROBABILITY)
    return np.array([(predictions.argmax(1) == labels).sum(), -np.log(likely).sum()])
