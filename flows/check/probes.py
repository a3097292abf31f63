"""`nwfed check --probe`: calls the NRF, the sources and the peers that the file names."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import partial

from idm.core import sources as bindings
from idm.core.polls import Poller
from infra.config.project import SERVICES, Project
from infra.errors import NwfedError, UnreachableError, validating
from infra.findings import Finding
from infra.node import Node
from infra.roles import Kind, Role
from infra.runtime.health import TOO_OLD, Health
from infra.sbi.nrf.messages import INSTANCES
from infra.sbi.nrf.profile import of_consumer
from infra.sbi.smf.subscription import Smf, SmfSubscription
from vfl.ingest import maintenance as datasets

_CLOCK_SKEW = timedelta(minutes=1)
# What is tried, as which local role, and how.
Target = tuple[str, Role, Callable[[Node, Finding], None]]


def targets(project: Project) -> Iterator[Target]:
    if not (local := project.local_roles):
        return
    if project.nrf.is_remote:
        yield "NRF", local[0], _nrf
    for role in local:
        if role.kind is Kind.IDM:
            for name in project.idm.sources:
                yield f"source {name}", role, partial(_bindings, name)
        if role.kind is Kind.PARTICIPANT:
            for name, dataset in project.participants[role.name].datasets.items():
                if smf := datasets.smf_of(name, dataset.source):
                    yield f"SMF of {role.name}.{name}", role, partial(_smf, smf)
    # Every peer admits a participant and the coordinator.
    caller = max(local, key=lambda role: role.kind in (Kind.COORDINATOR, Kind.PARTICIPANT))
    services = [role for role in map(project.role, SERVICES) if project.section(role).is_remote]
    members = {name for study in project.studies.values() for name in study.members}
    for peer in [*services, *map(project.participant, sorted(members))]:
        if peer.kind is not Kind.NRF and not project.is_local(peer):
            yield str(peer), caller, partial(_peer, peer)


def probe(project: Project) -> Iterator[Finding]:
    for subject, role, attempt in targets(project):
        finding = Finding(subject)
        try:
            with closing(Node(project, role)) as node:
                attempt(node, finding)
        except NwfedError as error:
            finding.problems.append(str(error))
        yield finding


def _nrf(node: Node, finding: Finding) -> None:
    call = partial(node.nrf.client.call, timeout=5, retry_seconds=0)
    nrf = node.project.nrf
    if nrf.ca or str(nrf.address).startswith("http://"):  # Ours takes only a role's own profile.
        key = uuid.uuid4()
        call("PUT", f"{INSTANCES}/{key}", json=of_consumer(node.project, node.role, key))
        call("DELETE", f"{INSTANCES}/{key}")
        finding.lines.append("it takes a registration")
    found = node.nrf.search("nnwdaf-mlmodeltraining", {})
    finding.lines.append(f"it answers a search; participants registered: {len(found)}")


def _smf(smf: Smf, node: Node, finding: Finding) -> None:
    with closing(SmfSubscription(node, "probe", smf)) as subscription:
        subscription.try_out()
    finding.lines.append(f"it takes a subscription to {', '.join(smf.events)}")


def _bindings(name: str, node: Node, finding: Finding) -> None:
    source = node.project.idm.sources[name]
    if source.kind == "smf":
        return _smf(bindings.smf_of(name, source), node, finding)
    with closing(Poller(node, name, source)) as poller:
        holdings = [holding for holding, _ in poller.poll() if holding.type in source.types]
    types = ", ".join(sorted({holding.type for holding in holdings})) or "no identifiers"
    finding.lines.append(f"{len({h.supi for h in holdings}):,} subscribers now, with {types}")
    return None


def _peer(peer: Role, node: Node, finding: Finding) -> None:
    try:
        answer = node.client(peer).call("GET", "/health", timeout=5, retry_seconds=0)
    except UnreachableError as error:  # Each side checks before it starts.
        finding.warnings.append(str(error))
        return
    finding.lines.append(f"it is at {node.address(peer)}, and admits {node.role}")
    with validating(peer, "a malformed Health"):
        if not Health.model_validate_json(answer.content).version:
            finding.problems.append(f"it {TOO_OLD}")
    skew = parsedate_to_datetime(answer.headers["date"]) - datetime.now(UTC)
    if abs(skew) > _CLOCK_SKEW:
        way = "ahead of" if skew > timedelta() else "behind"
        finding.warnings.append(f"its clock is {abs(skew).total_seconds():,.0f} s {way} ours")
