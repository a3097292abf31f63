"""The keys of a vertical study that govern its alignment."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from infra.config.base import DatasetName, Section, Study

MAX_PARTIES = 10
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(value: object) -> datetime:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            value = None
    if not isinstance(value, date):
        raise ValueError("write a date or time, such as 2026-03-01 or 2026-03-01T08:00:00+01:00")
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _length(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if not (match := re.fullmatch(r"([1-9]\d{0,3}) ?([mhdw])", str(value))):
        raise ValueError('write a length of time in m, h, d or w, such as "30d"')
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


class Window(Section):
    """The rows from `start` up to but not including `end`, or those of the `last` stretch."""

    start: Annotated[datetime, BeforeValidator(_moment)] | None = None
    end: Annotated[datetime, BeforeValidator(_moment)] | None = None
    last: Annotated[timedelta, BeforeValidator(_length)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: object) -> object:
        return {"last": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_one_stretch(self) -> Self:
        if self.start and self.last:
            raise ValueError("give start or last, not both")
        if self.start and self.end and self.start >= self.end:
            raise ValueError("start must be before end")
        return self

    def bounds(self, now: datetime) -> tuple[datetime | None, datetime | None]:
        if self.last is None:
            return self.start, self.end
        end = self.end or now
        return end - self.last, end

    def fixed(self) -> Self:
        """As it is now, for work that takes a while."""
        start, end = self.bounds(datetime.now(UTC))
        return self.model_copy(update={"start": start, "end": end, "last": None})


class AlignedStudy(Study):
    psi: Literal["auto", "ecdh", "oprf"] = "auto"
    min_intersection: int = Field(100, ge=1)
    window: Window | None = None
    predict: list[DatasetName] = Field(default_factory=list)
