"""`[participants.NAME.datasets.NAME]`: where a table is and what its columns mean."""

from operator import not_
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from infra.config.base import Name, Section
from infra.config.source import Source
from infra.config.table import (
    BY_FORM,
    MANY,
    ONE,
    Column,
    Columns,
    TableFile,
    TableSource,
    entry_for,
    fold,
    folded,
    listed,
)

StableType = Literal["supi", "gpsi", "pei", "mac", "app"]
IdType = Literal[
    StableType, "guti", "s_tmsi", "amf_ue_ngap_id", "ran_ue_ngap_id", "c_rnti", "ipv4", "ipv6"
]
LocationType = Literal["ncgi", "tai", "coordinates", "lat", "lon"]
Function = Literal[
    "mean", "median", "min", "max", "sum", "std", "count", "n_unique", "mode", "first", "last"
]
STABLE_TYPES: tuple[IdType, ...] = ("supi", "gpsi", "pei", "mac", "app")
ALIASES = {"imsi": "supi", "msisdn": "gpsi", "imei": "pei"}
_OLDER_NAMES = ALIASES | {"imeisv": "pei"}


def _region(code: str) -> str:
    import phonenumbers

    if code.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise ValueError('write a two-letter country code, such as "DE" or "GB"')
    return code.upper()


Region = Annotated[str, AfterValidator(_region)]


class IdSpelling(Section):
    """What an identifier cannot say about itself."""

    region: Region | None = None
    prefer: Literal["home", "abroad"] | None = Field(None, exclude_if=not_)
    base: Literal[10, 16] | None = None
    namespace: Name | None = None


class BindingsFile(TableFile, IdSpelling):
    """An entry of `[idm] bindings`."""


class IdColumn(IdSpelling):
    column: Annotated[
        Annotated[Column, ONE] | Annotated[list[Column], Field(min_length=1), MANY], BY_FORM
    ]
    type: IdType
    scope: Columns = Field(default_factory=list)
    time: Column | None = None
    clock_tolerance: float = Field(0, ge=0, le=86_400)

    @field_validator("type", mode="before")
    @classmethod
    def _has_its_5g_name(cls, kind: object) -> object:
        if name := _OLDER_NAMES.get(str(kind).lower()):
            raise ValueError(f'write type = "{name}", as 5G calls that identifier')
        return kind

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        if self.region and self.type != "gpsi":
            raise ValueError('region goes with type = "gpsi"; remove it')
        if self.prefer and not self.region:
            raise ValueError("prefer goes with region; remove it")
        if self.namespace and self.type != "app":
            raise ValueError('namespace goes with type = "app"; remove it')
        if len(self.parts) > 1 and self.type != "app":
            raise ValueError('an identifier of several columns has type = "app"')
        if self.base and self.type not in ("c_rnti", "s_tmsi", "amf_ue_ngap_id", "ran_ue_ngap_id"):
            raise ValueError("base goes with a C-RNTI, an S-TMSI or an NGAP ID; remove it")
        if self.scope and self.type in STABLE_TYPES:
            raise ValueError(f"an identifier of type {self.type} has no scope; remove it")
        if self.clock_tolerance and not self.time:
            raise ValueError('clock_tolerance needs the time of each row: add time = "COLUMN"')
        return self

    @property
    def parts(self) -> list[str]:
        """The columns that hold the identifier."""
        return [self.column] if isinstance(self.column, str) else self.column

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    @property
    def columns(self) -> list[str]:
        return [*self.parts, *self.scope, *([self.time] if self.time else [])]


class Dataset(TableSource):
    source: Source | None = None
    id: IdColumn | None = None
    enrol: bool = False
    label: Column | None = None
    features: Columns | None = None
    exclude: Columns = Field(default_factory=list)
    locations: dict[Column, LocationType] = Field(default_factory=dict)
    aggregate: dict[
        Column, Annotated[list[Function], BeforeValidator(listed), Field(min_length=1)]
    ] = Field(default_factory=dict)
    duplicates: Literal["first", "last"] | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if [self.path, self.sql, self.source].count(None) != 2:
            raise ValueError('give one of path = "FILE", sql and, for rows that arrive, source')
        return self

    @model_validator(mode="after")
    def _subscribers_are_identified(self) -> Self:
        for key in ("source", "enrol", "aggregate", "duplicates", "locations"):
            if getattr(self, key) and self.id is None:
                raise ValueError(f'{key} needs id = {{ column = "...", type = "..." }}')
        if self.enrol and self.id and self.id.type not in STABLE_TYPES:
            raise ValueError(f"enrol needs a stable identifier: {', '.join(STABLE_TYPES)}")
        return self

    @model_validator(mode="after")
    def _columns_have_one_use(self) -> Self:
        label = [self.label] if self.label else []
        used = folded([*(self.features or ()), *self.aggregate, *self.locations, *label])
        for name in self.id.parts if self.id else ():
            if fold(name) in used:
                raise ValueError(f"{name} is the identifier; it cannot be a feature or label")
        if both := sorted(used & folded(self.exclude)):
            raise ValueError(f"{both[0]} is both used and in exclude; choose one")
        if folded(label) & folded([*(self.features or ()), *self.locations]):
            raise ValueError(f"{self.label} is the label; it cannot be a feature as well")
        if any(len(self.functions(name)) > 1 for name in label):
            raise ValueError(f"aggregate: give the label {self.label} one function")
        halves = sorted(kind for kind in self.locations.values() if kind in ("lat", "lon"))
        if halves not in ([], ["lat", "lon"]):
            raise ValueError('locations: give one "lat" column and one "lon" column')
        return self

    @property
    def merges_rows(self) -> bool:
        return bool(self.aggregate or self.duplicates)

    def functions(self, column: str) -> list[Function]:
        """How the values of a subscriber's rows in that column become one."""
        return list(dict.fromkeys(entry_for(self.aggregate, column) or []))
