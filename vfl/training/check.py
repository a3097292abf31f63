"""Whether a study can be trained, as far as one file shows."""

from collections.abc import Sequence

from infra.config.project import Project
from infra.config.vertical import VerticalStudy
from infra.errors import InputError
from infra.node import Node
from infra.roles import Role


def check(project: Project, name: str) -> list[str]:
    """Lines for `nwfed check`. A study without a label can still be aligned, so it passes."""
    study = project.vertical(name)
    holders, all_local = local_holders(project, name)
    if holders:
        return [
            f"{sole_holder(name, holders)} holds the label",
            f"up to {study.rounds} rounds of trees of depth {study.depth}",
        ]
    if not all_local:
        return ["the label is not here; training will ask the participants who holds it"]
    return ["no dataset has a `label`, so the study can be aligned but not trained"]


def require_label(project: Project, name: str) -> None:
    """Refuses what this file shows to be untrainable, before time goes into an alignment."""
    holders, all_local = local_holders(project, name)
    if holders or all_local:
        sole_holder(name, holders)


def local_holders(project: Project, name: str) -> tuple[list[str], bool]:
    members = project.study(name).members
    local = [member for member in members if project.participants[member].datasets]
    holders = [member for member in local if project.dataset(name, member).label]
    return holders, len(local) == len(members)


def sole_holder(study: str, holders: Sequence[str]) -> str:
    if not holders:
        raise InputError(f'study {study} has no label; set `label = "COLUMN"` in one dataset')
    if len(holders) > 1:
        raise InputError(
            f"study {study} has a label at {' and '.join(holders)}; a vertical study takes one. "
            "In the other datasets, replace `label` with `exclude`"
        )
    return holders[0]


def served_study(node: Node, caller: Role, name: str) -> VerticalStudy:
    node.study_for(caller, name)
    return node.project.vertical(name)
