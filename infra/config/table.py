"""The keys that datasets, bindings and live data share: where a table is, and how it is written."""

import re
from collections.abc import Iterable, Mapping
from operator import not_
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from infra.config.base import Section

Value = TypeVar("Value")
_NUMERIC_TIMES = ("unix_s", "unix_ms", "unix_us", "unix_ns", "spreadsheet")


def fold(name: str) -> str:
    """Column names are the same whatever their case, padding and word separators."""
    return "_".join(name.replace("_", " ").replace("-", " ").casefold().split())


def _time_format(pattern: str) -> str:
    has_date = re.search("%[YyFD+]", pattern)
    if pattern not in _NUMERIC_TIMES and (not has_date or "%Z" in pattern):
        raise ValueError(
            'write a strftime format with a year and without %Z, such as "%d/%m/%Y %H.%M", or one '
            f"of {', '.join(_NUMERIC_TIMES)}"
        )
    return pattern


def listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Column = Annotated[str, Field(min_length=1)]
Columns = Annotated[list[Column], BeforeValidator(listed)]
Expression = Annotated[str, Field(min_length=1)]
TimeFormat = Annotated[str, AfterValidator(_time_format)]

# With a bracket in its tag, the form that was chosen is left out of an error's key.
BY_FORM = Discriminator(lambda value: "[many]" if isinstance(value, list | dict) else "[one]")
ONE, MANY = Tag("[one]"), Tag("[many]")
TimeFormats = Annotated[
    Annotated[TimeFormat, ONE] | Annotated[dict[Column, TimeFormat], MANY], BY_FORM
]


class TableFormat(Section):
    """What a file cannot say about itself.

    The vault knows an imported file by a digest of these keys, so later ones count only if set.
    """

    encoding: str = "utf-8"
    separator: Annotated[str, Field(pattern=r"^[\t -~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    time_zone: str | None = None
    time_format: TimeFormats | None = Field(None, exclude_if=not_)
    sheet: str | None = None
    columns: Annotated[Columns, Field(min_length=1)] | None = None
    header: bool = True
    missing: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    categories: Columns = Field(default_factory=list)
    derive: dict[Column, Expression] = Field(default_factory=dict, exclude_if=not_)
    filter: Expression | None = Field(None, exclude_if=not_)

    def time_format_of(self, column: str) -> str | None:
        formats = self.time_format
        return entry_for(formats, column) if isinstance(formats, dict) else formats

    def derivation_of(self, column: str) -> str | None:
        return entry_for(self.derive, column)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError('write a text encoding, such as "cp1252" or "utf-16"') from None
        return encoding

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        try:
            ZoneInfo("UTC" if zone is None else zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('write an IANA time zone, such as "Europe/Berlin"') from None
        return zone

    @model_validator(mode="after")
    def _columns_have_names(self) -> Self:
        if not self.header and not self.columns:
            raise ValueError("with header = false, name the columns: columns = [...]")
        if self.columns and len(folded(self.columns)) < len(self.columns):
            raise ValueError("columns names a column twice")
        return self


class Sql(Section):
    url: str = Field(repr=False)
    query: str = Field(min_length=1)

    @field_validator("url")
    @classmethod
    def _beside_the_file(cls, url: str, info: ValidationInfo) -> str:
        if not re.match(r"[a-z][\w+]*://", url):
            raise ValueError(
                'write a URL such as "postgresql://user@host/name" or "sqlite:///a.db"'
            )
        file = url.removeprefix("sqlite:///")
        return url if file == url else f"sqlite:///{_path(file, info)}"

    def __str__(self) -> str:
        """Without the login. With a ? before an @, either may be part of the password."""
        return re.sub(r"(?s)(?<=://)(?:.*\?.*@.*|.*@)|\?.*", "", self.url)


def _path(value: object, info: ValidationInfo) -> Path | str:
    if isinstance(value, str) and re.match(r"s3a?://[^/]", value):
        return value.replace("s3a://", "s3://", 1)
    if not isinstance(value, str | Path) or "://" in str(value):
        raise ValueError('write a file, a glob, a folder or "s3://bucket/folder/"')
    return Path((info.context or {}).get("folder", ".")) / Path(value).expanduser()


Location = Path | str | Sql  # A str is an s3:// URL.


class TableSource(TableFormat):
    path: Annotated[Path | str, PlainValidator(_path, str), PlainSerializer(str)] | None = None
    sql: Sql | None = Field(None, exclude_if=not_)

    @property
    def location(self) -> Location:
        location = self.sql or self.path
        assert location is not None
        return location


class TableFile(TableSource):
    """A path, alone or in a table with the keys of its format; or a query."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: object) -> object:
        return value if isinstance(value, dict | TableFile) else {"path": value}

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.sql is None):
            raise ValueError('give either path = "FILE" or sql = { url = "...", query = "..." }')
        return self


def entry_for(by_column: Mapping[str, Value], column: str) -> Value | None:
    return next((each for name, each in by_column.items() if fold(name) == fold(column)), None)


def folded(names: Iterable[str]) -> set[str]:
    return set(map(fold, names))
