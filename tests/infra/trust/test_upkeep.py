"""Damaged, lost and expiring trust files, and the commands that their errors name."""

import random
import re
import shlex
import shutil
from contextlib import chdir
from datetime import timedelta

import pytest

from flows.check.trust import inspect_trust
from flows.cli import app
from infra.config.project import load
from infra.errors import ForbiddenError, NwfedError, UnreachableError
from infra.node import Node
from infra.roles import Kind, Role
from infra.storage.checked import DamagedError
from infra.trust import certificates
from infra.trust.store import Trust
from tests.cluster import Cluster, reissue

CONFIG = """
[participants.core]
organisation = "operator"
datasets.d = { path = "d.csv" }
"""
LAB = Role("operator", Kind.CONSUMER, "lab")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "nwfed.toml").write_text(CONFIG)
    return load(tmp_path / "nwfed.toml")


def command(project, line):
    with chdir(project.path.parent):
        app(shlex.split(line)[1:], result_action="return_value", exit_on_error=False)


def follow(project, error):
    command(project, re.findall(r"`(nwfed trust [^`]+)`", str(error))[-1])


def use_everything(project):
    node = Node(project, project.participant("core"))
    node.identity.server_context()
    node.trust.identify(node.identity.certificate)
    lab = node.trust.issue(LAB, [])
    node.trust.identify(lab[lab.index(b"-----BEGIN CERT") :])
    return node


def move_clock(monkeypatch, days):
    moment = certificates.now() + timedelta(days=days)
    monkeypatch.setattr(certificates, "now", lambda: moment)


def damages(content):
    rng = random.Random(len(content))
    yield from (b"", content[: len(content) // 2], bytes(len(content)))
    for at in rng.sample(range(len(content)), 12):
        yield content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]


@pytest.mark.parametrize(
    "name", ["participant-core/identity.pem", "trust/operator.pem", "trust/operator.key"]
)
def test_a_damaged_file_is_named_with_a_remedy_that_works(project, name):
    path, named = project.state / name, 0
    first = use_everything(project).trust.authority("operator")
    for number in range(15):
        path.write_bytes(list(damages(path.read_bytes()))[number])
        try:
            use_everything(project)  # A flip in Base64's padding changes nothing.
        except DamagedError as error:
            assert str(path) in str(error)
            assert [finding.problems for finding in inspect_trust(project)] == [[str(error)]]
            follow(project, error)
            named += 1
        last = use_everything(project).trust.authority("operator")
    assert named > 12
    assert (last == first) == (not name.endswith(".key"))


def test_a_damaged_revocation_admits_nobody_and_is_mended(project, monkeypatch):
    node = use_everything(project)
    lab = Node(project, LAB).identity.certificate
    node.trust.revoke(LAB)
    (path,) = project.state.glob("trust/*.revoked")
    for content in damages(path.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(DamagedError, match=path.name) as caught:
            node.trust.identify(lab)
        follow(project, caught.value)
        with pytest.raises(ForbiddenError, match="revoked"):
            node.trust.identify(lab)


def test_whoever_adds_their_own_ca_is_told_so(project, capsys):
    command(project, "nwfed trust export -o ours.pem")
    command(project, "nwfed trust add ours.pem")
    assert "That is your own CA" in capsys.readouterr().out


def test_a_partner_is_told_whose_administrators_a_command_is_for(project):
    command(project, "nwfed trust export -o ours.pem")
    (project.state / "trust/operator.key").unlink()
    with pytest.raises(NwfedError, match="this is for the administrators of operator"):
        Trust(project.state).issue(Role("operator", Kind.ADMINISTRATOR, "ann"), [])


def test_a_partners_damaged_pin_is_mended_by_adding_it_again(project, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/nwfed.toml").write_text(CONFIG.replace("operator", "shop"))
    command(project, "nwfed trust export -o shop.pem --config shop/nwfed.toml")
    command(project, "nwfed trust add shop.pem")
    (project.state / "trust/shop.pem").write_bytes(b"")
    with pytest.raises(DamagedError, match=r"shop\.pem is damaged; .* to `nwfed trust add` again"):
        use_everything(project)
    command(project, "nwfed trust add shop.pem")
    use_everything(project)


@pytest.mark.parametrize("lost", [["trust/operator.pem"], ["trust"], ["trust", "participant-core"]])
def test_no_ca_is_made_beside_old_state_until_someone_asks(project, lost):
    first = use_everything(project).trust.authority("operator")
    (project.state / "mtlf/models").mkdir(parents=True)
    for path in (project.state / name for name in lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    with pytest.raises(DamagedError, match=r"operator\.pem is missing"):
        command(project, "nwfed trust export -o ca.pem")
    with pytest.raises(DamagedError, match=r"operator\.pem is missing") as caught:
        use_everything(project)
    assert not (project.state / "trust/operator.pem").exists()

    follow(project, caught.value)
    is_same = use_everything(project).trust.authority("operator") == first
    assert is_same == (lost == ["trust/operator.pem"])


def test_a_new_or_renamed_organisation_still_gets_its_ca(project):
    use_everything(project)
    project.path.write_text(
        '[coordinator]\norganisation = "operator"\n' + CONFIG.replace("operator", "shop")
    )
    assert use_everything(load(project.path)).trust.organisations == ["operator", "shop"]


def test_a_certificate_that_cannot_renew_itself_warns_30_days_ahead(project, monkeypatch, caplog):
    with Cluster(project.path.parent, None, {Kind.PARTICIPANT: []}) as cluster:
        core = cluster.role("core")
        admin = Node.operator(project, Kind.ADMINISTRATOR, "operator", "ada").client(core)
        due = 'nwfed_certificate_warning{certificate="the certificate of participant core"} '

        move_clock(monkeypatch, 340)
        assert list(inspect_trust(project)) == []
        assert f"{due}0.0" in admin.call("GET", "/metrics").text

        (project.state / "trust/operator.key").unlink()
        (finding,) = inspect_trust(project)
        assert not finding.problems
        assert re.search(
            r"core expires on 20.*nwfed trust issue participant core", finding.warnings[-1]
        )
        assert f"{due}1.0" in admin.call("GET", "/metrics").text
        cluster.stop(core)
        cluster.start(core)
        assert finding.warnings[-1] in caplog.text

        move_clock(monkeypatch, -10)
        assert list(inspect_trust(project)) == []
        move_clock(monkeypatch, 40)
        assert "expired on" in next(inspect_trust(project)).problems[0]


def test_a_ca_warns_too(project, monkeypatch):
    use_everything(project)
    move_clock(monkeypatch, 3640)
    (finding,) = inspect_trust(project)
    assert re.fullmatch("the CA of operator expires on .*--new-ca.*", *finding.warnings)


def test_a_wrong_clock_is_named(project, monkeypatch):
    with Cluster(project.path.parent, None, {Kind.PARTICIPANT: []}) as cluster:
        core, coordinator = cluster.node("core"), cluster.coordinator
        with monkeypatch.context() as ahead:
            move_clock(ahead, 3)
            reissue(core)
        with pytest.raises(UnreachableError, match="from the future: the clock here"):
            coordinator.client(core.role).call("GET", "/health", retry_seconds=0)
        with pytest.raises(NwfedError, match="from the future: the clock here"):
            coordinator.trust.identify(core.identity.certificate)
    move_clock(monkeypatch, -400)
    assert re.search(
        "the clock here, which says .* is behind", next(inspect_trust(project)).problems[0]
    )
