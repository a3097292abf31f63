"""A model card: all that the coordinator, the MTLF and the AnLF know of a trained model."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from infra.config.base import Task


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Metrics(_Record):
    """Figures over the rows of all participants together."""

    rows: int
    accuracy: float = Field(ge=0, le=1)
    loss: float | None = None
    auc: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    confusion: list[list[int]] | None = None  # [true class][predicted class]
    mae: float | None = None
    rmse: float | None = None
    r2: float | None = None


class Step(_Record):
    """The model after one round or tree."""

    number: int
    training: Metrics
    holdout: Metrics | None = None


class Vertical(_Record):
    vfl_corr_id: str  # Names the parts that the participants keep.
    label_holder: str
    encryption: str
    gain_shares: dict[str, float]
    alone: Metrics | None = None  # The label holder's own model, on the same rows as `holdout`.


class HourMean(_Record):
    hour: int  # Of the day.
    truth: float
    forecast: float


class Baselines(_Record):
    """What a forecast of a quantity is compared with, on the same rows as `holdout`."""

    horizon: str
    last_value: Metrics
    last_day: Metrics
    time_zone: str = "UTC"  # Of the hours.
    by_hour: list[HourMean]  # Only hours in which every participant has several rows.


class ModelCard(_Record):
    study: str
    analytics_id: str
    run_id: str
    kind: Literal["horizontal", "vertical"]
    model: str
    task: Task
    label: str | None = None
    classes: list[str] = Field(default_factory=list)
    tolerance: float | None = None  # In regression, a prediction this close counts as correct.
    participants: list[str]
    training: Metrics
    holdout: Metrics | None = None
    history: list[Step] = Field(default_factory=list)
    kept_step: int | None = None  # The number of the step in `history` that was published.
    epsilon: float | None = None
    delta: float | None = None
    vertical: Vertical | None = None
    importance: dict[str, float] | None = None  # Each column's share, the largest first.
    forecast: Baselines | None = None
