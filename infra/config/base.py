"""What the sections share. A validator's ValueError is shown after the file and the key."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo
from pydantic import StringConstraints as Text

NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}"


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


def _cron(line: str) -> str:
    # Prefect runs it. It takes a sixth field as trailing seconds, and knows neither LW nor 5L.
    if len(line.split()) == 5 and not re.search(r"LW|\dL", line.upper()):
        with suppress(CronSimError):
            CronSim(line, datetime.now(UTC))
            return line
    raise ValueError('write five cron fields, such as "0 3 * * *"')


Name = Annotated[str, Text(pattern=f"^{NAME}$")]
Address = Annotated[str, Text(pattern=r"^https?://[^/\s]+$")]
Listen = Annotated[str, Text(pattern=r"^[^/\s]+:\d{1,5}$")]
LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
Task = Literal["classification", "regression"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Server(Section):
    """With an `address` and no `listen`, the role runs elsewhere."""

    organisation: Name | None = None
    address: Address | None = None
    listen: Listen | None = None

    @property
    def is_remote(self) -> bool:
        return self.address is not None and self.listen is None


class Study(Section):
    """The keys of both kinds of study."""

    datasets: list[Annotated[str, Text(pattern=rf"^{NAME}\.{NAME}$")]] = Field(min_length=2)
    analytics_id: Name = "UE_COMMUNICATION"
    task: Task | None = None
    positive: str | None = None
    holdout: float = Field(0.2, ge=0, lt=1)
    tolerance: float | None = Field(None, gt=0)
    schedule: Annotated[str, AfterValidator(_cron)] | None = None
    retrain_on_drift: bool = False

    @property
    def members(self) -> dict[str, str]:
        """Each participant's dataset, in the order of the file."""
        return dict(entry.split(".") for entry in self.datasets)
