"""The CAs that this machine has pinned, and the keys of those it made itself.

A certificate proves a role only if the CA pinned for that role's organisation signed it, so no
organisation can speak for another. Files are read on use: a change applies to the next request.
"""

import hashlib
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import cast
from uuid import UUID

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from infra.config.base import NAME
from infra.errors import ForbiddenError, InputError
from infra.roles import GUESTS, Role
from infra.storage import checked, inventory
from infra.storage.checked import DamagedError
from infra.storage.files import locked, private_folder, write_private
from infra.trust import certificates, files

# Keeps what roles sign apart from the TLS handshakes that the same keys sign.
SIGNATURE_LABEL = b"nwfed signature v1\0"
ECDSA = ec.ECDSA(hashes.SHA256())


class Trust:
    def __init__(self, state: Path) -> None:
        self.folder = private_folder(state) / "trust"

    @property
    def organisations(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.pem"))

    def authority(self, organisation: str) -> bytes:
        pin = self.pin(organisation)
        try:
            return _authority_pem(pin.read_bytes())
        except FileNotFoundError:
            raise InputError(
                f"the CA of {organisation} is not pinned here; have them run "
                "`nwfed trust export`, and pass that file to `nwfed trust add`"
            ) from None
        except files.UNREADABLE:
            again = f"pass the `nwfed trust export` of {organisation} to `nwfed trust add` again"
            remedy = "run `nwfed trust renew`" if self.can_issue(organisation) else again
            raise _damaged(pin, remedy) from None

    def authority_key(self, organisation: str) -> certificates.Key:
        authority = files.authority(self.authority(organisation))
        try:
            return files.key_of(authority, self._key(organisation).read_bytes())
        except files.UNREADABLE:
            raise _damaged(self._key(organisation), new_ca_remedy(organisation)) from None

    def instance_id(self, role: Role) -> UUID:
        """Known to all who pinned the role's CA, and distinct between projects at one NRF."""
        digest = hashlib.sha256(self.authority(role.organisation) + role.label.encode()).digest()
        return UUID(bytes=digest[:16], version=4)  # TS 29.571 allows no other version.

    def can_issue(self, organisation: str) -> bool:
        return self._key(organisation).exists()

    def create(self, organisation: str) -> None:
        """Make that organisation's CA, unless one is pinned already."""
        if self.pin(organisation).exists():
            return
        inventory.require(self.folder.parent, [self.pin(organisation)])
        with locked(self.folder / "lock"):
            if not self.pin(organisation).exists():
                key = certificates.new_key()
                write_private(self._key(organisation), certificates.key_pem(key))
                authority = certificates.new_authority(organisation, key)
                write_private(self.pin(organisation), certificates.pem(authority))

    def issue(self, role: Role, hosts: Iterable[str]) -> bytes:
        """A new key, its certificate and the CA's, as one PEM file."""
        authority = self.authority(role.organisation)
        if not self.can_issue(role.organisation):
            if role.kind in GUESTS:
                raise InputError(
                    f"this is for the {role.kind}s of {role.organisation}, whose CA key is not on "
                    f"this machine. If you are one, run `nwfed trust issue {role.kind} "
                    f"{role.name}` where it is, and `nwfed trust add` here"
                )
            raise InputError(
                f"{role} needs a certificate from {role.organisation}, whose CA key is not on "
                f"this machine; run `nwfed trust issue {role.kind} {role.name}` where it is, and "
                "`nwfed trust add` here. If that role runs elsewhere, give its section an address"
            )
        if self._is_revoked(role, certificates.now().replace(microsecond=0)):
            time.sleep(1)  # Certificates are dated in whole seconds.
        key, signer = certificates.new_key(), self.authority_key(role.organisation)
        issuer = files.authority(authority)
        certificate = certificates.new_certificate(role, hosts, key, issuer, signer)
        return certificates.key_pem(key) + certificates.pem(certificate) + authority

    def add(self, authority: x509.Certificate) -> str:
        """It takes the place of a damaged pin, but of no other."""
        organisation, *rest = certificates.subject(authority)
        if rest != ["nwfed", "CA"] or not re.fullmatch(NAME, organisation):
            raise ValueError("not one of our CAs")
        content = _authority_pem(certificates.pem(authority))
        if self.is_pinned(organisation) and self.authority(organisation) != content:
            raise InputError(
                f"another CA is pinned for {organisation}; "
                f"to replace it, first run `nwfed trust remove {organisation}`"
            )
        write_private(self.pin(organisation), content)
        return organisation

    def is_pinned(self, organisation: str) -> bool:
        try:
            return bool(self.authority(organisation))
        except (InputError, DamagedError):
            return False

    def recover(self, organisation: str, copy: x509.Certificate) -> None:
        """Pin that copy of our own CA's certificate, if it belongs to the CA's key."""
        with suppress(FileNotFoundError, *files.UNREADABLE):
            files.key_of(copy, self._key(organisation).read_bytes())
            self.add(copy)

    def remove(self, organisation: str) -> None:
        self.pin(organisation).unlink(missing_ok=True)
        inventory.forget(self.folder.parent, self.pin(organisation))
        # Set aside, not deleted: certificates that others rely on cannot be renewed without it.
        if self.can_issue(organisation):
            stamp = f"{certificates.now():%Y%m%dT%H%M%S}"
            self._key(organisation).rename(self.folder / f"{organisation}.removed-{stamp}")

    def revoke(self, role: Role) -> None:
        """Refuse every certificate issued to that role until now."""
        checked.write(self._revocation(role), certificates.now().isoformat().encode())

    def identify(self, certificate_pem: bytes) -> Role:
        try:
            certificate, role = _parse(certificate_pem)
            _check_issuer(certificate, self.authority(role.organisation))
        except (*files.UNREADABLE, InputError):
            raise ForbiddenError("the certificate is not from a pinned organisation") from None
        start = certificate.not_valid_before_utc
        if certificates.now() < start:
            raise ForbiddenError(
                f"the certificate of {role} is from the future: {certificates.clock()} is "
                "behind, or its issuer's was ahead"
            )
        if certificates.now() > certificate.not_valid_after_utc:
            raise ForbiddenError(
                f"the certificate of {role} is out of date: renew it, unless "
                f"{certificates.clock()} is ahead"
            )
        if self._is_revoked(role, start + certificates.CLOCK_SKEW):
            raise ForbiddenError(f"the certificate of {role} is revoked")
        return role

    def verify(self, certificate_pem: bytes, signature: bytes, data: bytes) -> Role:
        """The role that signed `data`."""
        role = self.identify(certificate_pem)
        key = _parse(certificate_pem)[0].public_key()
        try:
            cast(ec.EllipticCurvePublicKey, key).verify(signature, SIGNATURE_LABEL + data, ECDSA)
        except (InvalidSignature, TypeError):
            raise ForbiddenError(f"the signature is not that of {role}") from None
        return role

    def _is_revoked(self, role: Role, issued: datetime) -> bool:
        if not (revocation := self._revocation(role)).exists():
            return False
        remedy = f"run `nwfed trust revoke {role.kind} {role.name}` again"
        return issued <= checked.read(revocation, _moment, remedy)

    def pin(self, organisation: str) -> Path:
        return self.folder / f"{organisation}.pem"

    def _key(self, organisation: str) -> Path:
        return self.folder / f"{organisation}.key"

    def _revocation(self, role: Role) -> Path:
        return self.folder / f"{role.organisation}.{role.label}.revoked"


def new_ca_remedy(organisation: str) -> str:
    return (
        f"{checked.RESTORE}, or run `nwfed trust renew --new-ca --organisation {organisation}` "
        "and have the other organisations pin the new CA"
    )


def _damaged(path: Path, remedy: str) -> DamagedError:
    return DamagedError(f"{path} is damaged; {remedy}")


def _moment(content: bytes) -> datetime:
    if (moment := datetime.fromisoformat(content.decode())).tzinfo is None:
        raise ValueError("it is cut short")
    return moment


@lru_cache(maxsize=256)
def _authority_pem(content: bytes) -> bytes:
    return certificates.pem(files.authority(content))


@lru_cache(maxsize=4096)
def _parse(certificate_pem: bytes) -> tuple[x509.Certificate, Role]:
    certificate = x509.load_pem_x509_certificate(certificate_pem)
    role = certificates.role_of(certificate)
    if not all(re.fullmatch(NAME, part) for part in (role.organisation, role.name)):
        raise ValueError("a name that could not be ours")
    return certificate, role


@lru_cache(maxsize=4096)
def _check_issuer(certificate: x509.Certificate, authority_pem: bytes) -> None:
    certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(authority_pem))
