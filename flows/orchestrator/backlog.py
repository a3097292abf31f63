"""What becomes of the runs that wait: while no runner was up, or in a pause."""

from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Cancelled, Scheduled

_AHEAD = timedelta(seconds=5)  # At a pause's end, the user's own server would fail the run.


def requeue_claimed(client: SyncPrefectClient, deployments: list[UUID]) -> None:
    """The last runner had claimed these, but died before starting them."""
    for run in _runs(client, deployments, "PENDING"):
        client.set_flow_run_state(run.id, Scheduled(), force=True)


def skip_missed(client: SyncPrefectClient, deployments: list[UUID]) -> None:
    """Prefect would run every time that a schedule missed. The latest does the work of all."""
    overdue = _runs(
        client,
        deployments,
        "SCHEDULED",
        tags={"all_": ["auto-scheduled"]},
        expected_start_time={"before_": datetime.now(UTC)},
    )
    kept = []
    for run in sorted(overdue, key=attrgetter("expected_start_time"), reverse=True):
        if (work := (run.deployment_id, run.parameters)) in kept:
            skipped: Any = Cancelled(
                name="Skipped", message="It was missed, and a later run is due."
            )
            client.set_flow_run_state(run.id, skipped)
        else:
            kept.append(work)


def resume_timed_out(client: SyncPrefectClient, deployments: list[UUID]) -> None:
    """The UI's Pause promises to resume after its timeout, but Prefect would fail the run."""
    for run in _runs(client, deployments, "PAUSED"):
        end = run.state and run.state.state_details.pause_timeout
        if end and end < datetime.now(UTC) + _AHEAD:
            resuming: Any = Scheduled(name="Resuming", scheduled_time=end)
            client.set_flow_run_state(run.id, resuming, force=True)


def _runs(
    client: SyncPrefectClient, deployments: list[UUID], state: str, **wanted: Any
) -> list[FlowRun]:
    """Prefect answers at most 200 at a time. Only in the order of IDs do its pages not overlap."""
    runs: list[FlowRun] = []
    while page := client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(
            {"state": {"type": {"any_": [state]}}, "deployment_id": {"any_": deployments}} | wanted
        ),
        sort=FlowRunSort.ID_DESC,
        offset=len(runs),
    ):
        runs += page
    return runs
