"""How raw columns become a model's features, and how its scores become predictions."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from fl_metrics.model.calendar import CYCLES, TimePart
from infra.config.horizontal import Forecast
from infra.data.reading import Reading

METADATA_KEY = "nwfed"


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Scaling(Record):
    mean: float = 0
    scale: Annotated[float, Field(gt=0)] = 1


class Schema(Record):
    """Numbers come first, standardised, with the mean in place of a missing one.

    Each text column follows as a feature a category: 1 or 0, less one over the number of
    categories, which keeps the features near zero. A missing text is the category "".
    Last come the parts of each time under `calendar`, as categories too.
    """

    label: str
    classes: list[str]  # Empty in regression.
    target: Scaling = Scaling()
    tolerance: float | None = None
    numbers: dict[str, Scaling]
    texts: dict[str, Annotated[list[str], Field(min_length=1)]]
    calendar: dict[str, list[TimePart]] = Field(default_factory=dict)
    reading: Reading = Reading()  # How the participants read their files. Older models have none.

    @property
    def numeric_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.numbers, *self.calendar]))

    @property
    def categories(self) -> list[tuple[str, int]]:
        """For each text and each part of a time, its column and its number of features."""
        parts = [(name, CYCLES[p].length) for name, parts in self.calendar.items() for p in parts]
        return [*((name, len(known)) for name, known in self.texts.items()), *parts]

    @property
    def inputs(self) -> int:
        return len(self.numbers) + sum(size for _, size in self.categories)

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def offsets(self) -> list[float]:
        """What is subtracted from the features of the categories."""
        return [1 / size for _, size in self.categories for _ in range(size)]

    def gradient_bound(self, clip: float) -> float:
        """`clip` times the length of a typical row, in which each column counts about 1."""
        return clip * math.sqrt(len(self.numbers) + len(self.categories) + 1)


class Metadata(Record):
    """Kept in the ONNX file, under `METADATA_KEY`."""

    version: Literal[1] = 1
    columns: Schema
    model: str
    weights: bytes = Field(repr=False)  # Little-endian doubles, for a warm start.
    epsilon: float | None = None
    delta: float | None = None
    forecast: Forecast | None = None  # Then the columns are those that `lagged` gives.
