"""Errors that may be shown to a user, sent to a peer and stored by Prefect.

Their text names a cause and, where there is one, the fix. It never holds an identifier, a cell's
value, a key or a local metric. Any other exception might, so only `describe` may render it.
"""

import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path


class NwfedError(Exception):
    """The run failed. `status` and `cause` are its ProblemDetails (TS 29.500, clause 5.2.7)."""

    exit_status = 1
    status = 500
    cause = "SYSTEM_FAILURE"
    retry_after = 0  # Seconds, where a peer has asked for a pause.

    def __init__(self, message: str, *, status: int | None = None, cause: str | None = None):
        super().__init__(message)
        self.status = status or self.status
        self.cause = cause or self.cause


class InputError(NwfedError):
    """The user's configuration, data or arguments are wrong."""

    exit_status = 2
    status = 422
    cause = "WRONG_INPUT"


class KeyDestroyedError(InputError):
    cause = "KEY_DESTROYED"


class DataChangedError(InputError):
    """A participant's rows are no longer those with which the training began."""

    cause = "DATA_CHANGED"


class ManyInputErrors(InputError):
    """All that is wrong with one input, so that one pass can mend it."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n  ".join(problems))
        self.problems = problems


class PeerError(NwfedError):
    """Another role sent something that breaks the protocol, or reported a failure."""

    status = 400
    cause = "INVALID_MSG_FORMAT"


class ForbiddenError(NwfedError):
    """The caller is known, but may not do this."""

    status = 403
    cause = "NOT_AUTHORIZED"


class RequirementsNotMetError(ForbiddenError):
    cause = "VFL_REQS_NOT_MET"


class ParticipationDiffersError(ForbiddenError):
    """A participant offered its key before it knew whether it has rows, so it needs a new one."""

    cause = "PARTICIPATION_DIFFERS"


class NotFoundError(NwfedError):
    status = 404
    cause = "RESOURCE_NOT_FOUND"


class NoSubscriptionError(NotFoundError):
    cause = "SUBSCRIPTION_NOT_FOUND"


class UnreachableError(NwfedError):
    """Another role is down or silent. It may come back."""

    status = 504
    cause = "TARGET_NF_NOT_REACHABLE"


class StalledError(UnreachableError):
    """It neither answered nor refused, so the link may be at fault."""


class OtherCopyError(UnreachableError):
    """Who answered belongs to another copy of this project's folder."""

    status = 421
    cause = "OTHER_COPY_OF_PROJECT"


class CancelledError(NwfedError):
    status = 409
    cause = "CANCELLED"


@contextmanager
def if_invalid(error: NwfedError) -> Iterator[None]:
    """Raise that in place of pydantic's own error, which would quote the input."""
    from pydantic import ValidationError  # Slow to import, and `nwfed --help` needs this module.

    try:
        yield
    except ValidationError:
        raise error from None


def validating(sender: object, what: str) -> AbstractContextManager[None]:
    return if_invalid(PeerError(f"{sender} sent {what}"))


@contextmanager
def panics_as_errors() -> Iterator[None]:
    """A panic in Polars is no Exception, so it would pass every handler, and may quote data."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise NwfedError(describe(error)) from None


def missing_extra(name: str) -> InputError:
    return InputError(f"this needs the extra `{name}`; in nwfed's folder, pip install '.[{name}]'")


def printable(text: str) -> str:
    """As one line, without control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in text)


def describe(error: BaseException) -> str:
    """Text that is safe to show: ours as it is, any other error by its type and place."""
    if isinstance(error, NwfedError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    trail = " > ".join(f"{'/'.join(Path(f.filename).parts[-2:])}:{f.lineno}" for f in frames)
    return f"unexpected {type(error).__name__} at {trail}"
