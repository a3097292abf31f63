"""Who may call what. Each dependency gives a route its `Call`, and logs whatever goes wrong."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Request
from fastapi.exceptions import RequestValidationError

from idm.audit.free_text import IdentifyingReasonError, redact, require_plain
from idm.audit.log import Call, has_served
from idm.storage.store import UnrecordedError
from idm.vault.mapping import Vault
from infra.config.base import NAME
from infra.errors import ForbiddenError, InputError, PeerError
from infra.http.server import Caller
from infra.roles import GUESTS, Kind
from infra.runtime.logs import run_id
from infra.storage.database import snapshot

_IMPORTERS = (Kind.COORDINATOR, Kind.ADMINISTRATOR, Kind.PARTICIPANT)
_READERS = (Kind.AUDITOR, Kind.ADMINISTRATOR, Kind.COORDINATOR)


async def _vault(request: Request) -> Vault:
    vault: Vault = request.app.state.vault
    return vault


VaultDependency = Annotated[Vault, Depends(_vault)]


def _allow(*kinds: Kind, outside: Kind | None = None) -> Callable[..., Iterator[Call]]:
    def admit(request: Request, caller: Caller, vault: VaultDependency) -> Iterator[Call]:
        study = request.path_params.get("study") or request.query_params.get("study")
        listed = vault.node.project.studies.get(study or "")
        usual = listed.analytics_id if listed and caller.kind not in GUESTS else None
        call = Call(
            caller,
            action=request.scope["route"].name.replace("_", "-"),
            study=study if listed or vault.store.keys.newest(study or "") else redact(study),
            purpose=request.query_params.get("purpose", usual),
            run=run_id.get(),
        )
        try:
            vault.node.require(caller, *kinds)
            if caller.kind is not outside and caller.organisation != vault.node.role.organisation:
                raise ForbiddenError(f"only {vault.node.role.organisation} may do this")
            _check_study(vault, call, request)
            require_plain(request.query_params.get("purpose", ""))
            yield call
        except UnrecordedError:
            raise
        except Exception as error:
            if isinstance(error, IdentifyingReasonError):
                call = replace(call, purpose=None)
            malformed = isinstance(error, RequestValidationError)
            vault.record_failure(call, PeerError("malformed request") if malformed else error)
            raise

    return admit


def _check_study(vault: Vault, call: Call, request: Request) -> None:
    caller, project = call.caller, vault.node.project
    in_path = request.path_params.get("study")
    if caller.kind in GUESTS:
        own = project.idm.studies_of.get(caller.name)
        narrowed = in_path or getattr(request.scope["endpoint"], "narrows_by_study", False)
        if own is not None and not (narrowed and call.study in own):
            raise ForbiddenError(f"{caller} may act only on the studies {', '.join(own)}")
        # The keys of a study that has left the file must remain in an administrator's reach.
        if in_path and not (re.fullmatch(NAME, in_path) and vault.store.keys.newest(in_path)):
            project.study(str(call.study))
    elif in_path and caller.kind is Kind.ANLF:
        if in_path not in project.studies:
            raise InputError("the vault's file lists no such study")
    elif in_path:
        try:
            vault.node.study_for(caller, str(call.study))
        except ForbiddenError:
            # An erasure must also reach what a former member still holds.
            with snapshot(vault.store.engine) as connection:
                if not (call.action == "check-erased" and has_served(connection, call)):
                    raise


def _calls(*kinds: Kind, outside: Kind | None = None) -> object:
    """Callers of those kinds from the vault's organisation, and of one kind from `outside`."""
    # The function's scope has a refusal logged before it is sent.
    return Depends(_allow(*kinds, outside=outside), scope="function")


Member = Annotated[Call, _calls(Kind.PARTICIPANT, outside=Kind.PARTICIPANT)]
SameOrganisationCaller = Annotated[Call, _calls(Kind.PARTICIPANT)]
Consumer = Annotated[Call, _calls(Kind.PARTICIPANT, Kind.ANLF)]
Anlf = Annotated[Call, _calls(Kind.ANLF)]
ErasureFollower = Annotated[Call, _calls(Kind.PARTICIPANT, Kind.ANLF, outside=Kind.PARTICIPANT)]
Coordinator = Annotated[Call, _calls(Kind.COORDINATOR, outside=Kind.COORDINATOR)]
Importer = Annotated[Call, _calls(*_IMPORTERS, outside=Kind.COORDINATOR)]
KeyManager = Annotated[Call, _calls(Kind.COORDINATOR, Kind.ADMINISTRATOR)]
Administrator = Annotated[Call, _calls(Kind.ADMINISTRATOR)]
Investigator = Annotated[Call, _calls(Kind.AUDITOR, Kind.ADMINISTRATOR)]
Reader = Annotated[Call, _calls(*_READERS)]
RunReader = Annotated[Call, _calls(*_READERS, outside=Kind.COORDINATOR)]
