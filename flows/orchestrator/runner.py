"""Registers the deployments, runs what is due, and starts the retraining that the MTLF asks for."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.workers.process import ProcessWorker

from fl_metrics.mtlf.client import MtlfClient
from flows.orchestrator import backlog, liveness
from flows.orchestrator.deployments import TAG, Deployments
from infra.config.project import Project
from infra.errors import describe
from infra.node import Node
from infra.roles import Kind

_log = logging.getLogger(__name__)
_POLL_SECONDS = 1
_UPKEEP_SECONDS = 2


async def serve(project: Project, ready: Callable[[], None]) -> None:
    """With a `work_pool`, the pool's workers run the flows, and this process only the rest."""
    node, pool = Node(project, project.role(Kind.COORDINATOR)), project.coordinator.work_pool
    runner = Runner(TAG, query_seconds=_POLL_SECONDS, pause_on_shutdown=False)

    async def register() -> Project:
        await deployments.follow(current := node.project)
        return current

    async def keep_up(registered: Project) -> None:
        while True:
            try:
                if node.project is not registered:
                    registered = await register()
                await asyncio.to_thread(liveness.mark_crashed, project)
                await _retrain(node, client)
            except Exception as error:  # noqa: BLE001 - Prefect or the MTLF may be restarting.
                _log.warning("upkeep failed: %s", describe(error))
            await asyncio.sleep(_UPKEEP_SECONDS)

    async with get_client() as client:
        deployments = Deployments(
            client, RunnerDeployment.aapply if pool else runner.aadd_deployment
        )
        await (_create_pool(client, pool) if pool else backlog.requeue_claimed(client))
        await backlog.skip_missed(client)
        registered = await register()
        await deployments.remove_the_rest()  # Not at each edit: a study may be back in a minute.
        upkeep = asyncio.create_task(keep_up(registered))
        ready()
        await (upkeep if pool else runner.start())


async def work(project: Project, ready: Callable[[], None]) -> None:
    """A worker of the file's `work_pool`."""
    ready()
    await ProcessWorker(str(project.coordinator.work_pool)).start()


async def _create_pool(client: PrefectClient, name: str) -> None:
    try:
        await client.read_work_pool(name)
    except ObjectNotFound:
        template = ProcessWorker.get_default_base_job_template()
        pool = WorkPoolCreate(name=name, type="process", base_job_template=template)
        await client.create_work_pool(pool)


async def _retrain(node: Node, client: PrefectClient) -> None:
    if not any(study.retrain_on_drift for study in node.project.studies.values()):
        return
    mtlf = MtlfClient(node)
    for request in await asyncio.to_thread(mtlf.retraining_requests):
        with suppress(ObjectNotFound):  # The study has left the file.
            deployment = await client.read_deployment_by_name(f"train/{request.study}")
            await client.create_flow_run_from_deployment(
                deployment.id, idempotency_key=f"drift-{request.id}", tags=["drift"]
            )
        await asyncio.to_thread(mtlf.acknowledge, request)
