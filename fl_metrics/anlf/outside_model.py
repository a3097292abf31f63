"""Runs an ONNX model that nwfed did not train. The AnLF's file says what its tensors mean."""

from typing import Any

import numpy as np
import polars as pl

from fl_metrics.metrics import Floats
from fl_metrics.model.columns import as_codes, as_numbers, as_texts
from fl_metrics.scoring import Predictions, Scorer, open_session, read_columns
from infra.data.reading import Reading
from infra.data.table import Table
from infra.errors import PeerError

_NUMBERS: dict[str, type[Any]] = {"tensor(float)": np.float32, "tensor(double)": np.float64}
_TEXT = "tensor(string)"
_BATCH_ROWS = 2**14
_ROUNDING = 1e-3  # A forest's votes, added in single precision, may end just outside 0 to 1.


def load_outside(file: bytes, inputs: list[str], classes: list[str]) -> "Scorer | OutsideModel":
    """A file from another nwfed brings its own reading rules."""
    try:
        scorer = Scorer(file)
    except PeerError:
        return OutsideModel(file, inputs, classes)
    if scorer.forecast:
        raise PeerError("it is a forecast, and only our own MTLF's are served")
    if len(classes) != len(scorer.classes) or any(
        as_codes(pl.Series(classes, dtype=pl.String), scorer.classes) != range(len(classes))
    ):
        raise PeerError(f"its file has classes = {scorer.classes}")
    return scorer


class OutsideModel:
    """With `inputs`, it takes one matrix of those columns. Otherwise each input is a column."""

    def __init__(self, file: bytes, inputs: list[str], classes: list[str]) -> None:
        self._session = open_session(file)
        self._given = given = self._session.get_inputs()
        self._is_matrix = bool(inputs)
        self.classes = classes
        self.columns = inputs or [each.name for each in given]
        if any(each.type not in (*_NUMBERS, _TEXT) for each in given):
            raise PeerError("its inputs must be tensors of floats, doubles or strings")
        widths = [each.shape[1] if len(each.shape) > 1 else 1 for each in given]
        wanted = [len(inputs)] if inputs else [1] * len(given)
        fixed = [w if isinstance(w, int) else n for w, n in zip(widths, wanted, strict=False)]
        if len(given) != len(wanted) or fixed != wanted or (inputs and given[0].type == _TEXT):
            raise PeerError(
                f"its inputs have the widths {widths}; list the columns of a single matrix of "
                "numbers, in order, under `inputs`"
            )
        texts = [each.name for each in given if each.type == _TEXT]
        self.reading = Reading().narrowed([c for c in self.columns if c not in texts], texts)

    def predict_table(self, table: Table) -> Predictions:
        frame = read_columns(self.reading, table, self.columns)
        feed = {}
        for given in self._given:
            if given.type == _TEXT:
                values = as_texts(frame[given.name]).to_numpy()[:, None]
            else:
                names = self.columns if self._is_matrix else [given.name]
                values = np.column_stack([as_numbers(frame[name]) for name in names])
                values = values.astype(_NUMBERS[given.type])
            feed[given.name] = values.ravel() if len(given.shape) == 1 else values
        # A model that was exported with a fixed first dimension takes one row at a time.
        step = 1 if any(given.shape[:1] == [1] for given in self._given) else _BATCH_ROWS
        parts = [np.zeros((0, len(self.classes)) if self.classes else 0)]
        for start in range(0, frame.height, step):
            parts.append(
                self._run({name: rows[start : start + step] for name, rows in feed.items()})
            )
        return Predictions.of(np.concatenate(parts), self.classes)

    def _run(self, feed: dict[str, Any]) -> Floats:
        """The last output: a value a row, or the probabilities of the classes."""
        rows = len(next(iter(feed.values())))
        try:
            output = self._session.run(None, feed)[-1]
            if isinstance(output, list):  # scikit-learn's converter gives a map a row.
                output = [[row[key] for key in self._keys(row)] for row in output]
            values = np.asarray(output, np.float64).reshape(rows, -1)
        except Exception:  # noqa: BLE001 (onnxruntime's errors share no base class)
            raise PeerError(
                "it fails on these columns, or its last output is not numbers"
            ) from None
        if not self.classes:
            if values.shape[1] != 1:
                raise PeerError("it gives several values a row; name its `classes`")
            return values.ravel()
        if values.shape[1] == 1 and len(self.classes) == 2:
            values = np.c_[1 - values, values]
        off = np.abs(values.sum(1) - 1) > _ROUNDING
        if values.shape[1] != len(self.classes) or (values < -_ROUNDING).any() or off.any():
            raise PeerError(
                f"its last output is not the probabilities of {len(self.classes)} classes"
            )
        return values.clip(0, 1)

    def _keys(self, row: dict[Any, float]) -> list[Any]:
        return self.classes if set(row) == set(self.classes) else sorted(row)
