"""A study's groups, and each participant's lasting record of its own.

Sums of different runs and studies can be subtracted from one another just as those of one run can.
So a dataset stays in the group in which it first entered a sum, and every sum ever opened over it
is one of whole groups. The record also keeps the rows' standing, until their number changes.
"""

import shlex
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from fl_metrics.secure_sum.groups import Groups, Standing
from fl_metrics.secure_sum.masking import Masks
from infra.config.project import Project
from infra.errors import ForbiddenError, InputError
from infra.files import locked, write_private
from infra.roles import Role

STANDING_DIFFERS = "STANDING_DIFFERS"


class _Record(BaseModel):
    version: Literal[1] = 1
    group: list[str]
    standing: Standing
    rows: int  # How many had that standing.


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
    if not (pinned := _other_group(project, study, member)):
        return
    local = filter(project.is_local, groups_of(project, study).members)
    records = [_path(project, study, r) for r in local if _other_group(project, study, r)]
    raise InputError(
        f"{member.name}'s dataset has been summed in the group [{', '.join(pinned)}], and "
        f"studies.{study} would put it in [{', '.join(_group(project, study, member))}]. The "
        "difference of such sums can expose a participant. Keep the old groups with `groups = "
        "[[...], [...]]`, and add or remove only whole groups of two or more. Or, if the data is "
        "new or the members accept the exposure, delete their records; on this machine: "
        f"rm {shlex.join(map(str, records))}"
    )


def standing_of(project: Project, study: str, member: Role, rows: int) -> Standing:
    if not rows:
        return Standing.EMPTY
    record = _read(_path(project, study, member))
    return record.standing if record and record.rows == rows else Standing.FREE


def enter_sum(project: Project, study: str, member: Role, rows: int, masks: Masks) -> None:
    """Record what the sum commits the member to. Its part must not leave unless this returns."""
    path = _path(project, study, member)
    with locked(path.with_suffix(".lock")):
        require_pinned_group(project, study, member)
        if masks.standing != standing_of(project, study, member, rows):
            raise ForbiddenError("its key misstates its rows", cause=STANDING_DIFFERS)
        earlier = _read(path)
        record = _Record(group=_group(project, study, member), standing=masks.after, rows=rows)
        # Rows that are missing for one run may well come back, so their standing is kept.
        if not earlier or (rows and record != earlier):
            write_private(path, record.model_dump_json().encode())


def _read(path: Path) -> _Record | None:
    try:
        return _Record.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(f"{path} is damaged or from a later version; restore it") from None


def _other_group(project: Project, study: str, member: Role) -> list[str] | None:
    """The member's recorded group, if it is not the study's."""
    record = _read(_path(project, study, member))
    return record.group if record and record.group != _group(project, study, member) else None


def _group(project: Project, study: str, member: Role) -> list[str]:
    datasets = project.study(study).members
    group = groups_of(project, study).of(member)
    return [f"{role.organisation}/{role.name}.{datasets[role.name]}" for role in group]


def _path(project: Project, study: str, member: Role) -> Path:
    dataset = project.study(study).members[member.name]
    return project.state / member.label / "groups" / f"{dataset}.json"
