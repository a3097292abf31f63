"""What a failed call is raised as: the peer's own error, or what kept us from reaching it."""

from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import h2.exceptions
import httpx

from infra import errors
from infra.errors import InputError, NwfedError, PeerError, StalledError, UnreachableError
from infra.trust.certificates import clock

_STATUSES = {status.value for status in HTTPStatus if status >= 400}
_BY_CAUSE = {
    kind.cause: kind
    for kind in (
        errors.CancelledError,
        errors.DataChangedError,
        errors.KeyDestroyedError,
        errors.NoSubscriptionError,
        errors.OtherCopyError,
        errors.ParticipationDiffersError,
    )
}
_BY_STATUS: dict[int, type[NwfedError]] = {
    kind.status: kind
    for kind in (InputError, errors.ForbiddenError, errors.NotFoundError, UnreachableError)
}


class Remedies(NamedTuple):
    """What an error advises when TLS fails."""

    expired: str
    unknown: str
    refused: str


FOR_ROLES = Remedies(
    expired="it needs `nwfed trust renew`",
    unknown="check the address and `nwfed trust list`",
    refused="has not pinned our CA (`nwfed trust add`)",
)


def parse_problem(peer: str, status: int, cause: str, detail: str) -> NwfedError:
    """The error that a peer reported."""
    text = "\n".join(map(errors.printable, detail[:4000].split("\n")))
    kind = _BY_CAUSE.get(cause) or _BY_STATUS.get(status, PeerError)
    # A route that fails with this error answers with its status.
    return kind(f"{peer}: {text}", status=status if status in _STATUSES else 502, cause=cause)


def of_answer(peer: str, response: httpx.Response) -> NwfedError:
    status = response.status_code
    try:
        problem = dict(response.json())
    except (ValueError, TypeError, RecursionError):
        problem = {}
    # Without a `cause`, Open5GS gives the reason in `title`, and an OAuth2 server in `error`.
    explained = problem.get("cause") and problem.get("detail")
    members = ["detail"] if explained else ["title", "detail", "error", "error_description"]
    said = dict.fromkeys(str(problem[member]) for member in members if problem.get(member))
    detail = ": ".join(said) or f"HTTP status {status}"
    error = parse_problem(peer, status, str(problem.get("cause", "")), detail)
    with suppress(ValueError):  # TS 29.500 uses the header's form in seconds.
        error.retry_after = int(response.headers.get("retry-after", "")[:9])
    return error


def of_transport(
    peer: str, url: httpx.URL, error: Exception, timeout: float, remedies: Remedies
) -> UnreachableError:
    kind = StalledError if isinstance(error, httpx.TimeoutException) else UnreachableError
    return kind(f"{peer} {_describe(error, url.netloc.decode(), timeout, remedies)}")


def _describe(error: Exception, place: str, timeout: float, remedies: Remedies) -> str:
    if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
        return f"did not answer within {timeout:g} s"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        if "certificate has expired" in str(error):
            return (
                f"has a certificate that is out of date: {remedies.expired}, or {clock()} is ahead"
            )
        if "not yet valid" in str(error):
            return f"has a certificate from the future: {clock()} is behind, or its own is wrong"
        return f"is not who answers at its address; {remedies.unknown}"
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return f"cannot be reached at {place}; is it running, and is that port open?"
    if isinstance(error, h2.exceptions.ProtocolError):
        return "sent an answer that breaks HTTP/2"
    return (
        f"closed the connection: it stopped, {remedies.refused}, "
        "or by its clock our certificate is out of date"
    )
