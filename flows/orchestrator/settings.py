"""Prefect's settings. It reads them when imported, so import it inside `applied`."""

import os
import secrets
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from urllib.request import getproxies

from infra.addresses import host_of
from infra.config.project import Project
from infra.errors import InputError, UnreachableError
from infra.storage import checked
from infra.storage.files import locked, write_private

CONFIG_VARIABLE = "NWFED_CONFIG"
LOGIN_VARIABLE = "PREFECT_API_AUTH_STRING"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
_FIXED = {
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    "PREFECT_LOGGING_LOG_PRINTS": "false",
    "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
    "PREFECT_WORKER_QUERY_SECONDS": "2",
    "PYTHONSAFEPATH": "1",
}


def home(project: Project) -> Path:
    return project.state / "prefect"


def address_file(project: Project) -> Path:
    return home(project) / "address"


def ui_url(project: Project) -> str:
    if url := project.coordinator.prefect_url:
        return url.removesuffix("/api")
    try:
        return address_file(project).read_text()
    except FileNotFoundError:
        raise InputError("Prefect is not running; start it with `nwfed serve flows`") from None


def login(project: Project) -> str:
    """`user:password`: generated for our own server, from the environment for the user's."""
    if project.coordinator.prefect_url:
        return os.environ.get(LOGIN_VARIABLE, "")
    path, fresh = home(project) / "login", f"admin:{secrets.token_urlsafe(18)}"
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            write_private(path, fresh.encode())
    # A login that was cut short would let anyone in.
    if len(stored := path.read_bytes().strip()) < len(fresh) or not stored.isascii():
        raise checked.damaged(path, "delete it, and a new one is made")
    return stored.decode()


def owner(project: Project) -> str:
    """Tells this project's deployments from others' on the user's own server."""
    path = home(project) / "owner"
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            checked.write(path, secrets.token_hex(4).encode())
    return checked.read(path, bytes.decode)


@contextmanager
def applied(project: Project) -> Iterator[None]:
    # Settings left over from the user's other work could send our runs elsewhere. Prefect finds
    # them in the environment, and in the current folder's .env, prefect.toml and pyproject.toml.
    own_server = not project.coordinator.prefect_url
    if own_server:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            del os.environ[name]
    url = ui_url(project)
    os.environ.update(NO_TELEMETRY | _FIXED)
    os.environ.update(
        {
            CONFIG_VARIABLE: str(project.path),
            "PREFECT_HOME": str(home(project)),
            "PREFECT_API_URL": f"{url}/api",
            "PREFECT_UI_URL": url,
            "no_proxy": _no_proxy("127.0.0.1", host_of(url) if own_server else None),
        }
    )
    if credentials := login(project):
        os.environ[LOGIN_VARIABLE] = credentials
    with chdir(home(project)) if own_server else nullcontext():
        yield


def _no_proxy(*hosts: str | None) -> str:
    """With the user's own list, in either case of its name: the lower one hides the other."""
    return ",".join(filter(None, dict.fromkeys([getproxies().get("no"), *hosts])))


def require_server() -> None:
    """Of the user's own Prefect server, whose health route answers without a login."""
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except httpx.HTTPError as error:
        if isinstance(error, httpx.HTTPStatusError) and error.response.is_client_error:
            raise InputError(
                f"coordinator.prefect_url answers {error.response.status_code}; "
                f"check the address, and the login in {LOGIN_VARIABLE}"
            ) from None
        raise UnreachableError("no Prefect server answers at coordinator.prefect_url") from None
