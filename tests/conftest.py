import getpass
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "product")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data sets and 3GPP files in ../shared")
    return SHARED


@pytest.fixture
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture(scope="session")
def postgres():
    """Makes an empty database on a server of our own, which listens on a socket file only."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    if not initdb:
        pytest.skip("needs PostgreSQL")
    psycopg = pytest.importorskip("psycopg")
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="nwfed-pg-", dir="/tmp") as folder:
        shutil.chown(folder, user or getpass.getuser())

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        def create():
            name = f"vault_{secrets.token_hex(4)}"
            with psycopg.connect(
                host=folder, user="nwfed", dbname="postgres", autocommit=True
            ) as c:
                c.execute(f"CREATE DATABASE {name}")
            return f"postgresql://nwfed@/{name}?host={folder}"

        run("initdb", "-U", "nwfed", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale")
        options = f"-c listen_addresses= -c unix_socket_directories={folder} -c fsync=off"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", options)
        try:
            yield create
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
