"""`[studies.NAME]` with `kind = "vertical"`."""

import json
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from infra.config.alignment import AlignedStudy
from infra.config.base import AT_LEAST, AT_MOST, Consent, Name, Section, Study

MAX_DEPTH = 8  # So that the number of a node that splits fits a byte.
MAX_SAMPLE = 2**20
SMALLEST_LEAF = 5  # A leaf's value is close to the mean label of its rows.

_STOPS_EARLY_TOO = Consent(lambda proposed, own: proposed > 0 or own == 0, "no 0 in place of")


class TreeSettings(Section):
    rounds: Annotated[int, AT_MOST] = Field(100, ge=1, le=2000)
    depth: Annotated[int, AT_MOST] = Field(5, ge=1, le=MAX_DEPTH)
    learning_rate: Annotated[float, AT_MOST] = Field(0.15, gt=0, le=1)
    l2: Annotated[float, AT_LEAST] = Field(1, gt=0)
    bins: Annotated[int, AT_MOST] = Field(32, ge=3, le=256)
    min_leaf: Annotated[int, AT_LEAST] = Field(20, ge=SMALLEST_LEAF)
    min_bin: Annotated[int, AT_LEAST] = Field(5, ge=2)
    sample_rows: Annotated[int, AT_LEAST] = Field(100_000, ge=100, le=MAX_SAMPLE)
    patience: Annotated[int, _STOPS_EARLY_TOO] = Field(10, ge=0)

    @model_validator(mode="after")
    def _sizes_fit_together(self) -> Self:
        if self.min_bin > self.min_leaf:
            raise ValueError("min_bin must not exceed min_leaf")
        if self.sample_rows < 2 * self.min_leaf:
            raise ValueError("sample_rows must be at least twice min_leaf, or no tree can split")
        return self


class VerticalStudy(AlignedStudy, TreeSettings):
    kind: Literal["vertical"]
    model: Literal["trees"] = "trees"
    features: dict[Name, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    label_holder: Name | None = None
    serve_anlf: bool | None = None  # By default, only within the organisation.

    @model_validator(mode="after")
    def _names_are_members(self) -> Self:
        if strangers := sorted(self.features.keys() - self.members.keys()):
            raise ValueError(f"features.{strangers[0]} names no participant of this study")
        if self.label_holder not in (None, *self.members):
            raise ValueError("label_holder names no participant of this study")
        return self

    def to_score(self, member: str) -> str | None:
        """The member's first dataset under `predict`."""
        listed = (entry.split(".") for entry in self.predict)
        return next((dataset for owner, dataset in listed if owner == member), None)

    def lines_to_share(self, member: str) -> list[str]:
        lines = Study.lines_to_share(self.for_training(), member)
        if features := self.features.get(member):
            lines.append(f"features.{member} = {json.dumps(features, ensure_ascii=False)}")
        return lines

    def for_training(self) -> Self:
        """Without the keys that an alignment agrees on, or that each member reads for itself."""
        others = AlignedStudy.model_fields.keys() - Study.model_fields.keys()
        own = {"features", "label_holder", "serve_anlf"}
        return self.model_validate(self.model_dump(exclude=others | own))
