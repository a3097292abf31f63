"""Brings the roles' standing faults and versions into a run's warnings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from pydantic import BaseModel

from infra.errors import NwfedError, PeerError, printable
from infra.node import Node
from infra.roles import Role
from infra.runtime.runs import Run
from infra.runtime.threads import gather

TOO_OLD = "runs nwfed 0.1.0, which is too old for this version; upgrade it"


class Health(BaseModel):
    version: str | None = None  # 0.1.0 gives none.
    warnings: list[str] = []


def warn_of_faults(node: Node, roles: Sequence[Role], run: Run) -> list[str]:
    """Returns the warnings about roles that are too old."""

    def ask(role: Role) -> Health | None:
        with suppress(NwfedError):  # The run itself waits for it, or says that it is down.
            return node.client(role).ask(Health, "GET", "/health", timeout=3, retry_seconds=0)
        return None

    too_old = []
    for role, health in zip(roles, gather([partial(ask, role) for role in roles]), strict=True):
        for text in health.warnings[:10] if health else []:
            run.warn(printable(f"{role}: {text[:1000]}"))
        if health and not health.version:
            too_old.append(f"{role} {TOO_OLD}")
            run.warn(too_old[-1])
    return too_old


@contextmanager
def checking_health(node: Node, roles: Sequence[Role], run: Run) -> Iterator[None]:
    """A role that is too old stops no run that can do without it, but explains a broken one."""
    too_old = warn_of_faults(node, roles, run)
    try:
        yield
    except PeerError:
        if too_old:
            raise PeerError("\n".join(too_old)) from None
        raise
