"""On the project of the last release, which has every kind of state."""

import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import polars as pl
import pytest

import nwfed
from flows.backup import contents
from flows.services import supervisor
from flows.services.durable_state import guarded
from idm.client import VaultClient
from idm.messages import Filter, Identifier
from infra.config.project import load
from infra.node import Node
from infra.roles import Kind
from infra.storage import archive, checked, dumps
from infra.storage.files import locked
from tests.released.state import Released, unpack
from tests.support import until

pytestmark = pytest.mark.slow
ROLES = Kind.NRF, Kind.IDM, Kind.MTLF, Kind.ANLF, Kind.PARTICIPANT
PERSON = "imsi-001010000000009"


@pytest.fixture(autouse=True)
def in_threads(monkeypatch):
    monkeypatch.setattr(supervisor, "is_up", lambda *_: True)
    monkeypatch.setattr(archive, "_MEMORY_BYTES", 2**16)
    monkeypatch.setenv("NWFED_BACKUP_PASSPHRASE", "a passphrase for the test")


@pytest.fixture
def original(tmp_path):
    return unpack(tmp_path / "original")


def api(released):
    return nwfed.Project(released.folder / "nwfed.toml")


def elsewhere(released, folder):
    """The configuration and the data files, without any state."""
    shutil.copytree(released.folder, folder, ignore=shutil.ignore_patterns(".nwfed"))
    return Released(folder, released.expected)


def administrator(cluster):
    return VaultClient(Node.operator(cluster.project, Kind.ADMINISTRATOR, "operator", "admin"))


def predictions(cluster, released):
    with closing(Node.operator(cluster.project, Kind.CONSUMER, "operator", "lab")) as node:
        anlf = node.client(cluster.role(Kind.ANLF))
        return [
            anlf.call("POST", f"/nwfed/v1/predictions/{study}", json={"rows": asked["rows"]}).json()
            for study, asked in released.expected["predictions"].items()
        ]


def settled(cluster):
    until(lambda: not administrator(cluster).erasures()[-1].waiting_for, 60)


def dump(released, name):
    return b"".join(dumps.dump_sqlite(released.folder / ".nwfed" / name))


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_backup_taken_while_serving_recovers_the_project_elsewhere(
    original, tmp_path, database, request
):
    if database == "postgresql":
        original.use_postgresql(old := request.getfixturevalue("postgres")())
    with original.serving(*ROLES) as cluster:
        settled(cluster)
        before = predictions(cluster, original)
        done = api(original).backup(file := tmp_path / "backup")
        assert done.warnings == []
        checkpoint = administrator(cluster).verify().checkpoint
    new = elsewhere(original, tmp_path / "new")
    if database == "postgresql":
        new.edit(old, request.getfixturevalue("postgres")())

    (warning,) = api(new).restore(file).warnings

    assert "Repeat every erasure" in warning
    for name in ("prefect/prefect.db", "participant-core/arrivals.sqlite"):
        assert dump(new, name) == dump(original, name)
    for path in original.folder.glob(".nwfed/participant-*/*/**/*"):
        twin = new.folder / path.relative_to(original.folder)
        if path.is_file() and "lock" not in path.name:
            assert twin.read_bytes() == path.read_bytes()
            assert twin.stat().st_mtime == pytest.approx(path.stat().st_mtime, abs=1e-3)
            assert not twin.stat().st_mode & 0o077
    with new.serving(*ROLES) as cluster:
        assert predictions(cluster, new) == before
        assert administrator(cluster).verify(checkpoint).ok
    secrets = [b"PRIVATE KEY", b"+4915123000", (new.folder / ".nwfed/idm/master.key").read_bytes()]
    assert not any(secret in file.read_bytes() for secret in secrets)


def test_a_later_erasure_and_revocation_outlast_a_restore(original, tmp_path):
    state, probe = original.folder / ".nwfed", "trust/operator.source-probe.revoked"
    with original.serving(*ROLES) as cluster:
        settled(cluster)
        checked.write(state / probe, b"2020-01-01T00:00:00+00:00")
        api(original).backup(file := tmp_path / "backup")
        checked.write(state / probe, later := b"2021-01-01T00:00:00+00:00")
        administrator(cluster).erase([Identifier(type="supi", value=PERSON)])
        administrator(cluster).rotate_master()
        administrator(cluster).destroy_old_masters()
    for lost in ("mtlf", "participant-shop"):
        shutil.rmtree(state / lost)
    for lost in state.glob("idm/vault.db*"):
        lost.unlink()

    assert "records of the mapping log are lost" in api(original).restore(file).warnings[0]

    assert checked.read(state / probe, bytes) == later
    assert len((state / "idm/master.key").read_text().split()) == 1
    with original.serving(*ROLES) as cluster:
        settled(cluster)
        assert predictions(cluster, original)[0]["predictions"][9] is None
        assert administrator(cluster).records(Filter(action="restore")).height == 1
    (rows,) = state.glob("participant-shop/alignments/spend/*/rows.arrow")
    assert checked.read_frame(rows)["spend"].null_count() == 2


def test_a_wrong_or_damaged_backup_changes_nothing(original, tmp_path):
    with original.serving(Kind.IDM):
        api(original).backup(file := tmp_path / "backup")
    whole, dice = file.read_bytes(), random.Random(19)
    new = elsewhere(original, tmp_path / "new")
    with pytest.raises(nwfed.InputError, match="another passphrase"):
        api(new).restore(file, passphrase="a guess")
    for place in (0, 20, 40, *dice.sample(range(len(whole)), 4), len(whole) - 1):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            file.write_bytes(content)
            with pytest.raises(nwfed.InputError, match=str(file)):
                api(new).restore(file)
    assert [path.name for path in (new.folder / ".nwfed").iterdir()] == ["restore.lock"]

    file.write_bytes(whole)
    new.edit("[idm]", '[idm]\njournal = "unmounted"')
    with pytest.raises(nwfed.InputError, match="--without-journal"):
        api(new).restore(file)
    with (
        locked(new.folder / ".nwfed/nrf/process.lock"),
        pytest.raises(nwfed.InputError, match="stop it"),
    ):
        api(new).restore(file)
    Node(project := load(new.folder / "nwfed.toml"), project.role(Kind.NRF))
    with pytest.raises(nwfed.InputError, match="another CA for operator"):
        api(new).restore(file)


def test_a_role_refuses_to_start_without_what_it_held_until_that_is_restored(original, tmp_path):
    project = load(original.folder / "nwfed.toml")

    def start(label):
        with guarded(project, project.state / label, lambda: None) as ready:
            ready()

    lost = ["mtlf/models.db", "anlf/decisions.db", "participant-ran/models", "prefect/prefect.db"]
    with original.serving(Kind.IDM):
        api(original).backup(file := tmp_path / "backup")
    for path in (project.state / name for name in [*lost, "idm/vault.db"]):
        start(path.parent.name)
        shutil.rmtree(path) if path.is_dir() else path.write_bytes(b"")
        with pytest.raises(nwfed.NwfedError, match=f"{path} is missing or empty.*nwfed restore"):
            start(path.parent.name)
        api(original).restore(file, only=path.parent if "vault" in path.name else path)
        start(path.parent.name)


def test_a_backup_of_damaged_state_says_so_and_an_older_one_mends_it(original, tmp_path):
    state = original.folder / ".nwfed"
    with original.serving(Kind.IDM):
        api(original).backup(older := tmp_path / "older")
    checked.write(record := state / "participant-ran/groups/field.json", b"{}")
    record.write_bytes(record.read_bytes()[:-3])
    with closing(sqlite3.connect(state / "idm/vault.db")) as database, database:
        database.execute("UPDATE idm_segments SET sealed = x'00' WHERE name = 'gpsi/names'")
    with original.serving(Kind.IDM):
        of_record, of_vault = api(original).backup(tmp_path / "newer").warnings
    assert f"{record} is damaged" in of_record and "The vault is damaged" in of_vault

    (state / "idm/vault.db").write_bytes(b"no database at all" * 100)
    with pytest.raises(nwfed.NwfedError, match=r"vault\.db is damaged.*move it aside"):
        api(original).restore(older)
    (state / "idm/vault.db").unlink()
    api(original).restore(older)
    with original.serving(Kind.IDM):
        assert api(original).backup(tmp_path / "mended").warnings == []


def test_the_files_are_those_of_one_moment(original, tmp_path, monkeypatch):
    """A writer keeps two files in step, the first always ahead by at most one."""
    project, stop = load(original.folder / "nwfed.toml"), threading.Event()
    monkeypatch.setattr(contents, "has_run", lambda _: False)
    pair = [project.state / f"participant-{name}/counter" for name in ("core", "shop")]

    def count():
        for number in range(300):
            for path in pair:
                checked.write(path, b"%d" % number)
            stop.set()

    (writer := threading.Thread(target=count)).start()
    stop.wait()
    entries = {name: b"".join(c) for (name, *_), c in contents.entries(project, tmp_path, print)}
    writer.join()
    first, second = (int(entries[f"state/{p.parent.name}/counter"].split()[3]) for p in pair)
    assert first - second in (0, 1)


@pytest.mark.parametrize("passphrase", ["x", "Password123!", "12121212121212121212"])
def test_a_trivial_passphrase_is_refused(original, tmp_path, passphrase):
    with pytest.raises(nwfed.InputError, match="at least 15 characters"):
        api(original).backup(file := tmp_path / "backup", passphrase=passphrase)
    assert not file.exists()


def test_a_trial_restore_leaves_the_running_originals_database_alone(original, tmp_path, postgres):
    original.use_postgresql(postgres())
    with original.serving(Kind.IDM) as cluster:
        api(original).backup(file := tmp_path / "backup")
        trial = elsewhere(original, tmp_path / "trial")
        before = administrator(cluster).records(Filter(action="restore"))
        with pytest.raises(nwfed.InputError, match=r"another copy.*idm\.database"):
            api(trial).restore(file)
        assert administrator(cluster).records(Filter(action="restore")).equals(before)
    assert not list(trial.folder.glob(".nwfed/idm/[jm]*"))


ON_A_FULL_DISK = """
mount -t tmpfs -o size=24m none disk && cp -a original/project disk && cd disk/project || exit 77
nwfed="$0 -P -m flows"
$nwfed serve idm & vault=$!
until [ -e .nwfed/idm/ready.lock ]; do sleep 0.2; done; $nwfed idm keys plan --as admin
cat /dev/zero > filler
$nwfed idm backup ../../serving.db --as admin; serving=$?
kill $vault; wait; cat /dev/zero >> filler
[ $serving = 0 ] && $nwfed idm backup ../../stopped.db --as admin && $nwfed backup ../../whole
"""


def test_a_full_disk_holds_up_no_backup_to_another(original, tmp_path, monkeypatch):
    (tmp_path / "disk").mkdir()
    own_mounts = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    script = [*own_mounts, ON_A_FULL_DISK, sys.executable]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("no record of this backup") == 3

    monkeypatch.setattr(archive, "_MEMORY_BYTES", 2**28)
    api(new := elsewhere(original, tmp_path / "new")).restore(tmp_path / "whole")
    with new.serving(Kind.IDM) as cluster:
        ids = pl.DataFrame({"value": [PERSON]})
        pseudonym = VaultClient(cluster.node("core")).map("plan", "supi", ids)["pseudonym"].item()
    assert pseudonym == original.expected["pseudonyms"]["supi"][PERSON]
    sizes = [(tmp_path / name).stat().st_size for name in ("serving.db", "stopped.db")]
    assert min(sizes) >= (original.folder / ".nwfed/idm/vault.db").stat().st_size
