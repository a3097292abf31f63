"""Takes one flow run through Prefect's engine, in this process."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import cast

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import actions, objects, responses
from prefect.client.schemas.objects import FlowRun
from prefect.context import SyncClientContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort, Pause
from prefect.flow_engine import run_flow
from prefect.logging.handlers import APILogWorker
from prefect.states import Pending
from prefect.utilities.callables import get_parameter_defaults
from pydantic import BaseModel

from flows.orchestrator import liveness, settings
from flows.orchestrator.deployments import FLOWS, Deployments
from flows.reports.page import templates
from flows.runtime.context import listener
from flows.runtime.events import Event, Request
from infra.config.project import Project

# None of these may compute when imported: a forked process lacks the threads of Polars' pool.
_PRELOADED = (
    "fl_metrics.horizontal.server.coordinator",
    "fl_metrics.horizontal.server.prediction",
    "prefect.task_engine",
    "prefect.utilities.visualization",
    "vfl.inference.coordinator",
    "vfl.training.coordinator",
)


def preload() -> None:
    """Do once, before forking, what every run would otherwise do first."""
    for module in _PRELOADED:
        import_module(module)
    for name in templates.list_templates():
        templates.get_template(name)
    schemas = [*vars(actions).values(), *vars(objects).values(), *vars(responses).values()]
    for schema in schemas:
        if isinstance(schema, type) and issubclass(schema, BaseModel) and schema is not BaseModel:
            schema.model_rebuild(raise_errors=False)


def execute(project: Project, request: Request, tell: Callable[[Event], None]) -> State | None:
    """The run's final state, or None if Prefect did not start it or it is paused."""
    if project.coordinator.prefect_url:
        settings.require_server()
    listener.set(tell)
    with SyncClientContext.get_or_create() as shared:  # Each new client loads the CA bundle.
        client = shared.client
        if request.scheduled:
            run = client.read_flow_run(request.scheduled)
            flow = FLOWS[client.read_flow(run.flow_id).name]
        else:
            run, flow = _create(client, project, request), FLOWS[request.flow]
        state: State | None = None
        is_paused = False
        try:
            with suppress(Abort):
                state = cast(State, run_flow(flow, flow_run=run, return_type="state"))
        except Pause:
            is_paused = True  # It may be running again already, in another process.
        finally:
            if not (is_paused or (state and state.is_final())):
                liveness.conclude(client, run.id)
            liveness.mark_ended(project, run.id)
    return state


def flush() -> None:
    """Tasks and logs reach the server in the background, and it may stop soon."""
    EventsWorker.drain_all(timeout=10)
    APILogWorker.drain_all(timeout=10)


def _create(client: SyncPrefectClient, project: Project, request: Request) -> FlowRun:
    """Under its deployment if there is one, since the UI can cancel or pause only such a run."""
    flow, study = FLOWS[request.flow], request.parameters["study"]
    name, parameters = f"{flow.name} {study}", get_parameter_defaults(flow.fn) | request.parameters
    if deployment := Deployments(client, project).find(flow.name, study):
        return client.create_flow_run_from_deployment(
            deployment.id, name=name, parameters=parameters, state=Pending()
        )
    return client.create_flow_run(flow, name=name, parameters=parameters, state=Pending())
