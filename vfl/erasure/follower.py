"""Asks the vault for its latest erasure, applies it here, and confirms it.

Who learns what: the participant learns when somebody was erased, and which of its own pseudonyms
were theirs. The vault sees again pseudonyms that it gave out. No identifier travels.
"""

import logging
from contextlib import suppress

from fastapi import APIRouter

from infra.errors import NwfedError, UnreachableError, describe
from infra.runtime.periodic import PeriodicTask
from infra.storage import checked
from vfl.participant import ParticipantNode

POLL_SECONDS = 5.0
APPLIED = "erasures-applied"  # In the participant's folder: the number of the erasure's record.
_AFTER_REFUSAL_SECONDS = 300  # Each refusal leaves a record in the vault's log.
_STORES = ("alignments", "predictions", "arrivals.sqlite")
_DRAFTS = ("alignments/*/*/.*", "predictions/*/.*.csv.*")
_log = logging.getLogger(__name__)


class Follower:
    def __init__(self, node: ParticipantNode) -> None:
        self._node = node
        self._awaited: tuple[int, set[object]] = (0, set())

    def step(self) -> float:
        """Returns the seconds until the next."""
        node = self._node
        is_member = node.role.name in (role.name for role in node.project.vertical_members)
        if not (is_member or any((node.folder / name).exists() for name in _STORES)):
            return POLL_SECONDS
        try:
            self._catch_up()
        except UnreachableError:  # Roles start in any order, and a horizontal run needs no vault.
            return min(POLL_SECONDS, 1)
        except (NwfedError, OSError) as error:
            _log.warning("the latest erasure is not complete here: %s", describe(error))
            return _AFTER_REFUSAL_SECONDS
        return min(POLL_SECONDS, 1) if self._awaited[1] else POLL_SECONDS

    def _catch_up(self) -> None:
        from idm.client import VaultClient  # Loads Polars.
        from vfl.erasure.sweep import sweep, sweep_first_release

        node, vault = self._node, VaultClient(self._node, "erasure")
        vault.retry_seconds = 0
        latest = vault.latest_erasure()
        if not latest.record:
            sweep_first_release(node, 0)
        if not latest.record or (latest.confirmed and self._applied() == latest.record):
            return
        # Work that began before the sweep ended may yet store the subscriber, so another follows.
        if self._awaited[0] != latest.record:
            before = node.work_in_progress()
            unchecked = sweep(node, vault, latest.record)
            self._awaited = latest.record, before | node.work_in_progress()
            if self._awaited[1]:
                return
        elif self._awaited[1] & node.work_in_progress():
            return
        else:
            unchecked = sweep(node, vault, latest.record)
        checked.write(node.folder / APPLIED, str(latest.record).encode())
        vault.confirm_erasure(latest.record, unchecked)
        self._awaited = 0, set()

    def _applied(self) -> int | None:
        with suppress(FileNotFoundError, checked.DamagedError):
            return checked.read(self._node.folder / APPLIED, int)
        return None


def router(node: ParticipantNode) -> APIRouter:
    for pattern in _DRAFTS:  # A process that was killed left them, and no erasure would reach them.
        for draft in node.folder.glob(pattern):
            draft.unlink()
    return APIRouter(lifespan=PeriodicTask("erasures", Follower(node).step).running)
