"""Running a published model on raw columns, at a participant or at the AnLF."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from fl_metrics.metrics import Floats, Tally, tally_classes, tally_values
from fl_metrics.model.card import Metrics
from fl_metrics.model.columns import as_codes, as_numbers, as_texts, column
from fl_metrics.model.forecast import lagged, source_columns
from fl_metrics.model.schema import METADATA_KEY, Metadata
from infra.data.parsing.cells import without
from infra.data.reading import Reading
from infra.data.table import Table
from infra.errors import InputError, PeerError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_BATCH_CELLS = 2**20

# Otherwise importing onnxruntime stores a device ID, and reports this machine to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass(frozen=True, slots=True)
class Predictions:
    values: pl.Series  # Classes as text, or numbers.
    probabilities: Floats | None  # A column a class.
    times: pl.Series | None = None  # Those that a forecast is for, in days since 1970.

    @classmethod
    def of(cls, output: Floats, classes: list[str]) -> Self:
        if not np.isfinite(output).all():
            raise InputError("the model predicts NaN or infinity")
        if not classes:
            return cls(pl.Series("prediction", output), None)
        return cls(pl.Series("prediction", classes).gather(output.argmax(1)), output)


def open_session(file: bytes) -> "InferenceSession":
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # The user's program may have imported it first.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Its messages may quote the input.
    # A model may name other files as its weights, which must not be read from this machine.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    try:
        # Its fallback prints the error, and tries the same provider again.
        return onnxruntime.InferenceSession(
            file, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception:  # noqa: BLE001 (onnxruntime's errors share no base class)
        raise PeerError("the file is not a valid ONNX model") from None


def as_table(frame: pl.DataFrame, name: str = "the data") -> Table:
    """Its texts may have been written by the rules of any language, as a file's may."""
    return replace(Table.of(frame, name=name), is_text=True)


def read_columns(reading: Reading, table: Table, names: Collection[str]) -> pl.DataFrame:
    for name in names:
        if not reading.can_read(table, name):
            sources = ", ".join(map(repr, reading.inputs([name])[1:]))
            derivation = sources and f", and cannot derive it from {sources}"
            raise InputError(f"{table.name} lacks the column {name!r}{derivation}")
    return reading.read(table, names)


class Scorer:
    """`predict` and `measure` read a frame by the rules by which the training data was read.

    `run` and `tally` take columns that `reading` has given, which must not be read twice.
    """

    def __init__(self, file: bytes | str | os.PathLike[str]) -> None:
        self._session = open_session(file if isinstance(file, bytes) else Path(file).read_bytes())
        try:
            properties = self._session.get_modelmeta().custom_metadata_map
            self.metadata = Metadata.model_validate_json(properties[METADATA_KEY])
        except (KeyError, ValueError):
            raise PeerError("the file is not a valid ONNX model of this nwfed version") from None
        self._schema = schema = self.metadata.columns
        self.classes = schema.classes
        self.forecast = forecast = self.metadata.forecast
        if forecast:
            numbers = [forecast.time, *source_columns(schema.numbers)]
            texts = [*filter(None, [forecast.by]), *source_columns(schema.texts)]
            self.reading = schema.reading.narrowed(numbers, texts, schema.label)
            self.columns = [*self.reading.columns]
        else:
            self.reading = schema.reading.narrowed(schema.numbers, schema.texts, schema.label)
            self.columns = [*schema.numbers, *schema.texts]

    def predict(self, frame: pl.DataFrame) -> Predictions:
        return self.predict_table(as_table(frame))

    def predict_table(self, table: Table) -> Predictions:
        return self.run(read_columns(self.reading, table, self.columns))

    def measure(self, frame: pl.DataFrame) -> Metrics:
        return self.tally(
            read_columns(self.reading, as_table(frame), self.reading.columns)
        ).metrics()

    def run(self, frame: pl.DataFrame) -> Predictions:
        """A forecast is of the label one horizon after each row, from it and earlier rows."""
        if not self.forecast:
            return Predictions.of(self._run(frame), self.classes)
        frame = lagged(frame, self._schema.label, self.forecast, self.reading, ahead=True)
        times = column(frame, self.forecast.time)
        return replace(Predictions.of(self._run(frame), self.classes), times=times)

    def predict_labels(self, table: Table, rows: pl.Series) -> Predictions:
        """Those rows' own labels. A forecast is made from a horizon before, or else is null."""
        if not self.forecast:
            return self.predict_table(table.filter(rows))
        label, frame = self._schema.label, read_columns(self.reading, table, self.columns)
        frame = lagged(frame, label, self.forecast, self.reading, ahead=False).filter(rows)
        result = Predictions.of(self._run(frame), self.classes)
        return replace(result, values=without(result.values, column(frame, label).is_null()))

    def tally(self, frame: pl.DataFrame) -> Tally:
        """Rows without a label are skipped. Classes that the model lacks count as one more."""
        label = self._schema.label
        if self.forecast:
            frame = lagged(frame, label, self.forecast, self.reading, ahead=False)
        frame = frame.filter(as_texts(column(frame, label)) != "")
        result = self._run(frame)
        if not self.classes:
            truth, centre = as_numbers(column(frame, label)), self._schema.target.mean
            return tally_values(truth, result, self._schema.tolerance or 0, centre)
        codes = as_codes(column(frame, label), self.classes)
        if (codes == len(self.classes)).any():
            result = np.c_[result, np.zeros(len(result))]
        return tally_classes(codes, result)

    def _run(self, frame: pl.DataFrame) -> Floats:
        """The file's last output: probabilities, or in regression the predictions."""
        schema = self._schema
        numbers = {name: as_numbers(column(frame, name)) for name in schema.numeric_columns}
        texts = {name: _respelt(column(frame, name), known) for name, known in schema.texts.items()}
        wanted = [self._session.get_outputs()[-1].name]
        results = [np.zeros((0, len(self.classes)) if self.classes else 0)]
        step = _BATCH_CELLS // schema.inputs
        for start in range(0, frame.height, step):
            rows = slice(start, start + step)
            feed = {name: values[rows, None] for name, values in numbers.items()}
            feed |= {name: values[rows].to_numpy()[:, None] for name, values in texts.items()}
            try:
                results += self._session.run(wanted, feed)
            except Exception:  # noqa: BLE001
                raise PeerError("the model file fails on the columns that it names") from None
        return np.concatenate(results)


def _respelt(values: pl.Series, known: list[str]) -> pl.Series:
    """The file knows only the usual spellings of a category."""
    return pl.Series([*known, None]).gather(as_codes(values, known)).fill_null(as_texts(values))
