"""Ends runs whose process died.

Prefect leaves a run Running for good when its runner dies with it, or when it had none. So a run's
process holds a lock while it lives, and a Running run whose lock nobody holds has crashed.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from infra.config.project import Project
from infra.storage.files import is_locked, locked

_until_exit = ExitStack()  # Prefect records a run's end after the flow's own code has returned.


def _folder(project: Project) -> Path:
    return project.state / "coordinator" / "running"


def _own_lock(project: Project, run_id: UUID | str) -> Path:
    """A resumed run may start in another process before this one has ended."""
    return _folder(project) / f"{run_id}.{os.getpid()}.run"


def mark_alive(project: Project, run_id: str) -> None:
    # Locked before it gets the name that `conclude_abandoned` looks for.
    lock = _own_lock(project, run_id)
    _until_exit.enter_context(locked(draft := lock.with_suffix(".new")))
    draft.replace(lock)


def conclude_abandoned(project: Project) -> None:
    for path in _folder(project).glob("*.run"):
        if not is_locked(path):
            with get_client(sync_client=True) as client:
                conclude(client, UUID(path.name.partition(".")[0]))
            path.unlink(missing_ok=True)


def mark_ended(project: Project, run_id: UUID) -> None:
    """Prefect has the run's last state, so nobody need ask for it."""
    _own_lock(project, run_id).unlink(missing_ok=True)


def conclude(client: SyncPrefectClient, run_id: UUID) -> None:
    """Give a final state to a run that no process works on any more."""
    with suppress(ObjectNotFound):
        state = client.read_flow_run(run_id).state
        if state and state.is_cancelling():
            client.set_flow_run_state(run_id, Cancelled(), force=True)
        elif state and (state.is_running() or state.is_pending()):
            client.set_flow_run_state(run_id, Crashed(message="Its process died."))
