"""One deployment for each flow of each study. What users change in the UI outlives a restart."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from flows import studies, vault
from infra.config.project import Project

TAG = "nwfed"
OURS = DeploymentFilter.model_validate({"tags": {"all_": [TAG]}})
_FROM_THE_FILE = "nwfed-toml"  # The slug of the schedule that a study's `schedule` key sets.

Apply = Callable[[RunnerDeployment], Awaitable[UUID]]


class Deployments:
    def __init__(self, client: PrefectClient, apply: Apply) -> None:
        self._client, self._apply = client, apply
        # Applying one drops its upcoming runs until the scheduler's next pass, so it is done once.
        self._applied: set[UUID] = set()

    async def follow(self, project: Project) -> None:
        wanted = {}
        for flow, name, parameters, cron in _wanted(project):
            deployment = await self._register(project, flow, name, parameters)
            wanted[deployment] = cron
        for known in await self._client.read_deployments(deployment_filter=OURS):
            await self._schedule(known, wanted.get(known.id))

    async def remove_the_rest(self) -> None:
        """Those of studies that have left the file, unless someone scheduled them in the UI."""
        for known in await self._client.read_deployments(deployment_filter=OURS):
            if known.id not in self._applied and not known.schedules:
                await self._client.delete_deployment(known.id)

    async def _register(
        self, project: Project, flow: Flow[..., Any], name: str, parameters: dict[str, Any]
    ) -> UUID:
        try:
            known = await self._client.read_deployment_by_name(f"{flow.name}/{name}")
        except ObjectNotFound:
            known = None
        if known and known.id in self._applied:
            return known.id
        deployment = await flow.ato_deployment(
            name,
            paused=bool(known and known.paused),
            parameters=parameters | (known.parameters if known else {}),
            tags=[TAG],
            description=(flow.description or "").partition("\n")[0],
            work_pool_name=project.coordinator.work_pool,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.model_fields_set.discard("schedules")  # Or its empty list replaces them.
        self._applied.add(applied := await self._apply(deployment))
        return applied

    async def _schedule(self, known: DeploymentResponse, cron: str | None) -> None:
        wanted = CronSchedule(cron=cron, timezone="UTC") if cron else None
        present = next((s for s in known.schedules if s.slug == _FROM_THE_FILE), None)
        if present and not wanted:
            await self._client.delete_deployment_schedule(known.id, present.id)
        elif wanted and not present:
            new = DeploymentScheduleCreate(schedule=wanted, slug=_FROM_THE_FILE)
            await self._client.create_deployment_schedules(known.id, [new])
        elif present and present.schedule != wanted:
            await self._client.update_deployment_schedule(known.id, present.id, schedule=wanted)


def _wanted(project: Project) -> Iterator[tuple[Flow[..., Any], str, dict[str, Any], str | None]]:
    for name, study in project.studies.items():
        yield studies.train, name, {"study": name, "warm_start": True}, study.schedule
        if study.kind == "vertical":
            for flow in (studies.align, studies.predict, vault.rotate_key):
                yield flow, name, {"study": name}, None
    if any(study.kind == "vertical" for study in project.studies.values()):
        yield vault.audit, "mapping-log", {}, None
