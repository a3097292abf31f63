"""A study's groups, and each participant's lasting record of its own.

Sums of different runs and studies can be subtracted from one another just as those of one run can.
So a dataset stays in the group in which it first entered a sum, and every sum ever opened over it
is one of whole groups. The record also keeps its participation state: changed data may be nearly
the same, and the difference of two sums then nearly one participant's part.
"""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fl_metrics.secure_sum.groups import Groups, Participation
from fl_metrics.secure_sum.masking import Masks
from infra.config.project import Project
from infra.errors import InputError, ParticipationDiffersError
from infra.roles import Role
from infra.storage import checked
from infra.storage.files import locked


class _Record(BaseModel):
    version: Literal[1] = 1
    group: list[str]
    standing: Participation
    members: list[str]  # Of the study in which it has that state.


def groups_of(project: Project, study: str) -> Groups:
    settings = project.horizontal(study)
    try:
        if settings.groups:
            return Groups.given([*map(project.participant, names)] for names in settings.groups)
        return Groups.derive([*map(project.participant, settings.members)])
    except InputError as error:
        key = "groups" if settings.groups else "datasets"
        raise InputError(f"{project.path}: studies.{study}.{key}: {error}") from None


def check(project: Project, study: str) -> list[str]:
    """Refuse a roster that could expose a participant; otherwise give lines that describe it."""
    groups = groups_of(project, study)
    for member in filter(project.is_local, groups.members):
        require_pinned_group(project, study, member)
    return [f"groups that are in or out of a sum together: {groups.describe()}"]


def require_pinned_group(project: Project, study: str, member: Role) -> None:
    if not (conflict := _conflict(project, study, member)):
        return
    local = filter(project.is_local, groups_of(project, study).members)
    records = [_path(project, study, role) for role in local if _conflict(project, study, role)]
    raise InputError(
        f"{member.name}'s dataset has been summed {conflict}. Or, if the data is new or the "
        "members accept the exposure, delete their records; on this machine: "
        f"rm {shlex.join(map(str, records))}"
    )


def participation_of(project: Project, study: str, member: Role, *, empty: bool) -> Participation:
    if empty:
        return Participation.EMPTY
    record = _read(_path(project, study, member))
    if not record or record.standing is Participation.EMPTY:
        return Participation.FREE
    # A sum over other members can be subtracted just like one that lacked a group.
    return record.standing if record.members == _members(project, study) else Participation.PARTIAL


def enter_sum(project: Project, study: str, member: Role, masks: Masks, *, empty: bool) -> None:
    """Record what the sum commits the member to. Its part must not leave unless this returns."""
    path = _path(project, study, member)
    with locked(path.with_suffix(".lock")):
        require_pinned_group(project, study, member)
        if masks.standing != participation_of(project, study, member, empty=empty):
            raise ParticipationDiffersError("its key misstates its rows")
        earlier, group = _read(path), _group(project, study, member)
        record = _Record(group=group, standing=masks.after, members=_members(project, study))
        # Rows that are missing for one run may well come back, so their state is kept.
        if not earlier or (not empty and record != earlier):
            checked.write(path, record.model_dump_json().encode())


def _read(path: Path) -> _Record | None:
    try:
        return checked.read(path, _Record.model_validate_json)
    except FileNotFoundError:
        return None


def _conflict(project: Project, study: str, member: Role) -> str | None:
    """How the member's record forbids the study, if it does."""
    record, group = _read(_path(project, study, member)), _group(project, study, member)
    if record and record.group != group:
        return (
            f"in the group [{', '.join(record.group)}], and studies.{study} would put it in "
            f"[{', '.join(group)}]. The difference of such sums can expose a participant. Keep "
            "the old groups with `groups = [[...], [...]]`, and add or remove only whole groups "
            "of two or more"
        )
    if (
        record
        and record.standing is Participation.ALL_MEMBERS
        and record.members != _members(project, study)
    ):
        return (
            f"over [{', '.join(record.members)}] while one of them had no rows, and "
            f"studies.{study} has other members. The difference of such sums can expose a "
            "participant. Keep the old members"
        )
    return None


def _group(project: Project, study: str, member: Role) -> list[str]:
    return _datasets(project, study, groups_of(project, study).of(member))


def _members(project: Project, study: str) -> list[str]:
    return _datasets(project, study, groups_of(project, study).members)


def _datasets(project: Project, study: str, roles: Iterable[Role]) -> list[str]:
    datasets = project.study(study).members
    return [f"{role.organisation}/{role.name}.{datasets[role.name]}" for role in roles]


def _path(project: Project, study: str, member: Role) -> Path:
    dataset = project.study(study).members[member.name]
    return project.state / member.label / "groups" / f"{dataset}.json"
