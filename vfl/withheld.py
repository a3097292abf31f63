"""The uses of a vertical study that this file does not agree to, for `nwfed check`.

Withholding one is no fault. The rules are those of training/consent.py and inference/consent.py.
"""

from collections.abc import Iterator

from infra.config.project import Project
from infra.roles import Kind, Role
from vfl.inference.consent import serves
from vfl.training.check import local_holders
from vfl.training.consent import accepts_label_holder


def withheld(project: Project, name: str) -> Iterator[str]:
    """Each with the line that would allow it. A file may not show who holds the label."""
    study = project.vertical(name)
    members = [*map(project.participant, study.members)]
    local = [*filter(project.is_local, members)]
    known = local_holders(project, name)[0] or [*filter(None, [study.label_holder])]
    holders = [*map(project.participant, known)] or [m for m in members if m not in local]
    answering = []
    for holder in holders:
        outside = [m for m in local if m.organisation != holder.organisation]
        if outside:
            yield from _from_outside(project, name, outside[0], holder)
        answering += [(member, holder) for member in outside]
        answering += [(holder, project.role(Kind.ANLF))] * (holder in local)
    if not all(serves(study, member, caller) for member, caller in answering):
        yield "the AnLF gets no scores without `serve_anlf = true`"


def _from_outside(project: Project, name: str, member: Role, holder: Role) -> Iterator[str]:
    study = project.vertical(name)
    if not accepts_label_holder(project, study, member, holder.name):
        yield f'{holder.name} may not train without `label_holder = "{holder.name}"`'
    if (trained_on := f"{holder.name}.{study.members[holder.name]}") not in study.predict:
        yield f"{holder.name} may score no dataset that `predict` lacks, such as {trained_on}"
