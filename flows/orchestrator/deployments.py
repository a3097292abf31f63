"""One deployment for each flow of each study. What users change in the UI outlives a restart.

A deployment that exists is never applied again: that would reset its tags, description and limits,
and drop its upcoming runs. Its `version` names the project that owns it.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound

from flows import studies, vault
from flows.orchestrator.ownership import PRODUCT, Ownership
from infra.config.project import Project

FLOWS: dict[str, Flow[..., Any]] = {
    flow.name: flow
    for flow in (studies.align, studies.train, studies.predict, vault.rotate_key, vault.audit)
}
_FROM_THE_FILE = "nwfed-toml"  # The slug of the schedule that a study's `schedule` key sets.


class Deployments:
    def __init__(self, client: SyncPrefectClient, project: Project) -> None:
        self._client = client
        self.ownership = Ownership(client, project)
        self.ownership.claim()
        self._owner = self.ownership.name

    def find(self, flow: str, name: str) -> DeploymentResponse | None:
        for candidate in self._names(name):
            found = self._read(flow, candidate)
            if found and self._may_use(found):
                return found
        return None

    def follow(self, project: Project) -> list[UUID]:
        """Returns the deployments that the file asks for."""
        wanted = {}
        for flow, name, parameters, cron in _wanted(project):
            wanted[self._register(project, flow, name, parameters)] = cron
        for known in self._own():
            self._schedule(known, wanted.get(known.id))
        return [*wanted]

    def remove_all_but(self, wanted: list[UUID]) -> None:
        """One that someone scheduled in the UI waits for its study to return."""
        for known in self._own():
            if known.id not in wanted and not known.schedules:
                self._client.delete_deployment(known.id)

    def _names(self, name: str) -> tuple[str, str]:
        """The second is for where another project has taken the first."""
        return name, f"{name}.{self._owner}"

    def _may_use(self, deployment: DeploymentResponse) -> bool:
        version = deployment.version or ""
        unowned = PRODUCT in deployment.tags and not version.startswith(PRODUCT)
        return version == self._owner or unowned

    def _read(self, flow: str, name: str) -> DeploymentResponse | None:
        with suppress(ObjectNotFound):
            return self._client.read_deployment_by_name(f"{flow}/{name}")
        return None

    def _own(self) -> list[DeploymentResponse]:
        every: list[DeploymentResponse] = []
        while page := self._client.read_deployments(offset=len(every)):
            every += page
        return [deployment for deployment in every if deployment.version == self._owner]

    def _register(
        self, project: Project, flow: Flow[..., Any], name: str, parameters: dict[str, Any]
    ) -> UUID:
        ours: dict[str, Any] = {
            "version": self._owner,
            "entrypoint": f"{flow.fn.__module__}.{flow.fn.__name__}",
            "parameter_openapi_schema": flow.parameters.model_dump_for_openapi(),
            "work_pool_name": project.coordinator.work_pool,
        }
        if known := self.find(flow.name, name):
            if any(getattr(known, key) != value for key, value in ours.items() if value):
                self._client.update_deployment(known.id, DeploymentUpdate(**ours))
            return known.id
        plain, qualified = self._names(name)
        return self._client.create_deployment(
            self._client.create_flow(flow),
            qualified if self._read(flow.name, plain) else plain,
            parameters=parameters,
            tags=[PRODUCT],
            description=(flow.description or "").partition("\n")[0],
            enforce_parameter_schema=True,
            **ours,
        )

    def _schedule(self, known: DeploymentResponse, cron: str | None) -> None:
        wanted = CronSchedule(cron=cron, timezone="UTC") if cron else None
        present = next((s for s in known.schedules if s.slug == _FROM_THE_FILE), None)
        if present and not wanted:
            self._client.delete_deployment_schedule(known.id, present.id)
        elif wanted and not present:
            new = DeploymentScheduleCreate(schedule=wanted, slug=_FROM_THE_FILE)
            self._client.create_deployment_schedules(known.id, [new])
        elif present and present.schedule != wanted:
            self._client.update_deployment_schedule(known.id, present.id, schedule=wanted)


def _wanted(project: Project) -> Iterator[tuple[Flow[..., Any], str, dict[str, Any], str | None]]:
    for name, study in project.studies.items():
        yield studies.train, name, {"study": name, "warm_start": True}, study.schedule
        yield studies.predict, name, {"study": name}, None
        if study.kind == "vertical":
            for flow in (studies.align, vault.rotate_key):
                yield flow, name, {"study": name}, None
    if project.vertical_members:
        yield vault.audit, "mapping-log", {}, None
