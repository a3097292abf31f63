"""The Prefect server: on loopback, behind a password, and with no call to the outside."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from urllib.parse import parse_qsl, urlencode

import uvicorn
from starlette.types import ASGIApp

from flows.orchestrator import settings
from flows.orchestrator.middleware import block_external, retry_when_busy
from infra.config.project import Project
from infra.errors import InputError
from infra.http.ports import bind, bind_as_before, url_of
from infra.storage.checksum import require_sound_structure
from infra.storage.files import write_private

_ADDRESS_OPTIONS = ("host", "port", "user", "password")
_TLS_OPTIONS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl")


def serve(project: Project, ready: Callable[[], None]) -> None:
    listen, database = project.coordinator.prefect_listen, project.coordinator.prefect_database
    listener = bind(listen) if listen else bind_as_before(settings.address_file(project))
    url = url_of(listener, "http")
    write_private(settings.address_file(project), url.encode())
    with reserved(database) if database else nullcontext(), settings.applied(project):
        _run(_create_app(project, url), listener, ready)


def reserved(database: str) -> AbstractContextManager[None]:
    """A second server on it would hand this project's runs to its own runner."""
    from infra.storage.reservation import reserved_database

    database_settings(database)  # Its complaint about an option is clearer than the driver's.
    return reserved_database(database, "coordinator.prefect_database")


def _create_app(project: Project, url: str) -> ASGIApp:
    os.environ.update(
        PREFECT_SERVER_API_AUTH_STRING=settings.login(project),
        PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS=url,
        PREFECT_SERVER_UI_API_URL="/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(settings.home(project) / "ui"),
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS="10",
        PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_ENABLED="false",  # The runner resumes them.
    )
    if database := project.coordinator.prefect_database:
        os.environ.update(database_settings(database))
    elif (file := settings.home(project) / "prefect.db").exists():
        require_sound_structure(file)
    from prefect.server.api.server import create_app

    return block_external(retry_when_busy(create_app(final=True)))


def database_settings(url: str) -> dict[str, str]:
    """Prefect's driver, asyncpg, takes libpq's options from the environment and not from a URL."""
    address, _, query = url.removeprefix("postgresql:").partition("?")
    options = dict(parse_qsl(query))
    variables = {f"PG{key.upper()}": options.pop(key) for key in _TLS_OPTIONS if key in options}
    if unknown := options.keys() - set(_ADDRESS_OPTIONS):
        raise InputError(
            f"coordinator.prefect_database: Prefect cannot use the option {min(unknown)}; "
            f"it takes {', '.join(_ADDRESS_OPTIONS + _TLS_OPTIONS)}"
        )
    driven = f"postgresql+asyncpg:{address}?{urlencode(options)}".rstrip("?")
    return {**variables, "PREFECT_SERVER_DATABASE_CONNECTION_URL": driven}


def _run(app: ASGIApp, listener: socket.socket, ready: Callable[[], None]) -> None:
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="warning", timeout_keep_alive=75, timeout_graceful_shutdown=2)
    )

    async def run() -> None:
        serving = asyncio.create_task(server.serve([listener]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.02)
        if server.started:
            ready()
        await serving

    asyncio.run(run())
