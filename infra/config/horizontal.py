"""`[studies.NAME]` with `kind = "horizontal"`."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from infra.config.base import (
    AT_LEAST,
    AT_MOST,
    HARMLESS,
    Consent,
    DatasetName,
    Name,
    Section,
    Study,
)
from infra.config.vertical import MAX_DEPTH, SMALLEST_LEAF, TreeSettings

_PLUG_IN = r"[A-Za-z_][\w.]*:[A-Za-z_]\w*"
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TREES = TreeSettings()
MIN_BATCH = 16
MIN_ROWS_AN_UPDATE = 256


class Forecast(Section):
    time: str = Field(min_length=1)
    horizon: str
    by: str | None = Field(None, min_length=1)

    @field_validator("horizon")
    @classmethod
    def _is_a_length(cls, horizon: str) -> str:
        if not re.fullmatch(r"[1-9]\d{0,3} ?[smhdw]", horizon):
            raise ValueError('write a length of time in s, m, h, d or w, such as "15m"')
        return horizon.replace(" ", "")

    @property
    def seconds(self) -> int:
        return int(self.horizon[:-1]) * SECONDS[self.horizon[-1]]


class Privacy(Section):
    epsilon: float = Field(ge=0.01, le=100)
    delta: float = Field(1e-6, ge=1e-12, le=1e-3)
    clip: float = Field(1.0, ge=0.01, le=100)


def _no_weaker(proposed: Privacy | None, own: Privacy | None) -> bool:
    if proposed and own:
        return proposed.epsilon <= own.epsilon and proposed.delta <= own.delta
    return own is None


def _no_wider(proposed: list[int], own: list[int]) -> bool:
    return len(proposed) == len(own) and all(map(int.__le__, proposed, own))


def _no_looser(proposed: float | None, own: float | None) -> bool:
    """The default penalty is 1 at most."""
    return proposed == own or (proposed or 0) >= (1 if own is None else own)


def _no_later(proposed: int, own: int) -> bool:
    """A patience of 0 never stops."""
    return own == 0 or 0 < proposed <= own


_Widths = list[Annotated[int, Field(ge=1, le=4096)]]
_Groups = list[Annotated[list[Name], Field(min_length=1)]]


class HorizontalStudy(Study):
    kind: Literal["horizontal"]
    model: str = "linear"
    hidden: Annotated[_Widths, Consent(_no_wider, "layers no wider than")] = Field(
        [32], min_length=1, max_length=8
    )
    strategy: Literal["lbfgs", "fedavg", "fedprox"] = "lbfgs"
    l2: Annotated[float | None, Consent(_no_looser, "at least")] = Field(None, ge=0)
    proximal: float = Field(0.1, gt=0, le=10)
    rounds: Annotated[int, AT_MOST] = Field(60, ge=1, le=10_000)
    patience: Annotated[int, Consent(_no_later, "1 to")] = Field(8, ge=0)
    local_steps: int = Field(20, ge=1, le=100_000)
    batch_size: int = Field(256, ge=MIN_BATCH, le=65_536)
    learning_rate: Annotated[float, AT_MOST] = Field(0.05, gt=0)
    depth: Annotated[int, AT_MOST] = Field(_TREES.depth, ge=1, le=MAX_DEPTH)
    bins: Annotated[int, AT_MOST] = Field(_TREES.bins, ge=3, le=256)
    min_leaf: Annotated[int, AT_LEAST] = Field(_TREES.min_leaf, ge=SMALLEST_LEAF, le=50_000)
    seed: int = Field(0, ge=0)
    warm_start: Annotated[bool, AT_MOST] = True
    min_category_rows: int = Field(5, ge=3)
    round_timeout: Annotated[float, HARMLESS] = Field(600, gt=0, le=86_400)
    dropout_wait: Annotated[float, HARMLESS] = Field(30, ge=0, le=3600)
    # A participant compares the groups that result, whether listed or derived.
    groups: Annotated[_Groups | None, HARMLESS] = None
    privacy: Annotated[Privacy | None, Consent(_no_weaker, "nothing weaker than")] = None
    forecast: Forecast | None = None
    # A participant scores only what its own list names.
    predict: Annotated[list[DatasetName], HARMLESS] = Field(default_factory=list)

    @property
    def split_column(self) -> str | None:
        """The column whose groups or latest period are held out."""
        return self.forecast.time if self.forecast else self.holdout_by

    @property
    def trees(self) -> TreeSettings:
        keys = {
            key: getattr(self, key)
            for key in ("rounds", "learning_rate", "depth", "bins", "min_leaf")
        }
        return TreeSettings(**keys, l2=max(_TREES.l2 if self.l2 is None else self.l2, 1e-9))

    def objections(self, proposed: BaseModel) -> list[str]:
        """Another model comes alone, since the defaults of other keys change with it."""
        found = super().objections(proposed)
        return [each for each in found if each.startswith("`model =")] or found

    @model_validator(mode="before")
    @classmethod
    def _trees_have_their_own_defaults(cls, keys: object) -> object:
        if not isinstance(keys, dict) or keys.get("model") != "trees":
            return keys
        return _TREES.model_dump(include={"rounds", "learning_rate", "patience"}) | keys

    @field_validator("model")
    @classmethod
    def _known_model(cls, model: str) -> str:
        if model not in ("linear", "mlp", "trees") and not re.fullmatch(_PLUG_IN, model):
            raise ValueError('write "linear", "mlp", "trees" or, for your own, "module:Class"')
        return model

    @model_validator(mode="after")
    def _groups_cover_the_members(self) -> Self:
        grouped = sorted(name for group in self.groups or () for name in group)
        if self.groups is not None and grouped != sorted(self.members):
            raise ValueError("groups must name each participant of the study exactly once")
        return self

    @model_validator(mode="after")
    def _an_update_mixes_many_rows(self) -> Self:
        if self.batch_size * self.local_steps < MIN_ROWS_AN_UPDATE:
            raise ValueError(
                f"batch_size times local_steps must be at least {MIN_ROWS_AN_UPDATE}; rows can be "
                "rebuilt from an update on fewer"
            )
        return self

    @model_validator(mode="after")
    def _privacy_covers_the_rest(self) -> Self:
        # With each of these, one row decides what becomes of others.
        for key in ("forecast", "holdout_by"):
            if self.privacy and getattr(self, key):
                raise ValueError(f"privacy does not cover {key}; remove one of the two")
        if self.privacy and self.model == "trees":
            raise ValueError('privacy does not cover trees; remove it, or use model = "mlp"')
        if self.model == "trees" and self.learning_rate > 1:
            raise ValueError("for trees, learning_rate is at most 1")
        return self

    @model_validator(mode="after")
    def _no_key_is_without_effect(self) -> Self:
        local, trees = self.strategy != "lbfgs", self.model == "trees"
        needs = {
            "strategy": (
                not self.privacy and not trees,
                "privacy is left out, and model is not trees",
            ),
            **dict.fromkeys(("depth", "bins", "min_leaf"), (trees, 'model = "trees"')),
            "holdout_by": (self.holdout_by == self.split_column, "forecast is left out"),
            "hidden": (self.model == "mlp", 'model = "mlp"'),
            "proximal": (self.strategy == "fedprox", 'strategy = "fedprox"'),
            "local_steps": (local, 'strategy = "fedavg" or "fedprox"'),
            "batch_size": (local, 'strategy = "fedavg" or "fedprox"'),
            "learning_rate": (local or self.privacy or trees, 'strategy = "fedavg" or "fedprox"'),
            "l2": (not local and not self.privacy, "strategy and privacy are left out"),
        }
        for key, (applies, condition) in needs.items():
            if not applies and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} has no effect unless {condition}")
        return self
