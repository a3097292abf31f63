"""Brings the roles' standing faults into a run's warnings."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from pydantic import BaseModel

from infra.errors import NwfedError, printable
from infra.node import Node
from infra.roles import Role
from infra.runtime.runs import Run
from infra.runtime.threads import gather


class Health(BaseModel):
    warnings: list[str] = []


def warn_of_faults(node: Node, roles: Sequence[Role], run: Run) -> None:
    def ask(role: Role) -> list[str]:
        with suppress(NwfedError):  # The run itself waits for it, or says that it is down.
            return (
                node.client(role).ask(Health, "GET", "/health", timeout=3, retry_seconds=0).warnings
            )
        return []

    for role, warnings in zip(roles, gather([partial(ask, role) for role in roles]), strict=True):
        for text in warnings[:10]:
            run.warn(printable(f"{role}: {text[:1000]}"))
