"""Keeps a run and the Prefect UI in step: progress goes there, Cancel and Pause come back.

Prefect's client retries for a minute, which must not hold the run up. So the run only notes where
it is, and a thread talks to Prefect.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run

_POLL_SECONDS = 1


class Stopped(BaseException):
    """The user cancelled or paused the run. Like Ctrl-C, it passes every `except Exception`."""

    def __init__(self, *, cancelled: bool) -> None:
        self.cancelled = cancelled


class Monitor:
    def __init__(self, run_id: str) -> None:
        self._run_id = UUID(run_id)
        self._progress: dict[str, Any] = {"data": 0}
        self._bar: UUID | None = None
        self._cancelled = False
        self._ended = threading.Event()

    def update(self, stage: str, done: int, total: int) -> None:
        self._progress = {
            "data": min(100 * done / total, 100) if total else 0,
            "description": f"{stage}: {done:,} of {total:,}" if total else stage,
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        """Raises `Stopped` in the main thread, whatever that is waiting for."""
        signal.signal(signal.SIGUSR1, self._stop)
        thread = threading.Thread(target=self._follow, args=[flow_run.run_count], daemon=True)
        thread.start()
        try:
            yield
            self._progress = {"data": 100, "description": "Done"}
        finally:
            self._ended.set()
            thread.join(2 * _POLL_SECONDS)

    def _stop(self, *_: object) -> None:
        if not self._ended.is_set():
            raise Stopped(cancelled=self._cancelled)

    def _follow(self, attempt: int) -> None:
        if self._ended.wait(_POLL_SECONDS):
            return
        with get_client(sync_client=True) as client:
            while not self._ended.is_set():
                with suppress(httpx.HTTPError):
                    if self._is_stopped(client, attempt):
                        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
                        return
                    self._show_progress(client)  # Fails for good if someone deletes the bar.
                self._ended.wait(_POLL_SECONDS)
            with suppress(httpx.HTTPError):
                self._show_progress(client)

    def _is_stopped(self, client: SyncPrefectClient, attempt: int) -> bool:
        try:
            run = client.read_flow_run(self._run_id)
        except ObjectNotFound:  # Deleted. Nobody could cancel it any more.
            self._cancelled = True
            return True
        if not run.state:
            return False
        self._cancelled = run.state.is_cancelling() or run.state.is_cancelled()
        # Paused and resumed between two polls, it is running in another process.
        return not run.state.is_running() or run.run_count > attempt

    def _show_progress(self, client: SyncPrefectClient) -> None:
        if self._bar:
            client.update_artifact(self._bar, ArtifactUpdate(**self._progress))
        else:
            first = ArtifactCreate(type="progress", flow_run_id=self._run_id, **self._progress)
            self._bar = client.create_artifact(first).id
