"""Every kind of state file in turn is emptied, cut and has a bit flipped.

Whatever uses the file must then give the same result as before, or an error that names the file.
"""

import gc
import random
import re
import shutil
from contextlib import closing, suppress
from fnmatch import fnmatch
from unittest.mock import patch

import polars as pl
import pytest

from fl_metrics.anlf.client import AnlfClient
from fl_metrics.horizontal.server import coordinator as horizontal
from fl_metrics.mtlf.client import MtlfClient
from flows.nef.requests import Requests, TrainingRequest
from flows.orchestrator import settings
from flows.services.durable_state import guarded
from idm.client import VaultClient
from idm.messages import Identifier
from infra.errors import ForbiddenError, NwfedError
from infra.node import Node
from infra.roles import Kind, Role
from infra.runtime import periodic
from infra.runtime.runs import Run
from infra.sbi.smf.subscription import Smf, SmfSubscription
from infra.storage.checksum import require_sound_structure
from infra.storage.dumps import dump_sqlite
from tests.infra.sbi.smfs import StandardSmf
from tests.released.state import unpack
from tests.support import free_ports, until
from tests.vfl.training.network import report
from vfl.alignment.coordinator import align
from vfl.alignment.export import current_rows
from vfl.alignment.store import Alignments
from vfl.erasure.sweep import sweep, sweep_first_release
from vfl.inference.coordinator import predict
from vfl.ingest import batches
from vfl.training import coordinator as vertical
from vfl.training.checkpoint import Checkpoint

pytestmark = pytest.mark.slow
RUN = Run("damage")


class Network:
    """The last release's project, after today's code has written every kind of file anew."""

    def __init__(self, released, cluster, smf):
        self.cluster, self.expected, self.smf = cluster, released.expected, smf
        self.state, node = cluster.project.state, cluster.coordinator
        align(node, "churn", RUN)
        self.card = vertical.train(node, "churn", RUN)
        MtlfClient(node).publish(self.card, None)
        AnlfClient(node).outcome(
            MtlfClient(node).publish(*horizontal.train(node, "quality", RUN, None))
        )
        with patch.object(Alignments, "discard"):  # As when the prediction is killed.
            self.scores()
        self.subscribed()
        self.owner()
        asked = {"extNwdafId": "churn", "vflTrainSubs": [{"event": "E", "vflCorrId": "1"}]}
        Requests(node).save(TrainingRequest(member="shop", asked=asked, time=1))
        with self.person(Kind.ADMINISTRATOR, "admin") as admin:
            until(lambda: not VaultClient(admin).erasures()[-1].waiting_for, 60)
            self.erasure_at_upgrade = VaultClient(cluster.node("shop")).latest_erasure().record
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

    def old_scores(self):
        """A file of the first release must outlast all erasures up to the upgrade."""
        node = self.cluster.node("shop")
        (file := node.folder / "predictions/plan/old.csv").write_text("phone,scored\n1,true")
        try:
            return sweep_first_release(node, self.erasure_at_upgrade), file.read_text()
        finally:
            file.unlink()

    def inputs(self):
        (file,) = self.state.glob("participant-shop/alignments/churn/*/inputs.arrow")
        return Alignments(file.parents[3], "churn").get(file.parent.name).inputs().rows()

    def subscribed(self):
        smf = Smf("smf", self.smf.address, ["PDU_SES_EST"], "/events")
        with closing(SmfSubscription(self.cluster.node(Kind.IDM), "smf", smf)) as subscription:
            subscription.renew()
            subscription.accept(self.smf.calls[-1].body["notifId"])
            return subscription.confirmed > 0

    def requests(self):
        return Requests(self.cluster.coordinator).all()

    def owner(self):
        return settings.owner(self.cluster.project)

    def rounds(self, study="quality", run=RUN):
        if study == "churn":  # The card's figures have noise, and the label holder's do not.
            card = vertical.train(self.cluster.coordinator, study, run)
            return report(self.cluster, "shop", card)["training"]["loss"]
        return horizontal.train(self.cluster.coordinator, study, run, None)[0].training.loss

    def interrupt(self, study):
        """Once the first checkpoint is stored."""

        def put(checkpoint, finished, store=Checkpoint.put):
            progress("rounds", finished.number, None)
            store(checkpoint, finished)

        def progress(what, done, _):
            if what == "rounds" and done:
                raise NwfedError("interrupted")

        with patch.object(Checkpoint, "put", put), pytest.raises(NwfedError, match="interrupted"):
            self.rounds(study, Run("damage", progress=progress))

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
    "idm/sources/*.json": (None, Network.subscribed),
    "mtlf/models.db": (Kind.MTLF, Network.registry),
    "mtlf/files/*": (Kind.MTLF, Network.registry),
    "anlf/decisions.db": (Kind.ANLF, Network.served),
    "anlf/files/*": (Kind.ANLF, Network.served),
    "mtlf/address": (Kind.MTLF, Network.registry),  # After the AnLF's, which would miss it once.
    "participant-core/identity.pem": ("core", Network.export),
    "participant-core/alignments/churn/state.json": ("core", Network.export),
    "participant-core/alignments/churn/{current}/manifest.json": ("core", Network.export),
    "participant-core/alignments/churn/{current}/pseudonyms": ("core", Network.export),
    "participant-core/alignments/churn/{current}/rows.arrow": ("core", Network.export),
    "participant-core/arrivals.sqlite": ("core", Network.arrived),
    "participant-core/erasures-applied": ("core", Network.export),
    "participant-core/models/*.json": ("core", Network.scores),
    "participant-shop/models/*.json": ("shop", Network.scores),
    "participant-shop/predictions/*/*.pseudonyms": ("shop", Network.erasure),
    "participant-shop/alignments/churn/*/inputs.arrow": (None, Network.inputs),
    "participant-shop/erasure-at-upgrade": (None, Network.old_scores),
    "participant-edge/groups/field.json": ("edge", Network.rounds),
    "participant-edge/trainings/quality": ("edge", Network.rounds),
    "trust/operator.pem": (Kind.MTLF, Network.registry),
    "trust/operator.key": (None, Network.issued),
    "trust/*.revoked": (None, Network.revoked),
    "id": (Kind.MTLF, Network.registry),
    "coordinator/training-requests/*.json": (None, Network.requests),
    "prefect/owner": (None, Network.owner),
    "prefect/login": (None, Network.login),
    "prefect/prefect.db": (None, Network.prefect),
}
CHECKPOINTS = {
    "participant-core/drafts/churn/*.json": "churn",
    "participant-shop/drafts/churn/*.json": "churn",
    "coordinator/trainings/delay.json": "delay",
    "coordinator/trainings/forest.json": "forest",
}
FOREST = """[studies.forest]
kind = "horizontal"
datasets = ["core.field", "ran.field", "edge.field"]
model = "trees"
rounds = 11
depth = 2
patience = 0
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    released = unpack(tmp_path_factory.mktemp("damage"))
    released.edit("[idm]", f'{FOREST}[idm]\nh2c_listen = "127.0.0.1:{free_ports(1)[0]}"')
    kinds = Kind.IDM, Kind.MTLF, Kind.ANLF, Kind.COORDINATOR, Kind.PARTICIPANT
    with (
        patch.object(periodic, "_GRACE_SECONDS", 25),  # No process ends here to stop a slow sweep.
        released.serving(*kinds) as cluster,
        StandardSmf().serving() as smf,
    ):
        yield Network(released, cluster, smf)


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
    pattern = kind.format(current=Alignments(cluster.node("core").folder, "churn").current_id)
    file = max(network.state.glob(pattern), key=lambda path: path.stat().st_mtime)
    folder = role and cluster.node(role).folder  # Any other is in use by a running role.
    right = probe(network)

    def stop():
        with suppress(KeyError):  # It may have refused to start.
            if role:
                cluster.stop(role)
        if role == "core":  # Its process would have closed the database.
            batches._database.cache_clear()
            gc.collect()
            gc.freeze()  # Or each collection scans all that earlier starts left behind.

    def put_back():
        if folder:
            shutil.rmtree(folder)
            shutil.copytree(tmp_path / "whole", folder)
        file.write_bytes(whole)

    stop()
    whole = file.read_bytes()
    if folder:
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


def test_no_export_is_made_of_rows_with_a_zeroed_block(network):
    store = Alignments(network.cluster.node("core").folder, "churn")
    whole = (file := store.get(store.current_id).folder / "rows.arrow").read_bytes()
    assert len(whole) > 5120
    file.write_bytes(whole[:512] + bytes(4096) + whole[4608:])
    with pytest.raises(NwfedError, match=f"{file} is damaged.*align"):
        network.export()
    file.write_bytes(whole)


@pytest.mark.long
@pytest.mark.parametrize(("kind", "study"), CHECKPOINTS.items())
def test_a_training_repeats_the_rounds_of_a_damaged_checkpoint(network, kind, study):
    align(network.cluster.coordinator, "churn", RUN)
    right, dice = network.rounds(study), random.Random(kind)
    for number in range(4):
        network.interrupt(study)
        (file,), notes = network.state.glob(kind), []
        file.write_bytes([whole := file.read_bytes(), *damaged_copies(whole, dice, 1)][number])
        loss = network.rounds(study, Run("damage", note=notes.append))
        assert loss == pytest.approx(right, rel=1e-3)
        assert any("after round" in note for note in notes) == (number == 0)


def test_no_kind_of_file_is_left_out(network):
    """An empty file holds nothing to damage, and scores and reports are for people to read."""
    align(network.cluster.coordinator, "churn", RUN)
    network.interrupt("churn")
    network.interrupt("forest")
    varying = r"participant-\w+|churn|quality|field|operator|{current}"
    patterns = [re.sub(varying, "*", kind) for kind in (*KINDS, *CHECKPOINTS)]
    patterns += ["*/identity.pem", "*/address", "*/predictions/*/*.csv", "*/reports/*"]
    patterns += ["*-wal", "*-shm"]  # SQLite's, while it is open.
    files = (path for path in network.state.rglob("*") if path.is_file() and path.stat().st_size)
    names = [str(file.relative_to(network.state)) for file in files]
    assert [name for name in names if not any(fnmatch(name, each) for each in patterns)] == []
