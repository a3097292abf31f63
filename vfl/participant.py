"""A participant's server, and all that it holds in memory. A restart ends everything here."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Protocol

from fastapi import APIRouter, FastAPI

from idm.client.relay import Relays
from infra.config.project import Project
from infra.http import job_routes
from infra.node import Node
from infra.roles import Kind, Role
from infra.runtime.jobs import Jobs
from infra.runtime.link import Links
from infra.runtime.mailbox import Mailboxes


class OpenAlignment(Protocol):
    """One that may still be committed."""

    study: str
    predicts: bool

    @property
    def is_abandoned(self) -> bool: ...

    def stop(self) -> None: ...


class OpenTraining(Protocol):
    def close(self) -> None: ...


class ParticipantNode(Node):
    def __init__(self, project: Project, role: Role) -> None:
        super().__init__(project, role)
        self.jobs = Jobs(project.role(Kind.COORDINATOR))
        self.mailboxes = Mailboxes()
        self.links = Links(self)
        self.relays = Relays()
        self.open_alignments: dict[str, OpenAlignment] = {}
        self.trainings: dict[str, OpenTraining] = {}  # The latest of each study.
        self._arrivals: set[object] = set()

    def work_in_progress(self) -> set[object]:
        """All that may yet store an erased subscriber's rows.

        An alignment between two steps cannot, since an erasure ends its attempt at the vault.
        """
        return {*self.jobs.running(), *self._arrivals.copy()}

    @contextmanager
    def receiving(self) -> Iterator[None]:
        self._arrivals.add(arrival := object())
        try:
            yield
        finally:
            self._arrivals.remove(arrival)


def router(node: ParticipantNode) -> APIRouter:
    @asynccontextmanager
    async def accepting_links(app: FastAPI) -> AsyncIterator[None]:
        app.state.links = node.links
        yield

    routes = APIRouter(lifespan=accepting_links)
    routes.include_router(job_routes.router(node, node.jobs))
    return routes
