"""Keeps a database or file outside the state folder to one process.

A copy of a project names the same ones, and the locks within its own folder do not show that.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import DBAPIError

from infra.errors import InputError, NwfedError
from infra.runtime.threads import in_background
from infra.storage.database import failure, postgresql_engine, shown
from infra.storage.files import locked

_log = logging.getLogger(__name__)
_CHECK_SECONDS = 1
_SESSION = (
    "SET lock_timeout = '2s'",  # The server takes a moment to notice that a holder has died,
    "SET tcp_keepalives_idle = 20",  # and a minute if the holder's machine has.
    "SET tcp_keepalives_interval = 10",
    "SET tcp_keepalives_count = 4",
)
_LOCK = text("SELECT pg_advisory_lock(hashtext(concat(current_schema(), CAST(:setting AS text))))")
_LOCK_NOT_AVAILABLE = "55P03"


@contextmanager
def reserved_path(path: Path, lock: Path, setting: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(lock, wait=False))
        except BlockingIOError:
            raise _in_use(path, setting) from None
        except OSError:
            pass  # Where no file can be made, such as among mounted secrets, none can be replaced.
        yield


@contextmanager
def reserved_database(url: str, setting: str) -> Iterator[None]:
    """By an advisory lock of PostgreSQL, which is taken again when its connection breaks."""
    engine, ended, turn = postgresql_engine(url), threading.Event(), threading.Lock()
    connection = _locking(engine, setting)

    def keep() -> None:
        nonlocal connection
        complaint = None
        while not ended.wait(_CHECK_SECONDS):
            with turn:
                try:
                    if not (ended.is_set() or _is_alive(connection)):
                        connection, complaint = _locking(engine, setting), None
                except NwfedError as error:
                    if complaint != (complaint := str(error)):
                        _log.warning("%s", complaint)

    in_background(keep)
    try:
        yield
    finally:
        ended.set()
        with turn:
            connection.close()


def _locking(engine: Engine, setting: str) -> Connection:
    try:
        with ExitStack() as stack:
            connection = stack.enter_context(engine.connect())
            connection.execution_options(isolation_level="AUTOCOMMIT").detach()
            for statement in _SESSION:
                connection.execute(text(statement))
            connection.execute(_LOCK, {"setting": setting})
            stack.pop_all()
    except DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
            raise _in_use(shown(engine), setting) from None
        raise NwfedError(f"{shown(engine)} cannot be opened: {failure(error)}") from None
    return connection


def _is_alive(connection: Connection) -> bool:
    try:
        return not connection.closed and bool(connection.scalar(text("SELECT true")))
    except DBAPIError:
        connection.close()
        return False


def _in_use(place: object, setting: str) -> InputError:
    return InputError(
        f"{place} is in use by another project, or another copy of this one; stop that, or give "
        f"this one its own {setting}"
    )
