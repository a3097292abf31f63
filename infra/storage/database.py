"""A database by URL, brought to its newest schema. SQLite and PostgreSQL share one code path."""

import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, cast

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError

from infra.errors import InputError, NwfedError, missing_extra
from infra.storage import checksum
from infra.storage.checked import damaged
from infra.storage.files import locked, private_folder, replacing

_ALEMBIC = threading.Lock()  # `alembic.op` is one object for the whole process.
_PRAGMAS = (
    "busy_timeout = 60000",
    "page_size = 16384",
    "journal_mode = WAL",
    "journal_size_limit = 67108864",
    "synchronous = FULL",  # A commit survives the loss of power.
    "fullfsync = ON",  # On macOS too.
    "secure_delete = ON",
    "foreign_keys = ON",
)
# Unless the URL says otherwise, a server that has gone silent is given up within a minute.
_LIBPQ = {
    "connect_timeout": "10",
    "keepalives_idle": "20",
    "keepalives_interval": "10",
    "tcp_user_timeout": "60000",
    "client_encoding": "utf8",
}
_SESSION = (
    "SET lock_timeout = '60s'",
    "SET idle_in_transaction_session_timeout = 0",  # A transaction may compute for long.
    "SELECT set_config('synchronous_commit', 'on', false) "
    "WHERE current_setting('synchronous_commit') = 'off'",
)
_URL_FORM = (
    "a database URL is sqlite:///FILE or postgresql://USER@HOST/DB, with %40 for an @ in a password"
)


def open_database(location: str | Path, migrations: Path, *, checked: bool = True) -> Engine:
    """`location` is an SQLite file or a PostgreSQL URL.

    `migrations` is a folder of Alembic revisions, in files named REVISION_topic.py.
    `engine.begin()` writes. `snapshot(engine)` reads, and does not hold writers up.
    A `checked` database is an SQLite file with a checksum, and is read whole when it is opened.
    """
    if checked:
        _create_whole(Path(location))
    engine = _sqlite(location) if isinstance(location, Path) else _postgresql(location)
    versions = f"{migrations.parent.name}_schema"
    try:
        if checked:
            require_intact(engine)
        if not _is_newest(engine, migrations, versions) or (checked and _lacks_checksum(engine)):
            with engine.begin() as connection:
                _upgrade(connection, migrations, versions)
                if checked:
                    checksum.record(_driver(connection))
    except DBAPIError as error:
        raise NwfedError(f"{shown(engine)} cannot be opened: {failure(error)}") from None
    except UnicodeDecodeError:  # SQLite's message quotes a damaged schema.
        raise damaged(shown(engine)) from None
    finally:
        engine.dispose()
    if checked:
        event.listen(engine, "connect", checksum.maintain)
    return engine


def require_intact(engine: Engine) -> None:
    """Of a checked database."""
    with snapshot(engine) as connection:
        connection.begin()
        with suppress(sqlite3.DatabaseError, UnicodeDecodeError):
            if checksum.is_intact(_driver(connection)):
                return
    raise damaged(shown(engine))


def snapshot(engine: Engine) -> Connection:
    """A connection whose queries all see one moment. Use it in a `with`."""
    if engine.name == "sqlite":
        return engine.connect().execution_options(begin="BEGIN")
    return engine.connect().execution_options(isolation_level="REPEATABLE READ")


def purge(engine: Engine, tables: list[str]) -> bool:
    """Rid the files of deleted rows. False if a reader may still need them: try again later."""
    if engine.name == "sqlite":
        with engine.connect().execution_options(begin="PRAGMA busy_timeout = 100") as connection:
            connection.detach()  # No later user must inherit its impatience.
            return not connection.scalar(text("PRAGMA wal_checkpoint(TRUNCATE)"))
    readers = """SELECT count(backend_xmin) FROM pg_stat_activity
                 WHERE datname = current_database() AND pid <> pg_backend_pid()"""
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        if connection.scalar(text(readers)):
            return False
        # A plain VACUUM frees their space, but leaves their bytes in it.
        connection.execute(text(f"VACUUM FULL {', '.join(tables)}"))
    return True


def failure(error: DBAPIError) -> str:
    """The driver's first line: the lines after it may quote a row."""
    return str(error.orig).partition("\n")[0]


def _create_whole(file: Path) -> None:
    """With its first page, so that an empty file is known to be a damaged one."""
    with locked(file.with_suffix(".lock")):
        if not file.exists():
            with replacing(file) as draft, closing(sqlite3.connect(draft)) as new:
                new.executescript("; ".join(f"PRAGMA {pragma}" for pragma in _PRAGMAS))
    if not file.stat().st_size:
        raise damaged(f"the database {file}")


def _sqlite(file: Path) -> Engine:
    private_folder(file.parent)
    if not file.exists():
        file.touch(mode=0o600)  # SQLite gives its side files the same mode.
    engine = _engine(URL.create("sqlite", database=str(file)))

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None  # The driver leaves reads and DDL out of transactions.
        connection.create_function("crc", -1, checksum.crc)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "handle_error")
    def name_damage(context: ExceptionContext) -> None:
        code = getattr(context.original_exception, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise damaged(shown(engine)) from None

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A writer that began as a reader would fail, not wait, when another got there first.
        statement = connection.get_execution_options().get("begin", "BEGIN IMMEDIATE")
        connection.exec_driver_sql(statement).close()

    return engine


def postgresql_engine(location: str) -> Engine:
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise InputError(_URL_FORM) from None
    # What follows an @ in the password would be taken for the host, and quoted in errors.
    misread = url.password and location.split(":", 2)[2].count("@") > 1
    if misread or url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError(_URL_FORM)
    try:
        return _engine(url.set(drivername="postgresql+psycopg", query={**_LIBPQ, **url.query}))
    except ImportError:
        raise missing_extra("postgres") from None


def _postgresql(location: str) -> Engine:
    engine = postgresql_engine(location)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        if connection.info.parameter_status("server_encoding") != "UTF8":
            connection.close()
            raise InputError(f"{shown(engine)} must be created with ENCODING 'UTF8'")
        for setting in _SESSION:
            connection.execute(setting)
        connection.commit()

    return engine


def _engine(url: URL) -> Engine:
    return create_engine(url, hide_parameters=True, pool_pre_ping=True, max_overflow=-1)


def _driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def _lacks_checksum(engine: Engine) -> bool:
    with snapshot(engine) as connection:
        return not inspect(connection).has_table("checksum")


def _is_newest(engine: Engine, migrations: Path, versions: str) -> bool:
    """Asking Alembic would take its import, and the lock that a long write may hold."""
    newest = max(file.name.partition("_")[0] for file in migrations.glob("[0-9]*.py"))
    with snapshot(engine) as connection:
        query = text(f"SELECT version_num FROM {versions}")
        return inspect(connection).has_table(versions) and connection.scalar(query) == newest


def _upgrade(connection: Connection, migrations: Path, versions: str) -> None:
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep
    from alembic.script import ScriptDirectory
    from alembic.script.revision import RevisionError

    scripts = ScriptDirectory(migrations, version_locations=[migrations]).revision_map

    def steps(current: tuple[str, ...], _context: object) -> list[Any]:
        due: list[Any] = list(scripts.iterate_revisions("heads", current, implicit_base=True))
        return [MigrationStep.upgrade_from_script(scripts, script) for script in reversed(due)]

    context = MigrationContext.configure(connection, opts={"fn": steps, "version_table": versions})
    try:
        with _ALEMBIC, Operations.context(context):
            context.run_migrations()
    except RevisionError:
        raise InputError(
            f"{shown(connection.engine)} was written by a newer nwfed; upgrade this one"
        ) from None


def shown(engine: Engine) -> str:
    return f"the database {engine.url.database}"
