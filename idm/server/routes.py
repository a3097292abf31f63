"""The vault's routes for alignment and mapping. A route's name is its action in the log."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import polars as pl
from fastapi import APIRouter, FastAPI, Query, Response

from idm.identifiers import by_ue_id_type
from idm.messages import (
    ARROW,
    KEY_VERSION_HEADER,
    PIECE_ROWS,
    PREFIX,
    Agreement,
    Attempt,
    AttemptRequest,
    Declaration,
    LocationKey,
    Tally,
    UeIds,
    UePseudonyms,
    Unheld,
    unpack,
)
from idm.server import admin_routes, audit_routes
from idm.server.access import Consumer, Coordinator, Member, SameOrganisationCaller, VaultDependency
from idm.storage.paths import VaultPaths
from idm.storage.store import Store
from idm.vault.imports import apply_retention
from idm.vault.mapping import Answer, Vault
from infra.config.dataset import IdType
from infra.crypto import blocks
from infra.errors import PeerError
from infra.http.server import Body
from infra.node import Node
from infra.runtime.periodic import PeriodicTask

_OCTETS = "application/octet-stream"
_ID_COLUMNS = {"value": pl.String, "scope": pl.String, "time": pl.Datetime}

Kind = Annotated[IdType, Query(alias="type")]
Tolerance = Annotated[float, Query(ge=0, le=86_400, description="Seconds that a clock may be off.")]
Version = Annotated[int, Query(ge=1)]

routes = APIRouter(prefix=f"{PREFIX}/studies/{{study}}", tags=["mapping"])


def router(node: Node) -> APIRouter:
    @asynccontextmanager
    async def open_vault(app: FastAPI) -> AsyncIterator[None]:
        paths = VaultPaths(node.project)
        with paths.locked_database() as engine:
            vault = app.state.vault = Vault(node, Store(paths, engine))
            async with (
                PeriodicTask("purge", vault.store.purge_deleted).running(),
                PeriodicTask("retention", lambda: apply_retention(vault)).running(),
            ):
                yield

    whole = APIRouter(lifespan=open_vault)
    for part in (routes, admin_routes.routes, audit_routes.routes):
        whole.include_router(part)
    return whole


def _binary(takes: str, gives: str | None = None) -> dict[str, Any]:
    """Describes a route's bodies for OpenAPI."""
    octets = {"schema": {"type": "string", "format": "binary"}}
    about = {
        ARROW: f"Up to {PIECE_ROWS} rows: normalised `value`, and optionally `scope` and `time`.",
        _OCTETS: f"Up to {PIECE_ROWS} values of 16 bytes.",
    }
    request = {"requestBody": {"description": about[takes], "content": {takes: octets}}}
    if gives is None:
        return {"openapi_extra": request}
    answer = {200: {"description": gives, "content": {_OCTETS: octets}}}
    return {"openapi_extra": request, "response_class": Response, "responses": answer}


_MAPPED = (
    "16 bytes for each row, then one byte for each row: 0 mapped, 1 missing, 2 unknown, 3 expired, "
    f"4 ambiguous, 5 erased. The header {KEY_VERSION_HEADER} names the key."
)


@routes.post("/attempts")
def open_attempt(
    study: str, call: Coordinator, vault: VaultDependency, asked: AttemptRequest | None = None
) -> Attempt:
    return vault.open_attempt(call, asked or AttemptRequest())


@routes.delete("/attempts/{attempt}", status_code=204)
def close_attempt(study: str, attempt: str, call: Coordinator, vault: VaultDependency) -> None:
    vault.attempts.close(study, attempt)


@routes.post("/subscribers", **_binary(ARROW))
def enrol(
    study: str, kind: Kind, call: SameOrganisationCaller, vault: VaultDependency, body: Body
) -> Tally:
    return Tally(count=vault.enrol(call, kind, _ids(body)))


@routes.post("/pseudonyms", **_binary(ARROW, _MAPPED))
def map_pseudonyms(
    study: str,
    kind: Kind,
    call: SameOrganisationCaller,
    vault: VaultDependency,
    body: Body,
    tolerance: Tolerance = 0,
    key_version: Version | None = None,
) -> Response:
    return _send(vault.map(call, [(kind, _ids(body))], tolerance, key_version))


@routes.post("/attempts/{attempt}/tokens", **_binary(ARROW, _MAPPED))
def map_tokens(
    study: str,
    attempt: str,
    kind: Kind,
    call: SameOrganisationCaller,
    vault: VaultDependency,
    body: Body,
    tolerance: Tolerance = 0,
) -> Response:
    return _send(vault.map(call, [(kind, _ids(body))], tolerance, attempt=attempt))


@routes.post("/unheld", **_binary(ARROW))
def count_unheld(
    study: str,
    kind: Kind,
    call: SameOrganisationCaller,
    vault: VaultDependency,
    body: Body,
    tolerance: Tolerance = 0,
) -> Unheld:
    """Shows whether a dataset's times are in the zone of the bindings."""
    return vault.count_unheld(call, kind, _ids(body), tolerance)


@routes.post("/attempts/{attempt}/tokens-of", **_binary(_OCTETS, _MAPPED))
def tokens_of_pseudonyms(
    study: str,
    attempt: str,
    key_version: Version,
    call: SameOrganisationCaller,
    vault: VaultDependency,
    body: Body,
) -> Response:
    return _send(vault.tokens_of(call, attempt, key_version, _blocks(body)))


@routes.post("/attempts/{attempt}/aliases", response_class=Response)
def list_aliases(
    study: str,
    attempt: str,
    first: Annotated[int, Query(ge=0)],
    call: SameOrganisationCaller,
    vault: VaultDependency,
) -> Response:
    """A piece of the further tokens: 16 bytes of the usual token for each, then 16 of its own."""
    return Response(vault.aliases(call, attempt, first).tobytes(), media_type=_OCTETS)


@routes.put("/attempts/{attempt}/declaration")
def declare_intersection(
    study: str, attempt: str, declaration: Declaration, call: Member, vault: VaultDependency
) -> Agreement:
    """Repeat it until nobody is awaited."""
    return Agreement(waiting_for=vault.declare(call, attempt, declaration.pieces))


@routes.post("/attempts/{attempt}/intersection", **_binary(_OCTETS, _MAPPED))
def map_intersection(
    study: str, attempt: str, call: Member, vault: VaultDependency, body: Body
) -> Response:
    return _send(vault.settle(call, attempt, _blocks(body)))


@routes.post("/erased", **_binary(_OCTETS, "One byte for each pseudonym: 1 if it was erased."))
def check_erased(
    study: str, key_version: Version, call: Member, vault: VaultDependency, body: Body
) -> Response:
    return Response(vault.erased(call, key_version, _blocks(body)).tobytes(), media_type=_OCTETS)


@routes.post("/location-key")
def give_location_key(
    study: str, call: Member, vault: VaultDependency, key_version: Version | None = None
) -> LocationKey:
    return vault.location_key(call, key_version)


@routes.post("/ue-pseudonyms")
def map_ue_ids(study: str, asked: UeIds, call: Consumer, vault: VaultDependency) -> UePseudonyms:
    """SUPIs and GPSIs in their 3GPP form."""
    parts, order = by_ue_id_type(asked.ue_ids)
    call = replace(call, on_behalf_of=asked.on_behalf_of)
    answer = vault.map(call, parts)
    texts = blocks.to_hex(answer.values).scatter(np.flatnonzero(answer.reasons), None)
    return UePseudonyms(key_version=answer.key_version, pseudonyms=texts[order].to_list())


def _ids(body: bytes) -> pl.DataFrame:
    ids = unpack(body)
    if "value" not in ids or any(_ID_COLUMNS.get(n) != kind for n, kind in ids.schema.items()):
        raise PeerError("send the columns value (text), and optionally scope (text) and time")
    _require_piece(ids.height)
    return ids


def _blocks(body: bytes) -> blocks.Blocks:
    _require_piece(len(body) // blocks.BLOCK_BYTES)
    return blocks.from_bytes(body)


def _require_piece(rows: int) -> None:
    if rows > PIECE_ROWS:
        raise PeerError(f"send at most {PIECE_ROWS:,} rows at a time", status=413)


def _send(answer: Answer) -> Response:
    body = b"".join([answer.values.reshape(-1).data, answer.reasons.data])
    return Response(body, headers={KEY_VERSION_HEADER: str(answer.key_version)}, media_type=_OCTETS)
