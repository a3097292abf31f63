"""What the coordinator can ask of the participants. Each answer travels by secure sum alone."""

import hashlib
from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple, Protocol, Self

import numpy as np
from pydantic import Field, GetPydanticSchema, PlainSerializer, RootModel, model_validator
from pydantic_core import core_schema

from fl_metrics.horizontal.fit import COUNTS, LOSSES
from fl_metrics.metrics import SCORE_BINS, Floats, Integers, Tally
from fl_metrics.model.schema import Record, Schema
from fl_metrics.secure_sum.encoding import Layout, Values
from fl_metrics.secure_sum.union import SKETCH_SIZE
from fl_metrics.trees.bins import Binning
from infra.data.reading import Reading
from infra.roles import Role


def _finite_array(content: bytes) -> Floats:
    array = np.frombuffer(content, "<f8")
    if not np.isfinite(array).all():
        raise ValueError("NaN or infinity")
    return array


_FROM_JSON = core_schema.no_info_after_validator_function(_finite_array, core_schema.bytes_schema())
_ARRAY = core_schema.json_or_python_schema(_FROM_JSON, core_schema.is_instance_schema(np.ndarray))
Array = Annotated[
    Floats,
    GetPydanticSchema(lambda source, handler: _ARRAY),
    PlainSerializer(lambda array: array.astype("<f8").tobytes(), bytes),
]


class UnionQuery(Record):
    """Asks for the union of the participants' sets."""

    salt: bytes

    @property
    def layout(self) -> Layout:
        return Layout(integers=SKETCH_SIZE)


class SchemaQuery(UnionQuery):
    """Which columns are there, and of what kind?"""

    step: Literal["survey"] = "survey"


class ReadingQuery(UnionQuery):
    """By which rules, such as units and words for a missing value, are the columns read?"""

    step: Literal["reading"] = "reading"


BUCKETS = 1024


class OverlapQuery(Record):
    """How many participants hold each value of `constant` columns, and any of `patchy` ones?

    Values are counted in hash buckets, twice: among all, and outside the coordinator's
    organisation, which can subtract its own parts.
    """

    step: Literal["compare"] = "compare"
    salt: bytes
    constant: list[str]
    patchy: list[str]

    @property
    def columns(self) -> list[str]:
        return [*self.constant, *self.patchy]

    @property
    def layout(self) -> Layout:
        return Layout(integers=2 * BUCKETS * len(self.columns))


class StatisticsQuery(Record):
    """The categories of `texts`, and the count, sum and sum of squares of each of `numbers`.

    Before those sums comes the number of training rows.
    """

    step: Literal["describe"] = "describe"
    salt: bytes
    reading: Reading
    numbers: list[str]
    texts: list[str]

    @property
    def layout(self) -> Layout:
        return Layout(integers=SKETCH_SIZE, wide=1 + 3 * len(self.numbers))


class HistogramQuery(Record):
    """For differential privacy: how many values are nearest each of `levels`."""

    step: Literal["census"] = "census"
    reading: Reading
    numbers: list[str]
    octaves: float = Field(ge=0.25)  # From one level to the next.

    @property
    def levels(self) -> Floats:
        magnitudes = 2.0 ** np.arange(-64, 68, self.octaves)
        return np.concatenate([-magnitudes[::-1], [0], magnitudes])

    @property
    def layout(self) -> Layout:
        return Layout(reals=len(self.numbers) * len(self.levels))


class ModelQuery(Record):
    columns: Schema
    weights: Array
    binnings: list[Binning] = Field(default_factory=list)  # Of trees.

    @property
    def reading(self) -> Reading:
        return self.columns.reading

    @property
    def digest(self) -> str:
        described = self.model_dump_json(include={"columns", "weights", "binnings"}).encode()
        return hashlib.sha256(described).hexdigest()[:32]


class RoundQuery(ModelQuery):
    """The model's `Fit` and gradient. With a `rate`, the update by local steps in its place."""

    step: Literal["round"] = "round"
    number: int = Field(ge=0)
    rate: float | None = None

    @property
    def layout(self) -> Layout:
        return Layout(COUNTS, len(self.weights), LOSSES)


class PrivateRound(ModelQuery):
    """The number of training rows, and the noisy sum of their bounded gradients."""

    step: Literal["private round"] = "private round"
    number: int = Field(ge=0)

    @property
    def layout(self) -> Layout:
        return Layout(1, len(self.weights))


class BinQuery(Record):
    """For trees: the rows of each class; for each number, whether any is missing, and its edges."""

    step: Literal["bins"] = "bins"
    columns: Schema
    bins: int = Field(ge=3)

    @property
    def reading(self) -> Reading:
        return self.columns.reading

    @property
    def layout(self) -> Layout:
        return Layout(len(self.columns.classes) + len(self.columns.numbers) * (self.bins - 1))


ROUNDS_A_SUM = 10  # Each sum sets up its own links and oblivious transfers.


class TreeRounds(ModelQuery):
    """Grow more rounds of trees: their `size` weights, and the `Fit` after each."""

    step: Literal["trees"] = "trees"
    number: int = Field(ge=0)
    rounds: int = Field(ge=1)
    size: int

    @property
    def layout(self) -> Layout:
        return Layout(self.rounds * COUNTS, self.size, self.rounds * LOSSES)


_Bin = Annotated[int, Field(ge=0, lt=SCORE_BINS)]
MAX_SCORE_RANGES = 528  # The most that the rule for cutting them can reach.


class Evaluation(ModelQuery):
    """The finished model's tallies on the training rows and on the held-out rows.

    Their score histograms are coarse: `ranges` has, for each in turn, the first bin of each range.
    Under privacy all numbers are noisy, and travel as reals.
    """

    step: Literal["evaluate"] = "evaluate"
    ranges: list[Annotated[list[_Bin], Field(min_length=1, max_length=MAX_SCORE_RANGES)]]
    noisy: bool = False

    @model_validator(mode="after")
    def _each_row_counts_once(self) -> Self:
        """Otherwise `reduceat` repeats rows, and the noise no longer covers one."""
        if len(self.ranges) != 2 * len(self.blank.histograms):
            raise ValueError("ranges must have one list for each histogram")
        if any(firsts[0] or firsts != sorted(set(firsts)) for firsts in self.ranges):
            raise ValueError("ranges must start at 0 and rise")
        return self

    @property
    def blank(self) -> Tally:
        return Tally.empty(len(self.columns.classes))

    @property
    def starts(self) -> Integers:
        """Where each opened count begins, in the two tallies' counts laid end to end."""
        blank, ranges = self.blank, iter(self.ranges)
        size, exact = len(blank.counts), len(blank.counts) - blank.histograms.size
        starts = []
        for tally in (0, size):
            starts.append(tally + np.arange(exact))
            for histogram in range(tally + exact, tally + size, 2 * SCORE_BINS):
                firsts = histogram + np.array(next(ranges))
                starts += firsts, firsts + SCORE_BINS
        return np.concatenate(starts)

    @property
    def layout(self) -> Layout:
        counts, sums = len(self.starts), 2 * len(self.blank.sums)
        return Layout(reals=counts + sums) if self.noisy else Layout(integers=counts, wide=sums)


HOURS = 24


class BaselineQuery(ModelQuery):
    """For a forecast: the tallies of repeating the last value and the last day; who has few rows
    in each hour of the day; and in each of `hours` the rows and the sums of labels and forecasts.
    """

    step: Literal["baselines"] = "baselines"
    hours: list[Annotated[int, Field(ge=0, lt=HOURS)]]

    @property
    def layout(self) -> Layout:
        return Layout(integers=2 * 2 + HOURS + len(self.hours), wide=2 * 4 + 2 * len(self.hours))


Query = (
    SchemaQuery
    | ReadingQuery
    | OverlapQuery
    | StatisticsQuery
    | HistogramQuery
    | RoundQuery
    | PrivateRound
    | BinQuery
    | TreeRounds
    | Evaluation
    | BaselineQuery
)
AnyQuery = RootModel[Annotated[Query, Field(discriminator="step")]]


class Opened(NamedTuple):
    values: Values
    roster: list[Role]


class SecureSum(Protocol):
    def __call__(self, query: Query, among: Collection[Role] = ()) -> Opened:
        """The sum of the answers of all who are there or, if given, of those `among` them."""
