"""Registers the deployments, starts what is due, and the retraining that the MTLF asks for.

Prefect's own runner would apply each deployment again, and start Python anew for every run.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectNotFound
from prefect.states import Pending
from prefect.workers.process import ProcessWorker

from fl_metrics.mtlf.client import MtlfClient
from flows.nef.requests import Requests
from flows.orchestrator import backlog, liveness, requested
from flows.orchestrator.deployments import Deployments
from flows.orchestrator.ownership import Ownership
from flows.runtime import launch
from flows.runtime.events import Request
from infra.config.project import Project
from infra.errors import NwfedError, describe
from infra.node import Node
from infra.roles import Kind
from infra.runtime.threads import in_background

_log = logging.getLogger(__name__)
_POLL_SECONDS = 1
_RUNS_AT_ONCE = 5


class _Runner:
    def __init__(self, client: SyncPrefectClient, project: Project) -> None:
        self._client, self._project = client, project
        self._node = Node(project, project.role(Kind.COORDINATOR))
        self._deployments = Deployments(client, project)
        in_background(self._deployments.ownership.keep_answering)
        self._wanted = self._deployments.follow(project)
        self._going: set[UUID] = set()

    def catch_up(self) -> None:
        """Only at the start, not at each edit: a study may be back in a minute."""
        self._deployments.remove_all_but(self._wanted)
        if not self._project.coordinator.work_pool:
            backlog.requeue_claimed(self._client, self._wanted)
        backlog.skip_missed(self._client, self._wanted)

    def poll(self) -> None:
        self._deployments.ownership.claim()  # A copy may have taken over while we were cut off.
        if not self._project.coordinator.work_pool:
            self._start_what_is_due()
        if (current := self._node.project) is not self._project:
            self._wanted, self._project = self._deployments.follow(current), current
        backlog.resume_timed_out(self._client, self._wanted)
        liveness.conclude_abandoned(self._project)
        requested.advance(self._client, self._deployments, Requests(self._node))
        if any(study.retrain_on_drift for study in self._project.studies.values()):
            self._retrain()

    def _start_what_is_due(self) -> None:
        due = self._client.get_scheduled_flow_runs_for_deployments(self._wanted, datetime.now(UTC))
        for run in due:
            if run.id not in self._going and len(self._going) < _RUNS_AT_ONCE:
                # Prefect refuses while the deployment's concurrency limit is reached.
                claim: Any = self._client.set_flow_run_state(run.id, Pending())
                if claim.state and claim.state.is_pending() and claim.status != "ABORT":
                    self._going.add(run.id)
                    in_background(self._see_through, run.id)

    def _see_through(self, run_id: UUID) -> None:
        try:
            launch.run(self._project, Request(scheduled=run_id), lambda event: None)
        except (NwfedError, OSError):
            liveness.conclude(self._client, run_id)
        finally:
            self._going.remove(run_id)

    def _retrain(self) -> None:
        mtlf = MtlfClient(self._node)
        for request in mtlf.retraining_requests():
            if deployment := self._deployments.find("train", request.study):
                self._client.create_flow_run_from_deployment(
                    deployment.id,
                    name=f"retrain {request.study}",
                    idempotency_key=f"drift-{request.id}",
                    tags=["drift"],
                )
            mtlf.acknowledge(request)


def serve(project: Project, ready: Callable[[], None]) -> None:
    """With a `work_pool`, the pool's workers run the flows, and this process only the rest."""
    with get_client(sync_client=True) as client:
        if pool := project.coordinator.work_pool:
            _create_pool(client, pool)
        runner = _Runner(client, project)
        runner.catch_up()
        ready()
        while True:
            try:
                runner.poll()
            except Exception as error:  # noqa: BLE001 - Prefect or the MTLF may be restarting.
                _log.warning("polling failed: %s", describe(error))
            time.sleep(_POLL_SECONDS)


def work(project: Project, ready: Callable[[], None]) -> None:
    """A worker of the file's `work_pool`."""
    with get_client(sync_client=True) as client:
        Ownership(client, project).claim()
    ready()
    asyncio.run(ProcessWorker(str(project.coordinator.work_pool)).start())


def _create_pool(client: SyncPrefectClient, name: str) -> None:
    with suppress(ObjectNotFound):
        client.read_work_pool(name)
        return
    template = ProcessWorker.get_default_base_job_template()
    client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))
