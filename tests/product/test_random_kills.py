"""SIGKILL for a random process at a random moment of a random flow, over and over.

NWFED_KILLS sets how often, and NWFED_KILLS_SEED the choices. A run may fail, with a clear error.
But what any run has reported must last, and no stored state may be half changed.
"""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress

import polars as pl
import psutil
import pytest

import nwfed
from fl_metrics.mtlf.client import MtlfClient
from flows.services.process import is_ready
from flows.simulation import write_network
from idm.client import VaultClient
from idm.messages import Identifier
from infra.config.project import load
from infra.node import Node
from infra.roles import Kind
from tests.product.driver import ENVIRONMENT, ROOT, Up, pid_of
from tests.support import until

KILLS = int(os.environ.get("NWFED_KILLS", "1000"))
SEED = int(os.environ.get("NWFED_KILLS_SEED", "19"))
CALM_EVERY = 100  # Kills between two undisturbed runs of every flow.

VERTICAL = ["idm", "participant-ran", "participant-core", "participant-shop"]
HORIZONTAL = ["coordinator", "participant-north", "participant-south", "participant-west"]
VICTIMS = {
    "align": ["run", "nrf", *VERTICAL],
    "train_vertical": ["run", "nrf", "mtlf", "anlf", *VERTICAL],
    "predict": ["run", "mtlf", "anlf", *VERTICAL],
    "train_horizontal": ["run", "nrf", "mtlf", "anlf", *HORIZONTAL],
    "erase": VERTICAL,
}
SLOW_TO_RESTART = ["prefect", "runner", "launcher"]


class Network:
    """Each flow notes what it was promised, and `check` holds the roles to all of it."""

    def __init__(self, folder):
        self.folder, self.api = folder, nwfed.Project(folder / "nwfed.toml")
        project = load(self.api.path)
        self.admin = Node.operator(project, Kind.ADMINISTRATOR, "operator", "admin")
        self.core = Node(project, project.participant("core"))
        self.first, self.models, self.erased, self.checkpoint = {}, set(), [], None

    def same_as_ever(self, name, value):
        assert self.first.setdefault(name, value) == value, name

    def align(self):
        self.same_as_ever("intersection", self.api.align("churn").intersection)

    def train_vertical(self):
        model = self.api.train("churn")
        self.models.add((model.model_id, model.version))
        accuracy = model.training.accuracy  # It carries noise.
        assert abs(accuracy - self.first.setdefault("vertical", accuracy)) < 0.1

    def train_horizontal(self):
        model = self.api.train("quality")
        self.models.add((model.model_id, model.version))
        self.same_as_ever("horizontal", round(model.training.loss, 6))

    def predict(self):
        """With the newest model, which is the one that a kill may have left in part."""
        versions = (e.version for e in MtlfClient(self.admin).entries() if e.card.study == "churn")
        done = self.api.predict("churn", model_version=max(versions))
        scores = pl.read_csv(self.folder / ".nwfed/participant-shop" / done.file)
        self.same_as_ever("scores", scores["scored"].to_list())

    def erase(self):
        supi, vault = f"imsi-00199{time.time_ns() % 10**10:010}", VaultClient(self.admin)
        vault.import_bindings(pl.DataFrame({"supi": [supi]}))
        vault.erase([Identifier(type="supi", value=supi)])
        self.erased.append(supi)

    def check(self):
        verification = VaultClient(self.admin).verify(self.checkpoint)
        assert verification.ok, verification
        self.checkpoint = verification.checkpoint
        assert self.models <= {entry.key for entry in MtlfClient(self.admin).entries()}
        ids = pl.DataFrame({"value": self.erased})
        assert set(VaultClient(self.core).map("churn", "supi", ids)["reason"]) == {"erased"}
        for name in ("ran", "core", "shop"):
            rows = self.api.export("churn", participant=name)
            self.same_as_ever(f"rows of {name}", rows.write_csv())

    def close(self):
        self.admin.close()
        self.core.close()


@contextmanager
def serving(folder):
    project = load(folder / "nwfed.toml")
    forked = [role for role in project.local_roles if role.kind is not Kind.COORDINATOR]
    command = [sys.executable, ROOT / "tests/product/forked_roles.py", *map(str, forked)]
    with (
        Up(folder, "serve", "flows"),
        (folder / "roles.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdin=-1, stderr=log),
    ):
        until(lambda: all(is_ready(project.state / role.label) for role in forked))
        yield


def kill(folder, victim):
    """Whether there was such a process. It is back when this returns."""
    if victim == "run":
        runs = psutil.Process(pid_of(folder, "launcher")).children()
        for run in runs:
            with suppress(psutil.NoSuchProcess):
                run.kill()
        return bool(runs)
    os.kill(pid := pid_of(folder, victim), signal.SIGKILL)
    until(lambda: pid_of(folder, victim) != pid and is_ready(folder / ".nwfed" / victim))
    return True


@pytest.mark.long
@pytest.mark.timeout(600 + 30 * KILLS)
def test_nothing_is_lost(tmp_path):
    write_network(tmp_path, subscribers=600, seed=5)
    config, dice, tally = tmp_path / "nwfed.toml", random.Random(SEED), Counter()
    # With four minutes' retention, kills also fall into the removal of old state.
    config.write_text(
        "keep_days = 0.003\n" + config.read_text().replace("rounds = 15", "rounds = 2")
    )
    with serving(tmp_path), closing(Network(tmp_path)) as network, ThreadPoolExecutor(1) as pool:

        def calmly():
            seconds = {}
            for flow in VICTIMS:
                began = time.monotonic()
                getattr(network, flow)()
                seconds[flow] = time.monotonic() - began
            until(lambda: not VaultClient(network.admin).erasures()[-1].waiting_for)
            network.check()
            return seconds

        seconds = calmly()
        while tally.total() < KILLS:
            flow = dice.choice(list(VICTIMS))
            victim = dice.choice(VICTIMS[flow] if dice.random() < 0.97 else SLOW_TO_RESTART)
            began, run = time.monotonic(), pool.submit(getattr(network, flow))
            if wait([run], dice.uniform(0, seconds[flow])).done or not kill(tmp_path, victim):
                run.result()
                seconds[flow] = min(seconds[flow], time.monotonic() - began)
                continue
            try:
                run.result()
                outcome = "completed"
            except nwfed.NwfedError as error:
                outcome = str(error)
            print(
                f"{tally.total()}: {victim} in {flow}, {time.monotonic() - began:.1f} s: {outcome}"
            )
            assert "unexpected" not in outcome and "damaged" not in outcome
            tally[flow, victim] += 1
            network.check()
            if tally.total() % CALM_EVERY == 0 or tally.total() == KILLS:
                seconds = calmly()
    assert "Traceback" not in (tmp_path / "roles.log").read_text()
