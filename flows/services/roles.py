"""Assembles each role's server from the packages' routers."""

import asyncio
import importlib
import signal
import threading
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter

from infra.config.project import Project
from infra.http.listener import serve
from infra.http.server import create_app
from infra.node import Node
from infra.roles import Kind, Role
from infra.runtime.logs import log_as
from infra.sbi.nrf.registration import registration


def node_for(project: Project, role: Role) -> Node:
    if role.kind is not Kind.PARTICIPANT:
        return Node(project, role)
    from vfl.participant import ParticipantNode  # Loads Polars.

    return ParticipantNode(project, role)


def routers(kind: Kind) -> list[Callable[[Any], APIRouter]]:
    """Imported here, so that each process loads only the code of its own role."""
    match kind:
        case Kind.COORDINATOR:
            from flows.nef import api as nef
            from infra.http import inbox_routes

            return [inbox_routes.router, nef.router]
        case Kind.NRF:
            from infra.sbi.nrf import api as nrf

            return [nrf.router]
        case Kind.IDM:
            from idm.core import sources
            from idm.server import blind_routes, request_routes
            from idm.server import routes as vault

            return [vault.router, blind_routes.router, request_routes.router, sources.router]
        case Kind.MTLF:
            from fl_metrics.mtlf import api as mtlf

            return [mtlf.router, registration]
        case Kind.ANLF:
            from fl_metrics.anlf import api as anlf

            return [anlf.router, registration]
        case _:
            from fl_metrics.horizontal.client import api as rounds
            from fl_metrics.horizontal.client import prediction
            from flows.nef import partner
            from vfl import participant
            from vfl.alignment import api as alignment
            from vfl.erasure import follower as erasure
            from vfl.inference import api as inference
            from vfl.ingest import api as ingest
            from vfl.psi import api as psi
            from vfl.training import api as training
            from vfl.training import subscription_routes as vfl_training

            parts = (participant, alignment, ingest, psi, vfl_training, training, inference, rounds)
            made = [*(part.router for part in parts), lambda n: prediction.router(n, n.jobs)]
            return [*made, erasure.router, partner.router, registration]


def serve_role(project: Project, role: Role, ready: Callable[[], None]) -> None:
    """Until SIGINT or SIGTERM."""
    log_as(role)
    node = node_for(project, role)
    app = create_app(node, [router(node) for router in routers(role.kind)])
    preloading = _preload(project, role)

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await serve(node, app, stop, ready)

    try:
        asyncio.run(run())
    finally:
        preloading.cancel()


def _preload(project: Project, role: Role) -> threading.Timer:
    """Load Numba ahead of the first run. The vault waits, as it may be up for one short command."""
    members = project.vertical_members
    has_outsiders = any(member.organisation != role.organisation for member in members)
    modules: tuple[str, ...] = ()
    if role in members:
        modules = ("vfl.alignment.participant", "vfl.psi.party", "vfl.psi.oprf", "idm.client.blind")
    elif role.kind is Kind.IDM and has_outsiders:
        modules = ("idm.blind.opprf",)
    delay = 2 if role.kind is Kind.IDM else 0
    timer = threading.Timer(delay, lambda: [*map(importlib.import_module, modules)])
    timer.start()
    return timer
