"""What SQLite and PostgreSQL do by their manuals, and what the vault must make of it."""

import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
from sqlalchemy import func, make_url, select, text

from idm.messages import Filter
from idm.storage import schema
from idm.storage.paths import VaultPaths
from infra.errors import InputError, NwfedError
from infra.storage.database import open_database, snapshot
from tests.idm.site import SUPI_A, SUPI_B, Site, ids


@contextmanager
def administering(url):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def stored_bytes(site):
    """All that the database's own files hold, less PostgreSQL's write-ahead log."""
    if isinstance(location := site.paths.location, Path):
        return b"".join(file.read_bytes() for file in location.parent.glob("vault.db*"))
    with administering(location) as server:
        server.execute("CHECKPOINT")
        files = """SELECT pg_read_binary_file(pg_relation_filepath(oid), 0, 1000000, true)
                   FROM pg_class WHERE relkind IN ('r', 't') AND oid > 16383"""
        return b"".join(content or b"" for (content,) in server.execute(files))


@pytest.mark.slow
@pytest.mark.parametrize("reading", [False, True])
def test_an_erased_segment_leaves_the_files_even_if_a_reader_held_it_back(site, reading):
    site.load("\n".join(["supi", SUPI_A, *(f"imsi-{n:015}" for n in range(1000))]))
    query = select(schema.segments.c.sealed).filter_by(name="subscribers")

    def traces():
        stored = stored_bytes(site)
        return sum(
            ciphertext[first : first + 32] in stored
            for first in range(0, len(ciphertext) - 32, 500)
        )

    with schema.opened(site.paths.location) as engine, snapshot(engine) as reader:
        ciphertext = reader.scalar(query)
        assert traces()
        if not reading:
            reader.close()
        assert site.erase("supi", SUPI_A).subscribers == 1
        if reading:
            assert traces()
            site.restart()
    deadline = time.monotonic() + 60
    while traces():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_backup_does_not_wait_for_a_writer(lite):
    lite.load(f"supi\n{SUPI_A}")
    with lite.sql():
        saved = lite.save()
    with lite.sql(saved) as connection:
        assert connection.scalar(select(func.count()).select_from(schema.records)) == 2


def test_filters_mean_the_same_in_both(site):
    site.look("supi", SUPI_A)
    assert site.records(caller="Participant-CORE")
    assert site.records(after=2**40) == []
    assert site.auditor.summary(Filter(study="radio")).is_empty()
    assert b"The log is intact" in site.auditor.report(Filter(limit=2**40))[0]


@pytest.mark.slow
def test_the_vault_outlives_its_connections_and_notices_a_second_writer(
    postgres, tmp_path, monkeypatch
):
    """Which can get in only while the first one's reservation is broken."""
    monkeypatch.setattr(VaultPaths, "reserved", lambda _: nullcontext())
    url = postgres()
    (tmp_path / "second").mkdir()
    settings = f'database = "{url}"\nmaster_key_file = "{tmp_path}/master.key"'
    with Site(tmp_path, settings) as site, administering(url) as server:
        site.core.enrol("churn", "supi", ids(SUPI_A))
        before = site.look("supi", SUPI_A)
        server.execute("""SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                          WHERE datname = current_database() AND pid <> pg_backend_pid()""")
        assert site.look("supi", SUPI_A) == before

        with Site(tmp_path / "second", settings) as second:
            second.erase("supi", SUPI_A)
        with pytest.raises(NwfedError, match="gives no answer"):
            site.look("supi", SUPI_A)
        assert site.look("supi", SUPI_A, SUPI_B) == ["erased", "unknown"]
        assert site.auditor.verify().ok


@pytest.mark.slow
def test_a_servers_settings_neither_lose_a_commit_nor_end_a_long_import(postgres):
    url = postgres()
    with administering(url) as server:
        for setting in ("synchronous_commit = off", "idle_in_transaction_session_timeout = 200"):
            server.execute(f"ALTER DATABASE {make_url(url).database} SET {setting}")
    with schema.opened(url) as engine, engine.begin() as connection:
        assert connection.scalar(text("SHOW synchronous_commit")) == "on"
        time.sleep(0.3)  # As while an import computes.
        assert connection.scalar(text("SELECT 1")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_is_not_in_utf8_is_refused(postgres, encoding):
    url = postgres()
    name = make_url(url).database
    with administering(url) as server:
        server.execute(f"CREATE DATABASE {name}_2 TEMPLATE template0 ENCODING {encoding}")
    with pytest.raises(InputError, match="UTF8"):
        open_database(url.replace(name, f"{name}_2"), schema.MIGRATIONS, checked=False)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://nwfed:top@secret@/vault?host=FOLDER",
        "postgresql://nwfed:secret@:port/vault?host=FOLDER",
        "mysql://nwfed:secret@/vault?unix_socket=FOLDER/none",
        "sqlite://",
    ],
)
def test_a_wrong_url_is_refused_and_not_quoted(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="a database URL is") as caught:
        open_database(url.replace("FOLDER", str(tmp_path)), schema.MIGRATIONS, checked=False)
    assert "secret" not in str(caught.value)
