"""What the roles on this machine need besides their data: CAs, addresses, optional packages."""

from collections.abc import Iterator
from importlib.util import find_spec

from infra.config.project import SERVICES, Project
from infra.errors import missing_extra
from infra.roles import Kind, Role
from infra.trust.store import Trust


def lacking(project: Project) -> Iterator[tuple[str, str]]:
    """The subject of each fault, and its cause."""
    # A Trust makes the folder of state, and checking leaves nothing behind.
    pinned = Trust(project.state).organisations if project.state.exists() else []
    for peer in sorted(_peers(project).difference(pinned)):
        remedy = "have them run `nwfed trust export`, and pass that file to `nwfed trust add`"
        yield f"organisation {peer}", f"its CA is not pinned here; {remedy}"
    for member in _unplaced(project):
        section = f"[participants.{member.name}]"
        yield (
            str(member),
            f"it has no datasets here, so it runs elsewhere; give {section} its address",
        )
    for key, extra, module in _extras(project):
        if not find_spec(module):
            yield key, str(missing_extra(extra))


def _peers(project: Project) -> set[str]:
    """The first start makes the CAs of the organisations that run here, so those are left out."""
    roles = [role for role in map(project.role, SERVICES) if project.section(role).is_remote]
    for study in project.studies.values():
        roles += [project.role(Kind.COORDINATOR), *map(project.participant, study.members)]
    return {r.organisation for r in roles} - {r.organisation for r in project.local_roles}


def _unplaced(project: Project) -> list[Role]:
    """The members that a role here must call, and that neither the file nor an NRF can locate."""
    if project.nrf.address or project.nrf.listen:
        return []
    coordinator, called = project.role(Kind.COORDINATOR), set[str]()
    for study in project.studies.values():
        is_member = any(project.is_local(project.participant(name)) for name in study.members)
        # In a horizontal study, only trees have the members call each other.
        is_direct = study.kind == "vertical" or study.model == "trees"
        if project.is_local(coordinator) or (is_member and is_direct):
            called.update(study.members)
    members = map(project.participant, sorted(called))
    return [
        each for each in members if not (project.is_local(each) or project.section(each).address)
    ]


def _extras(project: Project) -> Iterator[tuple[str, str, str]]:
    """Each key that needs an extra here, that extra, and the module that it brings."""
    scheme, is_url, _ = (project.idm.database or "").partition("://")
    if is_url and scheme.startswith("postgres") and project.is_local(project.role(Kind.IDM)):
        yield "idm.database", "postgres", "psycopg"
    for name, participant in project.participants.items():
        if participant.dask and not participant.is_remote:
            yield f"participants.{name}.dask", "dask", "distributed"
    for name, study in project.studies.items():
        roles = [project.role(Kind.COORDINATOR), *map(project.participant, study.members)]
        if study.kind == "horizontal" and study.privacy and any(map(project.is_local, roles)):
            yield f"studies.{name}.privacy", "privacy", "opendp"
