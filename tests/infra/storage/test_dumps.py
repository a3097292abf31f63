import sqlite3
import subprocess
from unittest.mock import Mock

import pytest

from infra.storage import dumps


@pytest.mark.parametrize("statement", ["ATTACH '{}' AS other", "VACUUM INTO '{}'"])
def test_a_dump_cannot_write_another_file(tmp_path, statement):
    dump = f"CREATE TABLE rows (a)\0{statement.format(tmp_path / 'other.db')}\0"
    with pytest.raises(sqlite3.OperationalError, match="too many attached"):
        dumps.load_sqlite(tmp_path / "own.db", [dump.encode()])
    assert not (tmp_path / "other.db").exists()


@pytest.mark.slow
@pytest.mark.parametrize("login", ["nwfed:se/cr#et@/{}", "nwfed@/{}&password=se/cr%23et"])
def test_postgresql_gets_its_password_as_prefect_reads_it_and_unseen(postgres, monkeypatch, login):
    url = "postgresql://" + login.format(postgres().partition("@/")[2])
    monkeypatch.setattr(subprocess, "Popen", start := Mock(wraps=subprocess.Popen))
    assert b"".join(dumps.dump_postgresql(url)).startswith(b"PGDMP")
    assert "se/cr" not in str(start.call_args.args)
    assert start.call_args.kwargs["env"]["PGPASSWORD"] == "se/cr#et"
