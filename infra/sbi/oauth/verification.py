"""Demands an access token at an MTLF or AnLF whose section has `require_tokens`.

A token is one more check. The certificate still says who calls, and the file what they may do.
"""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jwt
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from infra.errors import ForbiddenError, InputError
from infra.http.bearer import TokenError
from infra.node import Node
from infra.roles import Kind, Role
from infra.sbi.oauth.claims import AccessTokenClaims, confirmation
from infra.trust.certificates import pem
from infra.trust.files import UNREADABLE

# For a consumer's calls outside the standard, such as downloads and predictions.
_OWN_SCOPE = {Kind.MTLF: "nnwdaf-mlmodelprovision", Kind.ANLF: "nnwdaf-analyticsinfo"}
# Callbacks carry no token (TS 29.500, clause 6.7.3).
_EXEMPT = re.compile(r"/health|/openapi\.json|/nwfed/v1/[a-z-]+-(reports|notifications)(/.*)?")
_LEEWAY_SECONDS = 5
_FAULTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired, or a clock is wrong",
    jwt.ImmatureSignatureError: "is from the future, so a clock is wrong",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.InvalidAudienceError: "is for another audience",
}


def authorise(
    node: Node, caller: Role, certificate: bytes | None, path: str, headers: Mapping[str, str]
) -> list[str] | None:
    """The Analytics IDs to which the request's token limits it, if any."""
    if (scope := _needed_scope(node, caller, path)) is None:
        return None
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise TokenError(f"this needs an access token for {scope} from the NRF", scope, None)
    try:
        claims = _verified(node, token.strip())
    except (jwt.PyJWTError, ForbiddenError, LookupError, *UNREADABLE) as error:
        fault = _FAULTS.get(type(error), "is malformed, or not signed by the NRF")
        raise TokenError(f"the access token {fault}", scope, "invalid_token") from None
    is_stolen = claims.cnf and claims.cnf != (certificate and confirmation(certificate))
    is_role = node.project.lists(caller)
    if is_stolen or (is_role and claims.sub != str(node.trust.instance_id(caller))):
        raise TokenError("the access token was issued to another", scope, "invalid_token")
    if scope not in claims.scope.split():
        raise TokenError(f"the access token is not for {scope}", scope, "insufficient_scope")
    return claims.analyticsIdList


def token_key(path: Path) -> rsa.RSAPublicKey | ec.EllipticCurvePublicKey:
    """That of a real NRF, from its certificate or its public key."""
    try:
        content = path.read_bytes()
        if b"CERTIFICATE" in content:
            key: object = x509.load_pem_x509_certificate(content).public_key()
        else:
            key = load_pem_public_key(content)
    except (OSError, *UNREADABLE):
        key = None
    if not isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey):
        raise InputError(
            f"nrf.token_key: {path} must hold an RSA or EC certificate or public key, as PEM",
            status=500,
        )
    return key


def _needed_scope(node: Node, caller: Role, path: str) -> str | None:
    if node.role.kind not in _OWN_SCOPE or _EXEMPT.fullmatch(path):
        return None
    if not getattr(node.project, node.role.kind).require_tokens:
        return None
    if api := re.match("/(nnwdaf-[a-z]+)/", path):
        return api[1]
    return _OWN_SCOPE[node.role.kind] if caller.kind is Kind.CONSUMER else None


def _verified(node: Node, token: str) -> AccessTokenClaims:
    nrf = node.project.nrf
    key: Any
    if nrf.token_key:
        key, issuer = token_key(nrf.token_key), nrf.token_issuer
    else:
        role = node.project.role(Kind.NRF)
        signer = x509.load_der_x509_certificate(
            base64.b64decode(jwt.get_unverified_header(token)["x5c"][0])
        )
        if node.trust.identify(pem(signer)) != role:
            raise jwt.InvalidSignatureError
        key, issuer = signer.public_key(), str(node.trust.instance_id(role))
    # The key decides the algorithm, never the token.
    families = ("RS", "PS") if isinstance(key, rsa.RSAPublicKey) else ("ES",)
    claims = jwt.decode(
        token,
        key,
        algorithms=[f"{family}{bits}" for family in families for bits in (256, 384, 512)],
        audience=["NWDAF", str(node.trust.instance_id(node.role))],
        issuer=issuer,
        leeway=_LEEWAY_SECONDS,
        options={"require": ["iss", "sub", "aud", "exp"]},
    )
    return AccessTokenClaims.model_validate(claims)
