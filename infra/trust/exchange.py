"""The files that administrators hand to each other."""

from pathlib import Path

from cryptography import x509

from infra.config.project import Project
from infra.errors import InputError
from infra.roles import Kind
from infra.storage.files import write_private
from infra.trust import authorities, certificates, files
from infra.trust.identity import identity_file
from infra.trust.store import Trust


def own_organisation(project: Project, chosen: str | None) -> str:
    """The one that runs roles here; of several, the coordinator's. Its CA is made if need be."""
    local = sorted({role.organisation for role in project.local_roles})
    coordinators = project.role(Kind.COORDINATOR).organisation
    organisation = chosen or (local[0] if len(local) == 1 else coordinators)
    if organisation in local:
        authorities.ensure(project, organisation)
    elif not chosen:
        raise InputError("say which organisation you mean, with --organisation")
    return organisation


def describe_pin(trust: Trust, organisation: str) -> str:
    authority = x509.load_pem_x509_certificate(trust.authority(organisation))
    return (
        f"{organisation}{' (ours)' if trust.can_issue(organisation) else ''}, "
        f"until {authority.not_valid_after_utc:%Y-%m-%d}\n"
        f"  SHA-256 {certificates.fingerprint(authority)}"
    )


def export_authority(project: Project, chosen: str | None, output: Path) -> str:
    trust, organisation = Trust(project.state), own_organisation(project, chosen)
    output.write_bytes(trust.authority(organisation))
    return f"Wrote {output}: the CA of {describe_pin(trust, organisation)}"


def add(project: Project, file: Path) -> str:
    trust, content = Trust(project.state), file.read_bytes()
    try:
        *issued, authority = x509.load_pem_x509_certificates(content)
        if issued:
            files.credentials(content)
        organisation = trust.add(authority)
    except files.UNREADABLE:
        raise InputError(
            f"{file} is not a whole file from `nwfed trust export` or `trust issue`"
        ) from None
    lines = [f"Pinned the CA of {describe_pin(trust, organisation)}"]
    if issued:
        role = trust.identify(certificates.pem(issued[0]))
        write_private(identity_file(project.state, role), content)
        lines.append(f"Installed the certificate of {role}; delete {file}, which holds its key.")
    elif trust.can_issue(organisation):
        lines.append("That is your own CA. Send this file to your partners, and add theirs.")
    else:
        lines.append("Compare that fingerprint with its owner over another channel.")
    return "\n".join(lines)
