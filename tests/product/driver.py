"""Drives nwfed as a user does: through its command and Prefect's REST API."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from infra.storage.files import write_private
from tests.support import until

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
ENVIRONMENT = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "100"}


def launch(folder, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": ENVIRONMENT, **options}
    return subprocess.Popen([BIN / "nwfed", *map(str, arguments)], cwd=folder, text=True, **options)


def nwfed(folder, *arguments, status=0, **options):
    process = launch(folder, *arguments, **options)
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, out + err
    return subprocess.CompletedProcess(arguments, status, out, err)


def run(folder, *arguments):
    return json.loads(nwfed(folder, "run", *arguments, "--json").stdout)


def processes_of(folder):
    """Those that name the project's folder, or work in it."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            places = [*process.cmdline(), process.cwd()]
            if any(f"{place}/".startswith(f"{folder}/") for place in places):
                found.append(process)
    return found


def pid_of(folder, label):
    return int((folder / ".nwfed" / label / "pid").read_text())


def examples(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


class Up:
    """`nwfed up`, or another command that serves until Ctrl-C."""

    def __init__(self, folder, *arguments, **options):
        self.folder, self._arguments, self._options = folder, arguments or ("up",), options

    def __enter__(self):
        self.log = self.folder / "up.log"
        with self.log.open("w") as log:
            self.process = launch(
                self.folder, *self._arguments, stdout=log, stderr=log, **self._options
            )
        until(lambda: "Ctrl-C" in self.log.read_text() or self.process.poll() is not None, 400)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(90)

    def restart(self):
        self.__exit__()
        self.__enter__()

    @property
    def url(self):
        return (self.folder / ".nwfed/prefect/address").read_text()

    @property
    def login(self):
        return (self.folder / ".nwfed/prefect/login").read_text()

    def api(self, method, path, body=None):
        answer = httpx.request(
            method,
            f"{self.url}/api{path}",
            json=body,
            auth=tuple(self.login.split(":")),
            timeout=60,
            verify=False,  # Plain HTTP; this only saves loading the CA bundle.
        ).raise_for_status()
        return answer.json() if answer.content else None

    def deployment(self, name):
        return self.api("GET", f"/deployments/name/{name}")

    def trigger(self, name, /, **body):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.api("POST", path, body)["id"]

    def state(self, run_id):
        return self.api("GET", f"/flow_runs/{run_id}")["state_type"]

    def ending(self, run_id):
        until(lambda: time.sleep(0.3) or self.api("GET", f"/flow_runs/{run_id}")["end_time"])
        return self.state(run_id)

    def of_run(self, what, run_id):
        if what == "logs":
            return self.api("POST", "/logs/filter", {"logs": {"flow_run_id": {"any_": [run_id]}}})
        return self.api("POST", f"/{what}/filter", {"flow_runs": {"id": {"any_": [run_id]}}})


@contextmanager
def edited(up, old, new):
    config = up.folder / "nwfed.toml"
    before = config.read_text()
    write_private(config, before.replace(old, new, 1).encode())
    try:
        yield
    finally:
        write_private(config, before.encode())


def logged_in(up, browser):
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(120_000)
    page.goto(up.url)
    page.get_by_role("textbox").fill(up.login)
    page.get_by_role("button", name="Login").click()
    page.wait_for_url("**/dashboard*")
    return page
