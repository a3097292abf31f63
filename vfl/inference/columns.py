"""Checks that a party's aligned columns still mean what they meant when its part was trained."""

import logging
from pathlib import Path

import polars as pl

from infra.config.table import fold
from infra.errors import InputError
from infra.node import Node
from infra.roles import Kind
from vfl.alignment.store import Alignment
from vfl.training.store import ModelPart, ReleasedPart

_log = logging.getLogger(__name__)


def model_columns(node: Node, part: ModelPart, alignment: Alignment) -> pl.DataFrame:
    """The AnLF's queries use the study's latest alignment, which was read without the model."""
    if part.location_key_version not in (None, alignment.key_version):
        raise InputError(
            "the study's key was rotated, and with it the location tokens that the model "
            "was trained on; train it again"
        )
    frame = alignment.frame()
    present = {*map(fold, frame.columns)}
    for binning in part.binnings:
        if fold(binning.name) not in present:
            fault = "lacks {}, which the model was trained on"
            raise _unfit(node, part, alignment, binning.name, fault)
        rules = alignment.reading.rules(binning.name)
        is_converted = any(rule.unit or rule.kind in ("time", "duration") for rule in rules)
        if is_converted and binning.categories is not None:
            fault = "has numbers in {}, which held categories in training; train the model again"
            raise _unfit(node, part, alignment, binning.name, fault)
    return alignment.reading.rescale(frame, part.reading)


def require_same_locations(node: Node, part: ModelPart | ReleasedPart, dataset: str) -> None:
    """The model knows the vault's tokens, so each plain location would count as an unknown one."""
    project, me = node.project, node.role.name
    used = {fold(binning.name) for binning in part.binnings}
    trained, given = (
        {(fold(name), kind) for name, kind in each.locations.items()}
        for each in (project.dataset(part.study, me), project.participants[me].datasets[dataset])
    )
    # Aggregation adds to a column's name.
    if any(feature.startswith(name) for name, _ in trained - given for feature in used):
        raise InputError(
            f"dataset {dataset} needs the `locations` of the dataset that was trained on"
        )


def _unfit(
    node: Node, part: ModelPart, alignment: Alignment, column: str, fault: str
) -> InputError:
    """The error passes the label holder and the coordinator, who may not know a feature's name."""
    project, me = node.project, node.role
    name = alignment.dataset or project.study(part.study).members[me.name]
    dataset = project.participants[me.name].datasets.get(name)
    file = f" ({Path(dataset.path).name})" if dataset and dataset.path else ""
    full = f"dataset {name}{file} {fault.format(f'the column {column!r}')}"
    readers = project.role(Kind.COORDINATOR), project.participant(part.label_holder)
    if all(project.is_local(role) or role.organisation == me.organisation for role in readers):
        return InputError(full)
    _log.warning("%s", full)
    return InputError(f"its data {fault.format('a column')}; its own log names the column")
