"""Builds X.509 certificates. The subject is O = organisation, OU = kind, CN = name."""

import hashlib
import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from infra.errors import InputError
from infra.roles import Kind, Role

Key = ec.EllipticCurvePrivateKey
CLOCK_SKEW = timedelta(hours=1)
CA_LIFE = timedelta(days=3650)
ROLE_LIFE = timedelta(days=365)
_SUBJECT = (NameOID.ORGANIZATION_NAME, NameOID.ORGANIZATIONAL_UNIT_NAME, NameOID.COMMON_NAME)


def now() -> datetime:
    return datetime.now(UTC)


def clock() -> str:
    return f"the clock here, which says {now():%Y-%m-%d %H:%M} UTC,"


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: Key) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(Encoding.PEM)


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex(" ", 4)


def server_name(role: Role) -> str:
    """The TLS name of a role, so that a handshake proves who answers, at whatever address."""
    digest = hashlib.sha256(f"{role.organisation}/{role.kind}/{role.name}".encode())
    return f"{digest.hexdigest()[:40]}.nwfed.invalid"


def subject(certificate: x509.Certificate) -> tuple[str, ...]:
    """Organisation, kind and name; ValueError if the subject has another shape."""
    found = (certificate.subject.get_attributes_for_oid(oid) for oid in _SUBJECT)
    return tuple(str(attribute.value) for (attribute,) in found)


def role_of(certificate: x509.Certificate) -> Role:
    organisation, kind, name = subject(certificate)
    return Role(organisation, Kind(kind), name)


def names(role: Role, hosts: Iterable[str]) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName(map(_general_name, [server_name(role), *sorted(hosts)]))


def hosts_of(certificate_pem: bytes) -> set[str]:
    certificate = x509.load_pem_x509_certificate(certificate_pem)
    found = (e.value for e in certificate.extensions)
    lists = (value for value in found if isinstance(value, x509.SubjectAlternativeName))
    return {str(name.value).lower() for listed in lists for name in listed}


def new_authority(organisation: str, key: Key) -> x509.Certificate:
    name = _name(organisation, "nwfed", "CA")
    return (
        _builder(name, name, key, CA_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
        .sign(key, hashes.SHA256())
    )


def new_certificate(
    role: Role, hosts: Iterable[str], key: Key, authority: x509.Certificate, authority_key: Key
) -> x509.Certificate:
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return (
        _builder(_name(role.organisation, role.kind, role.name), authority.subject, key, ROLE_LIFE)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        .add_extension(issuer, critical=False)
        .add_extension(names(role, hosts), critical=False)
        .sign(authority_key, hashes.SHA256())
    )


def _name(*values: str) -> x509.Name:
    return x509.Name(map(x509.NameAttribute, _SUBJECT, map(str, values)))


def _general_name(host: str) -> x509.GeneralName:
    if not host.isascii():
        raise InputError(f"a certificate cannot name the host {host!r}; write its xn-- form")
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    name: x509.Name, issuer: x509.Name, key: Key, life: timedelta
) -> x509.CertificateBuilder:
    today = now()
    return x509.CertificateBuilder(
        issuer,
        name,
        key.public_key(),
        x509.random_serial_number(),
        today - CLOCK_SKEW,
        today + life,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
