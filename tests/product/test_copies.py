"""Copies and backups of a project whose schedules lie outside its folder."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from flows.services.process import is_ready
from tests.product.driver import ENVIRONMENT, Up, launch, nwfed
from tests.support import until

pytestmark = [pytest.mark.slow, pytest.mark.long]
CONFIG = """
[coordinator]
{line}
[participants.core]
organisation = "operator"
datasets.usage = {{ path = "usage.csv", id = {{ column = "imsi", type = "supi" }} }}
[participants.ran]
organisation = "operator"
datasets.radio = {{ path = "radio.csv", id = {{ column = "imsi", type = "supi" }} }}
[studies.churn]
kind = "vertical"
datasets = ["core.usage", "ran.radio"]
"""
CRON = "0 3 * * 1"


def project(folder, line):
    folder.mkdir()
    (folder / "nwfed.toml").write_text(CONFIG.format(line=line))
    return folder


@contextmanager
def serving(folder, what, **options):
    process = launch(folder, "serve", what, **options)
    try:
        until(lambda: is_ready(folder / ".nwfed" / what) or process.poll() is not None, 400)
        assert process.poll() is None, process.stderr.read()
        yield Up(folder)
    finally:
        process.terminate()
        process.communicate()


def schedule(prefect):
    path = f"/deployments/{prefect.deployment('align/churn')['id']}/schedules"
    prefect.api("POST", path, [{"schedule": {"cron": CRON}}])


def deployments(prefect):
    found = prefect.api("POST", "/deployments/filter", {})
    return {each["id"]: [s["schedule"]["cron"] for s in each["schedules"]] for each in found}


def test_prefect_on_postgresql_is_restored_but_never_shared(tmp_path, postgres):
    def upcoming(prefect):
        return {run["id"] for run in prefect.api("POST", "/flow_runs/filter", {})}

    programs = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    env = ENVIRONMENT | {
        "PATH": os.pathsep.join([ENVIRONMENT["PATH"], *programs]),
        "NWFED_BACKUP_PASSPHRASE": "a passphrase for the test",
    }
    original = project(tmp_path / "original", f'prefect_database = "{postgres()}"')
    with serving(original, "prefect") as prefect, serving(original, "runner"):
        schedule(prefect)
        runs, before = until(lambda: upcoming(prefect)), deployments(prefect)
        nwfed(original, "backup", file := tmp_path / "backup", env=env)
        prefect.api("DELETE", f"/deployments/{prefect.deployment('align/churn')['id']}")
        copy = shutil.copytree(original, tmp_path / "copy")
        for command in (("serve", "prefect"), ("restore", file)):
            refused = nwfed(copy, *command, status=2, env=env)
            assert "its own coordinator.prefect_database" in " ".join(refused.stderr.split())
        assert [CRON] not in deployments(prefect).values()

    for folder in (original, project(tmp_path / "new", f'prefect_database = "{postgres()}"')):
        nwfed(folder, "restore", file, env=env)
        with serving(folder, "prefect") as prefect, serving(folder, "runner"):
            assert deployments(prefect) == before
            assert upcoming(prefect) >= runs
    assert [CRON] in before.values()


def test_on_the_users_own_prefect_a_copy_takes_over_only_from_a_stopped_original(tmp_path):
    with serving(project(tmp_path / "server", ""), "prefect") as prefect:
        env = ENVIRONMENT | {"PREFECT_API_AUTH_STRING": prefect.login}
        line = f'prefect_url = "{prefect.url}/api"'
        with serving(original := project(tmp_path / "original", line), "runner", env=env):
            schedule(prefect)
            before = deployments(prefect)
            copy, moved = (shutil.copytree(original, tmp_path / name) for name in ("copy", "moved"))
            (copy / "nwfed.toml").write_text(f'[coordinator]\n{line}\nwork_pool = "pool"')
            for what in ("runner", "worker"):
                refused = nwfed(copy, "serve", what, status=2, env=env)
                assert "another copy of this project is running" in refused.stderr
            assert deployments(prefect) == before

        with serving(moved, "runner", env=env):
            assert deployments(prefect) == before
            (original / ".nwfed/prefect/owner").unlink()
            with serving(original, "runner", env=env):
                both = deployments(prefect)
        assert before.items() <= both.items() and len(both) == 2 * len(before)
