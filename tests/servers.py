"""Real servers of our own, for tests and benchmarks. None can be reached from another machine."""

import getpass
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support import free_ports, until

INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="")
MINIO = shutil.which("minio") or shutil.which(Path.home() / ".cache/nwfed/minio/bin/minio")


@contextmanager
def postgres():
    """Gives a function that makes an empty database, and returns its URL."""
    import psycopg

    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="nwfed-pg-", dir="/tmp") as folder:
        shutil.chown(folder, user or getpass.getuser())

        def run(program, *arguments):
            command = [Path(INITDB).resolve().with_name(program), "-D", "data", *arguments]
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


@contextmanager
def minio(folder):
    """Gives the environment variables that reach its bucket `lake`."""
    (folder / "data/lake").mkdir(parents=True)
    address, key, secret = f"127.0.0.1:{free_ports(1)[0]}", "tester", secrets.token_hex(16)
    quiet = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    login = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "HOME": str(folder)}
    command = [MINIO, "server", "--quiet", "--address", address, folder / "data"]
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"], **quiet, **login}) as server:
        try:
            until(lambda: server.poll() is not None or _is_ready(address))
            assert server.poll() is None
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
            }
        finally:
            server.kill()


def bucket(variables):
    from obstore.store import S3Store

    settings = {name.lower(): value for name, value in variables.items()}
    return S3Store("lake", client_options={"allow_http": True}, **settings)


def _is_ready(address):
    try:
        return httpx.get(f"http://{address}/minio/health/cluster", trust_env=False).is_success
    except httpx.TransportError:
        return False
