"""Work that a server repeats in the background."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from infra.errors import describe, panics_as_errors

_log = logging.getLogger(__name__)
_FIRST_PAUSE = 0.1
_GRACE_SECONDS = 2


class PeriodicTask:
    """Calls `step` again after the seconds it returns, when woken, and soon after a failure."""

    def __init__(self, name: str, step: Callable[[], float], longest_pause: float = 2) -> None:
        self._name = name
        self._step = step
        self._longest_pause = longest_pause
        self._woken = threading.Event()
        self._stopped = False

    def wake(self) -> None:
        self._woken.set()

    @asynccontextmanager
    async def running(self, _app: object = None) -> AsyncIterator[None]:
        """Fit to be a router's lifespan."""
        thread = threading.Thread(target=self._repeat, name=self._name, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopped = True
            self.wake()
            await asyncio.to_thread(thread.join, _GRACE_SECONDS)

    def _repeat(self) -> None:
        pause, complaint = _FIRST_PAUSE, None
        while not self._stopped:
            try:
                with panics_as_errors():
                    wait = self._step()
                pause, complaint = _FIRST_PAUSE, None
            except Exception as error:  # noqa: BLE001 - a peer that is down must not end the work
                wait, pause = pause, min(pause * 1.5, self._longest_pause)
                # Roles start in any order, so the first few failures are no news.
                if wait == self._longest_pause and complaint != describe(error):
                    complaint = describe(error)
                    _log.warning("%s: %s; trying again", self._name, complaint)
            self._woken.wait(wait)
            self._woken.clear()
