"""Every kind of state file in turn is emptied, cut and has a bit flipped.

Whatever uses the file must then give the same result as before, or an error that names the file.
"""

import gc
import random
import re
import shutil
from contextlib import closing, suppress
from fnmatch import fnmatch

import polars as pl
import pytest

from fl_metrics.anlf.client import AnlfClient
from fl_metrics.horizontal.server import coordinator as horizontal
from fl_metrics.mtlf.client import MtlfClient
from flows.backup import contents
from flows.orchestrator import settings
from flows.services.durable_state import guarded
from idm.client import VaultClient
from idm.messages import Identifier
from infra.errors import ForbiddenError, NwfedError
from infra.node import Node
from infra.roles import Kind, Role
from infra.runtime.runs import Run
from infra.storage.checksum import require_sound_structure
from infra.storage.dumps import dump_sqlite
from tests.released.state import unpack
from tests.support import until
from vfl.alignment.coordinator import align
from vfl.alignment.export import current_rows
from vfl.erasure.sweep import sweep
from vfl.inference.coordinator import predict
from vfl.ingest import batches
from vfl.training import coordinator as vertical

pytestmark = pytest.mark.slow
RUN = Run("damage")


class Network:
    """The last release's project, after today's code has written every kind of file anew."""

    def __init__(self, released, cluster):
        self.cluster, self.expected = cluster, released.expected
        self.state, node = cluster.project.state, cluster.coordinator
        align(node, "churn", RUN)
        self.card = vertical.train(node, "churn", RUN)
        MtlfClient(node).publish(self.card, None)
        AnlfClient(node).outcome(
            MtlfClient(node).publish(*horizontal.train(node, "quality", RUN, None))
        )
        self.scores()
        with self.person(Kind.ADMINISTRATOR, "admin") as admin:
            admin.trust.revoke(Role("operator", Kind.SOURCE, "probe"))
            VaultClient(admin).rotate_master()
            VaultClient(admin).erase([Identifier(type="supi", value="imsi-001010000000011")])
            until(lambda: not VaultClient(admin).erasures()[-1].waiting_for, 60)

    def person(self, kind, name):
        return closing(Node.operator(self.cluster.project, kind, "operator", name))

    def pseudonyms(self):
        ids = pl.DataFrame({"value": [f"imsi-00101{n:010}" for n in range(400)]})
        return VaultClient(self.cluster.node("core")).map("plan", "supi", ids).rows()

    def registry(self):
        mtlf = MtlfClient(self.cluster.coordinator)
        return [(entry, entry.sha256 and mtlf.file(entry)) for entry in mtlf.entries()]

    def served(self):
        AnlfClient(self.cluster.coordinator).refresh()
        rows = self.expected["predictions"]["delay"]["rows"]
        with self.person(Kind.CONSUMER, "lab") as lab:
            anlf, route = lab.client(self.cluster.role(Kind.ANLF)), "/nwfed/v1/predictions"
            return [
                anlf.call("POST", f"{route}/{study}", json={"rows": rows}).json()
                for study in ("delay", "quality")
            ]

    def export(self):
        return current_rows(self.cluster.node("core"), "churn")[0].rows()

    def arrived(self):
        return [
            batch.content
            for batch in batches.Batches(self.cluster.node("core"), "usage").of("churn")
        ]

    def scores(self):
        done = predict(self.cluster.coordinator, "churn", RUN, self.card)
        return (self.cluster.node("shop").folder / done.file).read_text()

    def erasure(self):
        return sweep(node := self.cluster.node("shop"), VaultClient(node), 1)

    def rounds(self):
        return horizontal.train(self.cluster.coordinator, "quality", RUN, None)[0].training.loss

    def revoked(self):
        trust = self.cluster.coordinator.trust
        with suppress(ForbiddenError):
            return trust.identify((self.state / "source-probe/identity.pem").read_bytes())

    def issued(self):
        return bool(self.cluster.coordinator.trust.issue(self.cluster.role("core"), []))

    def login(self):
        """Any login will do, since users read it from this file; a short one would not."""
        return len(settings.login(self.cluster.project))

    def prefect(self):
        with guarded(self.cluster.project, self.state / "prefect", lambda: None) as ready:
            require_sound_structure(file := self.state / "prefect/prefect.db")
            ready()
        return len(list(dump_sqlite(file)))


# Each kind of file, the role that reads it, and what shows whether it was read rightly.
KINDS = {
    "idm/vault.db": (Kind.IDM, Network.pseudonyms),
    "idm/master.key": (Kind.IDM, Network.pseudonyms),
    "idm/audit.pub": (Kind.IDM, Network.pseudonyms),
    "idm/journal/erased.*": (Kind.IDM, Network.pseudonyms),
    "idm/journal/head": (Kind.IDM, Network.pseudonyms),
    "idm/journal/masters": (Kind.IDM, Network.pseudonyms),
    "mtlf/models.db": (Kind.MTLF, Network.registry),
    "mtlf/files/*": (Kind.MTLF, Network.registry),
    "anlf/decisions.db": (Kind.ANLF, Network.served),
    "anlf/files/*": (Kind.ANLF, Network.served),
    "participant-core/identity.pem": ("core", Network.export),
    "participant-core/alignments/churn/state.json": ("core", Network.export),
    "participant-core/alignments/churn/*/manifest.json": ("core", Network.export),
    "participant-core/alignments/churn/*/pseudonyms": ("core", Network.export),
    "participant-core/alignments/churn/*/rows.arrow": ("core", Network.export),
    "participant-core/arrivals.sqlite": ("core", Network.arrived),
    "participant-core/erasures-applied": ("core", Network.export),
    "participant-core/models/*.json": ("core", Network.scores),
    "participant-shop/models/*.json": ("shop", Network.scores),
    "participant-shop/predictions/*/*.pseudonyms": ("shop", Network.erasure),
    "participant-edge/groups/field.json": ("edge", Network.rounds),
    "participant-edge/trainings/quality": ("edge", Network.rounds),
    "trust/operator.pem": (Kind.MTLF, Network.registry),
    "trust/operator.key": (None, Network.issued),
    "trust/*.revoked": (None, Network.revoked),
    "id": (Kind.MTLF, Network.registry),
    "prefect/login": (None, Network.login),
    "prefect/prefect.db": (None, Network.prefect),
}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    released = unpack(tmp_path_factory.mktemp("damage"))
    with released.serving(
        Kind.IDM, Kind.MTLF, Kind.ANLF, Kind.COORDINATOR, Kind.PARTICIPANT
    ) as cluster:
        yield Network(released, cluster)


def damaged_copies(content, dice, flips):
    yield b""
    yield content[: dice.randrange(1, len(content))]
    used = [place for place, byte in enumerate(content) if byte]  # A database is mostly zeros.
    for place in dice.choices(used, k=flips):
        yield (
            content[:place]
            + bytes([content[place] ^ 1 << dice.randrange(8)])
            + content[place + 1 :]
        )


@pytest.mark.parametrize("flips", [1, pytest.param(40, marks=pytest.mark.long)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_result_is_right_or_the_error_names_the_file(network, kind, flips, tmp_path):
    (role, probe), cluster = KINDS[kind], network.cluster
    file = max(network.state.glob(kind), key=lambda path: path.stat().st_mtime)
    folder = network.state / file.relative_to(network.state).parts[0]
    right = probe(network)

    def stop():
        with suppress(KeyError):  # It may have refused to start.
            if role:
                cluster.stop(role)
        if role == "core":  # Its process would have closed the database.
            batches._database.cache_clear()
            gc.collect()

    def put_back():
        if folder.is_dir():
            shutil.rmtree(folder)
            shutil.copytree(tmp_path / "whole", folder)
        file.write_bytes(whole)

    stop()
    whole = file.read_bytes()
    if folder.is_dir():
        shutil.copytree(folder, tmp_path / "whole")
    try:
        for content in damaged_copies(whole, random.Random(kind), flips):
            file.write_bytes(content)
            try:
                if role:
                    cluster.start(role)
                assert probe(network) == right
            except NwfedError as error:
                assert str(file) in str(error)
            finally:
                stop()
                put_back()
    finally:
        if role:
            cluster.start(role)


def test_no_kind_of_file_is_left_out(network, tmp_path):
    """An empty file holds nothing to damage, and scores and reports are for people to read."""
    patterns = [
        re.sub(r"participant-\w+|churn|quality|field|operator", "*", kind) for kind in KINDS
    ]
    patterns += ["*/identity.pem", "*/predictions/*/*.csv", "*/reports/*"]
    for (name, *_), content in contents.entries(network.cluster.project, tmp_path, print):
        if b"".join(content) and name.startswith("state/"):
            assert any(fnmatch(name, f"state/{pattern}") for pattern in patterns), name
