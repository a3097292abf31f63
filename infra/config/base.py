"""What the sections share. A validator's ValueError is shown after the file and the key."""

import json
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator
from pydantic import StringConstraints as Text

NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}"


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


def _cron(line: str) -> str:
    # Prefect runs it. It takes a sixth field as trailing seconds and 3-3 as every hour. It knows
    # neither LW, 5L nor L/2, and no list that mixes weekdays such as 1#2 with plain ones.
    fields = line.upper().split()
    if (
        len(fields) == 5
        and not re.search(r"LW|\dL|\bL/|\b0*(\w+)-0*\1\b", line.upper())
        and len({"#" in weekday for weekday in fields[4].split(",")}) == 1
    ):
        with suppress(CronSimError):
            CronSim(line, datetime.now(UTC))
            return line
    raise ValueError(
        'write five cron fields, such as "0 3 * * *", and no form like LW, 5L, L/2, 3-3 or 1#2,3'
    )


Name = Annotated[str, Text(pattern=f"^{NAME}$")]
DatasetName = Annotated[str, Text(pattern=rf"^{NAME}\.{NAME}$")]
Id = Annotated[str, Text(pattern=r"^[0-9a-f]{32}$")]  # Of a run, a model or a subscriber.
Digest = Annotated[str, Text(pattern=r"^[0-9a-f]{64}$")]
Address = Annotated[str, Text(pattern=r"^https?://[^/\s]+$")]
Host = Annotated[str, Text(pattern=r"^[A-Za-z0-9.:_-]{1,253}$")]
Listen = Annotated[str, Text(pattern=r"^[^/\s]+:\d{1,5}$")]
LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
Task = Literal["classification", "regression"]
Metric = Literal["accuracy", "auc", "f1", "log_loss", "rmse", "mae"]


@dataclass(frozen=True, slots=True)
class Consent:
    """Annotates a study's key: the values that a participant accepts, given its own.

    A key without one must be the same as in the participant's file, or as its default.
    """

    accepts: Callable[[Any, Any], bool]  # (proposed, own)
    wording: str


SAME = Consent(operator.eq, "only")
AT_MOST = Consent(operator.le, "at most")
AT_LEAST = Consent(operator.ge, "at least")
ANY_ORDER = Consent(lambda proposed, own: sorted(proposed) == sorted(own), "only")
HARMLESS = Consent(lambda proposed, own: True, "anything")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _true_is_no_number(cls, keys: object) -> object:
        """Pydantic takes it for 1, so `keep_days = true` would delete all but one day."""
        for key, value in keys.items() if isinstance(keys, dict) else ():
            field = cls.model_fields.get(key) if value is True else None
            if field and field.annotation in (int, float, int | None, float | None):
                raise ValueError(f"{key} needs a number, not true")
        return keys


class Server(Section):
    """With an `address` and no `listen`, the role runs elsewhere."""

    organisation: Name | None = None
    address: Address | None = None
    listen: Listen | None = None
    hosts: list[Host] = Field(default_factory=list)  # The only ones that an NRF may give for it.

    @property
    def is_remote(self) -> bool:
        return self.address is not None and self.listen is None


class Study(Section):
    """The keys of both kinds of study."""

    datasets: Annotated[list[DatasetName], ANY_ORDER] = Field(min_length=2)
    analytics_id: Annotated[Name, HARMLESS] = "UE_COMMUNICATION"
    task: Task | None = None
    positive: Annotated[str | None, HARMLESS] = None
    holdout: float = Field(0.2, ge=0, lt=1)
    holdout_by: str | None = Field(None, min_length=1)
    metric: Annotated[Metric | None, HARMLESS] = None
    tolerance: float | None = Field(None, gt=0)
    schedule: Annotated[Annotated[str, AfterValidator(_cron)] | None, HARMLESS] = None
    retrain_on_drift: Annotated[bool, HARMLESS] = False

    @property
    def members(self) -> dict[str, str]:
        """Each participant's dataset, in the order of the file."""
        return dict(entry.split(".") for entry in self.datasets)

    def objections(self, proposed: BaseModel) -> list[str]:
        """Why a participant with this section refuses the proposed keys; empty if it agrees."""
        found = []
        for key in type(proposed).model_fields:
            consent, value, own = self._consent(key), getattr(proposed, key), getattr(self, key)
            if not consent.accepts(value, own):
                asked = f"no {key}" if value is None else f"`{key} = {_toml(value)}`"
                allowed = f"does not set {key}"
                if own is not None:
                    allowed = f"allows {consent.wording} {_toml(own)}"
                remedy = f"remove {key}" if value is None else "write that line"
                found.append(f"{asked} is proposed, and its file {allowed} (to agree, {remedy})")
        return found

    def lines_to_share(self, member: str) -> list[str]:
        """The settings of this section that the member's own file bounds, as lines of TOML."""
        changed = self.model_dump(exclude_defaults=True, exclude={"kind", "datasets"})
        bounded = (key for key in changed if self._consent(key) is not HARMLESS)
        return [f"{key} = {_toml(getattr(self, key))}" for key in bounded]

    def _consent(self, key: str) -> Consent:
        marks = type(self).model_fields[key].metadata
        return next((mark for mark in marks if isinstance(mark, Consent)), SAME)


def _toml(value: object) -> str:
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, default=str, ensure_ascii=False)
