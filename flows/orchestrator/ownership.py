"""Which folder works a project's deployments on a Prefect server that others may use too.

A copy of the folder has the same owner's name, and would take the original's runs. So a variable
on the server names the folder. Any other folder asks there whether that one still runs, and takes
its place only if no answer comes, as after a move.
"""

import time
from contextlib import suppress

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.exceptions import ObjectAlreadyExists

from flows.orchestrator import settings
from infra.config.project import Project
from infra.errors import InputError
from infra.trust.state_id import StateId

PRODUCT = "nwfed"
ANSWER_SECONDS = 15
_ASKED = "?"


class Ownership:
    def __init__(self, client: SyncPrefectClient, project: Project) -> None:
        self._client, self._project = client, project
        self._folder = str(StateId(project.state))
        self.name, self.is_shared = PRODUCT, bool(project.coordinator.prefect_url)
        if self.is_shared:
            self.name += f"-{settings.owner(project)}"

    def claim(self) -> None:
        if not self.is_shared or (holder := self._holder().removesuffix(_ASKED)) == self._folder:
            return
        self._write(holder + _ASKED)
        for _ in range(ANSWER_SECONDS):
            time.sleep(1)
            if (answer := self._holder()) == self._folder:  # Another of our processes was first.
                return
            if not answer.endswith(_ASKED):
                raise InputError(
                    "another copy of this project is running with that coordinator.prefect_url; "
                    f"stop it, or delete {settings.home(self._project) / 'owner'} to give this "
                    "one deployments of its own"
                )
        self._write(self._folder)

    def keep_answering(self) -> None:
        while self.is_shared:
            with suppress(httpx.HTTPError):  # Prefect may be restarting.
                if self._holder() == self._folder + _ASKED:
                    self._write(self._folder)
            time.sleep(1)

    def _holder(self) -> str:
        while not (variable := self._client.read_variable_by_name(self.name)):
            with suppress(ObjectAlreadyExists):
                self._client.create_variable(VariableCreate(name=self.name, value=self._folder))
        return str(variable.value)

    def _write(self, value: str) -> None:
        self._client.update_variable(VariableUpdate(name=self.name, value=value))
