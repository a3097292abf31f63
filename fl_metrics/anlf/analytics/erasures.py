"""Asks the vault which of the subscribers that subscriptions name have been erased.

Who learns what: the vault, which is of the AnLF's organisation, sees those identifiers and logs
how many there were. The AnLF learns which were erased.
"""

import logging
from itertools import compress

from pydantic import BaseModel, RootModel

from fl_metrics.anlf.analytics.subscriptions import Subscriptions
from fl_metrics.anlf.vfl_inference import MAX_UES
from infra.errors import NwfedError, UnreachableError, describe
from infra.node import Node
from infra.roles import Kind

POLL_SECONDS = 5.0
_AFTER_REFUSAL_SECONDS = 300  # Each refusal leaves a record in the vault's log.
_ERASURES = "/nwfed/v1/erasures"
_log = logging.getLogger(__name__)


class _Latest(BaseModel):
    record: int


class ErasureFollower:
    def __init__(self, node: Node, subscriptions: Subscriptions) -> None:
        self._node, self._subscriptions = node, subscriptions
        self._record, self._checked = 0, set[str]()

    def step(self) -> float:
        """Returns the seconds until the next."""
        try:
            self._catch_up()
        except UnreachableError:  # Roles start in any order.
            pass
        except NwfedError as error:
            _log.warning("subscriptions may still name erased subscribers: %s", describe(error))
            return _AFTER_REFUSAL_SECONDS
        return POLL_SECONDS

    def _catch_up(self) -> None:
        project, named = self._node.project, self._subscriptions.named_ues()
        role = project.role(Kind.IDM)
        has_vault = project.idm.address or project.is_local(role)
        if not (named and has_vault and role.organisation == self._node.role.organisation):
            return
        vault = self._node.client(role)
        if not (record := vault.ask(_Latest, "GET", f"{_ERASURES}/latest", retry_seconds=0).record):
            return
        due = list(named - self._checked if record == self._record else named)
        for ue_ids in (due[first : first + MAX_UES] for first in range(0, len(due), MAX_UES)):
            asked = {"ue_ids": ue_ids}
            gone = vault.ask(RootModel[list[bool]], "POST", f"{_ERASURES}/ue-ids", json=asked).root
            if erased := set(compress(ue_ids, gone)):
                self._subscriptions.forget(erased)
                named -= erased
        self._record, self._checked = record, named
