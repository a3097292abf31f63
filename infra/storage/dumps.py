"""A database as a stream, of one moment and while others write to it. It needs no room on disk."""

import os
import shutil
import sqlite3
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import make_url

from infra.errors import InputError, NwfedError
from infra.storage import checksum
from infra.storage.checked import damaged

_NEARLY_FULL = 2**20


@contextmanager
def sqlite_reader(file: Path) -> Iterator[sqlite3.Connection]:
    """A connection that sees one moment."""
    uri = f"{file.absolute().as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(uri, timeout=60, isolation_level=None, uri=True)) as database:
            if shutil.disk_usage(file).free < _NEARLY_FULL and not Path(f"{file}-shm").exists():
                database.execute("PRAGMA locking_mode = EXCLUSIVE")  # It then needs no such file.
            database.create_function("crc", -1, checksum.crc)
            database.execute("BEGIN")
            yield database
    except sqlite3.Error as error:
        raise NwfedError(f"the database {file} cannot be copied: {error}") from None


def dump_sqlite(file: Path) -> Iterator[bytes]:
    """Its SQL statements, each ended by a zero byte."""
    with sqlite_reader(file) as database:
        if not (file.stat().st_size and checksum.is_intact(database)):
            raise damaged(f"the database {file}")
        yield from (statement.encode() + b"\0" for statement in database.iterdump())


def load_sqlite(file: Path, dump: Iterable[bytes]) -> None:
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # Else its SQL could write any file.
        pending = b""
        for piece in dump:
            *statements, pending = (pending + piece).split(b"\0")
            for statement in statements:
                database.execute(statement.decode())


def dump_postgresql(url: str) -> Iterator[bytes]:
    with _client(url, "pg_dump", "--format=custom", "--compress=0") as output:
        yield from output


def load_postgresql(url: str, dump: Path) -> None:
    """In place of the tables that are there, or not at all."""
    options = ("--clean", "--if-exists", "--single-transaction", "--no-owner", "--no-privileges")
    with _client(url, "pg_restore", *options, "--no-comments", str(dump)):
        pass


@contextmanager
def _client(url: str, program: str, *arguments: str) -> Iterator[Iterable[bytes]]:
    if not shutil.which(program):
        raise InputError(f"this needs PostgreSQL's `{program}` on PATH")
    # Any user of this machine can read a command line.
    parsed = make_url(url)
    options = {**parsed.translate_connect_args(username="user"), **parsed.query}
    with subprocess.Popen(
        [program, "--no-password", "--dbname=postgresql://", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {f"PG{key.upper()}": str(value) for key, value in options.items()},
    ) as process:
        yield process.stdout or ()
        complaint = process.communicate()[1].decode(errors="replace").partition("\n")[0]
    if process.returncode:
        raise NwfedError(complaint or f"{program} failed")
