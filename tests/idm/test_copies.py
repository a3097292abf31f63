"""A copy of a project names whatever the original's vault keeps outside its folder."""

import shutil

import pytest

from idm.storage.paths import VaultPaths
from infra.config.project import load
from infra.errors import InputError
from infra.storage import reservation
from tests.idm.site import SUPI_A, Site, ids
from tests.idm.test_database import administering
from tests.support import until


@pytest.mark.parametrize(
    "line",
    [
        pytest.param('database = "{postgres}"', marks=pytest.mark.slow),
        'database = "sqlite:///{outside}"',
        'journal = "{outside}"',
        'master_key_file = "{outside}"',
    ],
)
def test_a_copy_gets_it_only_once_the_original_has_stopped(tmp_path, line, request):
    url = "postgres" in line and request.getfixturevalue("postgres")()
    line = line.format(postgres=url, outside=tmp_path / "outside")
    (tmp_path / "a").mkdir()
    with Site(tmp_path / "a", line) as original:
        original.core.enrol("churn", "supi", ids(SUPI_A))
        before = original.look("supi", SUPI_A)
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        with pytest.raises(InputError, match=f"another copy.* idm.{line.split()[0]}"):
            Site(tmp_path / "b", line).__enter__()
        assert original.auditor.verify().ok
    with Site(tmp_path / "b", line) as moved:
        assert moved.look("supi", SUPI_A) == before


@pytest.mark.slow
def test_the_database_is_reserved_again_after_its_server_restarts(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr(reservation, "_CHECK_SECONDS", 0.05)
    (tmp_path / "nwfed.toml").write_text(f'[idm]\ndatabase = "{(url := postgres())}"')
    holders = """SELECT pid FROM pg_locks JOIN pg_database ON database = oid
                 WHERE locktype = 'advisory' AND datname = current_database()"""
    with administering(url) as server:
        with VaultPaths(load(tmp_path / "nwfed.toml")).reserved():
            first = server.execute(holders).fetchone()
            server.execute("SELECT pg_terminate_backend(%s, 5000)", first)
            until(lambda: server.execute(holders).fetchone() not in (None, first), 30)
        until(lambda: not server.execute(holders).fetchone(), 30)
