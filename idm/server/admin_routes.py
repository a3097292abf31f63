"""The vault's routes for administrators. A route's name is its action in the log."""

from typing import Annotated

import polars as pl
from fastapi import APIRouter, Path

from idm.messages import (
    PREFIX,
    Confirmation,
    Erased,
    Erasure,
    Imported,
    KeyVersion,
    LatestErasure,
    PendingReveal,
    Revealed,
    RevealRequest,
    Tally,
    UeIds,
    Upload,
    unpack,
)
from idm.server.access import (
    Administrator,
    Anlf,
    ErasureFollower,
    Importer,
    KeyManager,
    Member,
    VaultDependency,
)
from idm.vault import administration, erasures, imports, key_changes, reveals
from infra.errors import NotFoundError, PeerError
from infra.http.server import Body
from infra.roles import Kind

_MOST_PIECES = 256
routes = APIRouter(prefix=PREFIX, tags=["administration"])


@routes.post("/bindings/refresh", name="import_bindings")
def refresh_bindings(call: Importer, vault: VaultDependency, replace: bool = False) -> Imported:
    """Import the files of `[idm] bindings` that are new or have changed."""
    if replace:
        vault.node.require(call.caller, Kind.ADMINISTRATOR)
    return imports.refresh(vault, call, replace=replace)


@routes.put("/uploads/{upload}/{piece}", status_code=204)
def upload_bindings(
    upload: str,
    piece: Annotated[int, Path(ge=0, lt=_MOST_PIECES)],
    call: Administrator,
    vault: VaultDependency,
    body: Body,
) -> None:
    """An Arrow IPC stream with the columns of a bindings file. It is held in memory only."""
    name, pieces = vault.uploads.get(call.who, ("", {}))
    # A new upload drops the caller's last, so abandoned ones do not pile up.
    vault.uploads[call.who] = upload, {**(pieces if name == upload else {}), piece: unpack(body)}


@routes.post("/uploads/{upload}")
def import_bindings(
    upload: str, whole: Upload, call: Administrator, vault: VaultDependency, replace: bool = False
) -> Imported:
    name, pieces = vault.uploads.pop(call.who, ("", {}))
    if name != upload or len(pieces) != whole.pieces or max(pieces) >= whole.pieces:
        raise NotFoundError("some pieces of that upload are not here; import the file again")
    if any(piece.schema != pieces[0].schema for piece in pieces.values()):
        raise PeerError("the pieces of an upload must have the same columns")
    batch = imports.BindingsImport()
    batch.add(pl.concat(pieces.pop(number) for number in range(whole.pieces)), whole.file)
    return imports.import_batch(vault, call, batch, replace=replace)


@routes.post("/erasures")
def erase(erasure: Erasure, call: Administrator, vault: VaultDependency) -> Erased:
    return administration.erase(vault, call, erasure.identifiers)


@routes.get("/erasures/latest")
def latest_erasure(call: ErasureFollower, vault: VaultDependency) -> LatestErasure:
    return erasures.latest(vault, call)


@routes.post("/erasures/ue-ids")
def check_erased_ue_ids(asked: UeIds, call: Anlf, vault: VaultDependency) -> list[bool]:
    """For each SUPI or GPSI in its 3GPP form, whether it is an erased subscriber's."""
    return erasures.are_erased(vault, call, asked.ue_ids)


@routes.post("/erasures/confirmations", status_code=204)
def confirm_erasure(confirmation: Confirmation, call: Member, vault: VaultDependency) -> None:
    """A participant's word that it holds nothing of those erased up to that record."""
    erasures.confirm(vault, call, confirmation)


@routes.get("/studies/{study}/keys")
def list_keys(study: str, call: Administrator, vault: VaultDependency) -> list[KeyVersion]:
    return key_changes.versions(vault.store, study)


@routes.post("/studies/{study}/keys")
def rotate_key(study: str, call: KeyManager, vault: VaultDependency) -> KeyVersion:
    if study in vault.node.project.studies:  # One that has left the file may still have a key.
        vault.node.project.vertical(study)
    return KeyVersion(version=key_changes.rotate(vault.store, call), state="current")


@routes.delete("/studies/{study}/keys/{version}", status_code=204)
def destroy_key(study: str, version: int, call: Administrator, vault: VaultDependency) -> None:
    key_changes.destroy(vault.store, call, version)


@routes.post("/master-keys")
def rotate_master_key(call: Administrator, vault: VaultDependency) -> Tally:
    return Tally(count=key_changes.rotate_master(vault.store, call))


@routes.delete("/master-keys/retired")
def destroy_master_keys(call: Administrator, vault: VaultDependency) -> Tally:
    return Tally(count=key_changes.destroy_old_masters(vault.store, call))


@routes.post("/backups", status_code=204)
def backup(call: Administrator, vault: VaultDependency) -> None:
    """Records that a backup is being taken."""
    with vault.store.transaction(call):
        pass


@routes.get("/studies/{study}/reveals")
def list_reveals(study: str, call: Administrator, vault: VaultDependency) -> list[PendingReveal]:
    return reveals.pending(vault, call)


@routes.post("/studies/{study}/reveals")
def request_reveal(
    study: str, request: RevealRequest, call: Administrator, vault: VaultDependency
) -> PendingReveal:
    return reveals.ask(vault, call, request)


@routes.post("/studies/{study}/reveals/{name}/approval")
def approve_reveal(
    study: str, name: str, call: Administrator, vault: VaultDependency
) -> PendingReveal:
    return reveals.approve(vault, call, name)


@routes.post("/studies/{study}/reveals/{name}/answer")
def reveal(study: str, name: str, call: Administrator, vault: VaultDependency) -> Revealed:
    return reveals.answer(vault, call, name)
