"""A party's part of each vertical model: its bins, its splits and its shares of the leaves."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from fl_metrics.trees.bins import Binning
from infra.data.reading import Reading
from infra.errors import NotFoundError, NwfedError
from infra.storage import checked
from infra.storage.files import write_private
from vfl.training.messages import Published
from vfl.training.retention import report_name
from vfl.trees.model import Forest, released_forest


class _AnyPart(BaseModel):
    study: str
    vfl_corr_id: str
    label_holder: str
    # Location tokens mean something only under the key that made them.
    location_key_version: int | None
    binnings: list[Binning]


class ModelPart(_AnyPart):
    format: Literal[2] = 2
    parties: list[str]  # In the order of the protocol.
    reading: Reading
    forest: Forest = Field(repr=False)

    @property
    def partner_digests(self) -> dict[str, str]:
        return {}


class ReleasedPart(_AnyPart):
    """From version 0.1.0, whose label holder has the leaves in clear. It has no checksum.

    Instead, the label holder's part has the digest of every other one.
    """

    format: Literal[1]
    splits: list[Any]
    ensemble: dict[str, Any] | None = Field(repr=False)

    @property
    def partner_digests(self) -> dict[str, str]:
        return dict(self.ensemble["partners"]) if self.ensemble else {}

    @property
    def parties(self) -> list[str] | None:
        """Only the label holder knew them."""
        return [self.label_holder, *self.partner_digests] if self.ensemble else None

    @property
    def reading(self) -> Reading:
        """Its numbers stay numbers, and its categories categories, whatever they look like."""
        levels = {each.name: each.categories for each in self.binnings}
        categories = {name: known for name, known in levels.items() if known is not None}
        return Reading().narrowed(levels.keys() - categories.keys(), categories)

    def upgraded(self, parties: list[str], sides: list[int]) -> ModelPart:
        common = {key: getattr(self, key) for key in _AnyPart.model_fields}
        forest = released_forest(sides, self.splits, self.ensemble)
        return ModelPart(**common, parties=parties, reading=self.reading, forest=forest)


_STORED: TypeAdapter[ModelPart | ReleasedPart] = TypeAdapter(
    Annotated[ModelPart | ReleasedPart, Field(discriminator="format")]
)


class PartStore:
    def __init__(self, state: Path) -> None:
        self._state = state

    def save(self, part: ModelPart, report: dict[str, Any]) -> None:
        """The report is for this organisation's own eyes."""
        text = json.dumps(report, indent=2, ensure_ascii=False) + "\n"
        write_private(self._state / report_name(part.study, part.vfl_corr_id), text.encode())
        checked.write(self.path(part.vfl_corr_id), part.model_dump_json().encode())

    def path(self, vfl_corr_id: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{32}", vfl_corr_id):
            raise NotFoundError("that vflCorrId names no model")
        return self._state / "models" / f"{vfl_corr_id}.json"

    def read(self, vfl_corr_id: str) -> ModelPart | ReleasedPart:
        remedy = f"{checked.RESTORE}, or train the model again"
        try:
            part = checked.read(self.path(vfl_corr_id), _STORED.validate_json, remedy)
        except FileNotFoundError:
            raise NotFoundError(f"its part of model {vfl_corr_id} is missing; {remedy}") from None
        if part.vfl_corr_id != vfl_corr_id:
            raise mismatch(vfl_corr_id, "belongs to another model")
        return part

    def require_parties(self, vfl_corr_id: str, study: str, parties: list[str]) -> None:
        part = self.read(vfl_corr_id)
        if (part.study, set(part.parties or parties)) != (study, set(parties)):
            raise mismatch(vfl_corr_id, "was trained with other parties")

    def mark(self, study: str, published: Published, is_old: Callable[[Path], bool]) -> None:
        """Put each model's id beside its part, and remove the old parts that never got one.

        No timer does that: only the registry can tell a leftover from a part whose news was lost.
        """
        for path in list(self._state.glob("models/*.json")):
            if any(path.parent.glob(f"{path.stem}.*.published")):
                continue
            if key := published.models.get(path.stem):
                write_private(path.with_suffix(f".{study}-model-{key[0]}-v{key[1]}.published"), b"")
            elif is_old(path):
                with suppress(NwfedError):  # One that cannot be read may be another study's.
                    if self.read(path.stem).study == study:
                        (self._state / report_name(study, path.stem)).unlink(missing_ok=True)
                        path.unlink()


def mismatch(vfl_corr_id: str, fault: str) -> NwfedError:
    return NwfedError(
        f"its part of model {vfl_corr_id} {fault}; restore it, or train the model again",
        status=409,
        cause="MODEL_PART_MISMATCH",
    )


def digest(*contents: Any) -> str:
    """Of bytes and contiguous arrays."""
    whole = hashlib.sha256()
    for content in contents:
        whole.update(hashlib.sha256(content).digest())
    return whole.hexdigest()
