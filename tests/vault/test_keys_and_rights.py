import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import select

from idm import connection, identifiers
from idm.messages import Filter, Identifier, RevealRequest
from idm.storage import backup, schema
from idm.storage.keys import Keyring
from idm.storage.sealing import DamagedError
from idm.storage.segments import Segments
from infra.crypto import blocks
from infra.errors import ForbiddenError, InputError, NwfedError
from infra.roles import Kind
from tests.vault.site import ANN, BEN, CAT, PHONE, Site, ids

pytestmark = pytest.mark.slow


def test_a_stolen_database_backup_or_journal_shows_no_identifier(site):
    site.load(f"supi,gpsi\n{ANN},{PHONE}\n{BEN},")
    pseudonym = site.look("supi", ANN)[0]
    site.alice.request_reveal("churn", RevealRequest(pseudonym=pseudonym, reason=f"about {ANN}"))
    site.erase("supi", BEN)
    backup.backup(site.premises, site.folder / ".nwfed/idm/backup.db")

    files = [path for path in (site.folder / ".nwfed/idm").rglob("*") if path.is_file()]
    stolen = b"".join(path.read_bytes() for path in files)
    digests = identifiers.digests("supi", ids(ANN, BEN))
    assert b"request-reveal" in stolen
    for secret in (ANN[5:], BEN[5:], PHONE[7:], pseudonym):
        assert secret.encode() not in stolen
    for secret in (bytes.fromhex(pseudonym), *(half.tobytes() for half in digests.flat)):
        assert secret not in stolen
    assert not any(path.stat().st_mode & 0o077 for path in files if path.suffix != ".lock")


def test_a_rotated_key_gives_new_pseudonyms_and_a_destroyed_one_none(site):
    site.core.enrol("churn", "supi", ids(ANN))
    (old,) = site.look("supi", ANN)
    with pytest.raises(InputError, match="rotate it first"):
        site.alice.destroy("churn", 1)

    assert site.alice.rotate("churn") == 2
    assert site.look("supi", ANN) != [old]
    assert site.reveal(old, key_version=1) == [ANN]
    site.alice.destroy("churn", 1)
    site.restart()

    assert [key.state for key in site.alice.keys("churn")] == ["destroyed", "current"]
    with pytest.raises(InputError, match="destroyed; align the study again"):
        site.shop.erased("churn", 1, blocks.from_bytes(bytes.fromhex(old)))


def test_rotation_between_two_pieces_does_not_mix_keys(lite, monkeypatch):
    lite.core.enrol("churn", "supi", ids(ANN))
    monkeypatch.setattr(connection, "PIECE_ROWS", 1)
    with ThreadPoolExecutor() as pool:
        mapping = pool.submit(lite.look, "supi", *[ANN] * 20)
        while not mapping.done():
            lite.alice.rotate("churn")
    assert len(set(mapping.result())) == 1


def test_the_master_key_rotates_while_serving_and_the_old_one_then_opens_nothing(site):
    site.core.enrol("churn", "supi", ids(ANN))
    before, file = site.look("supi", ANN), site.folder / ".nwfed/idm/master.key"
    old = file.read_text()

    assert site.alice.rotate_master() == 3
    assert site.look("supi", ANN) == before
    assert site.alice.destroy_old_masters() == 1
    new = file.read_text()
    assert old not in new

    with site.stopped():
        file.write_text(old)
        with pytest.raises(InputError, match="does not open this vault"):
            site.cluster.start(Kind.IDM)
        file.unlink()
        with pytest.raises(InputError, match="No such file"):
            site.cluster.start(Kind.IDM)
        file.write_text(new)
        file.chmod(0o644)
        with pytest.raises(InputError, match="chmod 600"):
            site.cluster.start(Kind.IDM)
        file.chmod(0o600)
    assert site.look("supi", ANN) == before


def test_the_old_master_key_and_an_old_backup_open_nothing_after_a_rotation(site):
    site.load(f"supi\n{ANN}\n{BEN}\n{CAT}")
    site.erase("supi", BEN)
    (ann,) = site.look("supi", ANN)
    asked = site.alice.request_reveal("churn", RevealRequest(pseudonym=ann, reason="why"))
    saved, master, journal = site.save(), site.premises.master, site.premises.journal
    master.load()
    with site.sql(saved) as old:
        stolen = Keyring(master, old).sealer

    def opened():
        places = {schema.segments: "segment", schema.usage: "usage"}
        places |= {schema.erasures: "erasure", schema.reveals: "reveal"}
        parts = [(f"erasure {name}", journal.read_erasure(name)) for name in journal.erasures]
        with site.sql() as database:
            for table, word in places.items():
                for *key, sealed in database.execute(select(*table.primary_key, table.c.sealed)):
                    place = " ".join(map(str, [word, *key]))
                    parts.append(("the list of segments" if "contents" in key else place, sealed))
        count = 0
        for part in parts:
            with suppress(DamagedError):
                count += bool(stolen.open(*part))
        return count / len(parts)

    assert opened() == 1
    site.alice.rotate_master()
    site.erase("supi", CAT)
    assert opened() == 0

    site.restart()
    assert site.alice.pending_reveals("churn") == [asked]
    with site.stopped():
        site.lose_the_database()
        site.restore(saved)
    assert opened() == 0
    site.alice.destroy_old_masters()
    site.restart()
    assert site.look("supi", ANN, BEN, CAT) == [ann, "erased", "erased"]
    assert site.auditor.subject(Identifier(type="supi", value=ANN)).height >= 3
    assert site.auditor.verify().ok


@pytest.mark.parametrize("restart", [False, True])
def test_a_rotation_that_is_cut_short_loses_nothing(lite, monkeypatch, restart):
    lite.load(f"supi\n{ANN}\n{BEN}")
    lite.erase("supi", BEN)
    before = lite.look("supi", ANN, BEN)
    with monkeypatch.context() as patch:  # All is resealed, the journal too, but not committed.
        patch.setattr(Segments, "finish", lambda _: os.write(-1, b""))
        with pytest.raises(NwfedError, match="gives no answer"):
            lite.alice.rotate_master()
    if restart:
        lite.restart()
    assert lite.core.enrol("churn", "supi", ids(ANN, BEN, CAT)) == 1
    assert lite.alice.destroy_old_masters() == 1
    lite.restart()
    assert lite.look("supi", ANN, BEN) == before


def test_only_a_vertical_study_has_a_key(lite):
    lite.configure('[studies.flat]\nkind = "horizontal"\ndatasets = ["core.usage", "ran.radio"]')
    with pytest.raises(InputError, match="flat is a horizontal study"):
        lite.alice.rotate("flat")


def test_a_command_may_print_the_master_key(tmp_path):
    printed, command = (
        tmp_path / "kms",
        f"[{sys.executable!r}, '-c', 'print(open(\"kms\").read())']",
    )
    printed.write_text("11" * 32)
    with Site(tmp_path, f"master_key_command = {command}") as site:
        site.core.enrol("churn", "supi", ids(ANN))
        before = site.look("supi", ANN)
        with pytest.raises(InputError, match="print the new key"):
            site.alice.rotate_master()
        printed.write_text("22" * 32)
        with pytest.raises(InputError, match="must still give the old key"):
            site.alice.rotate_master()
        printed.write_text(f"{'A' * 43}=\n{'11' * 32}")
        site.restart()
        site.alice.rotate_master()
        printed.write_text("00" * 32)
        site.restart()
        assert site.look("supi", ANN) == before
    assert not (tmp_path / ".nwfed/idm/master.key").exists()


def test_each_caller_keeps_to_its_role_and_studies_and_refusals_are_logged(lite):
    lite.configure('studies_of.dave = ["radio"]')
    dave, stranger = (
        lite.person(Kind.ADMINISTRATOR, "dave"),
        lite.person(Kind.AUDITOR, "eve", "shop"),
    )
    forbidden = [
        lambda: lite.shop.map("churn", "gpsi", ids(PHONE)),
        lambda: lite.shop.enrol("churn", "gpsi", ids(PHONE)),
        lite.shop.refresh_bindings,
        lambda: lite.ran.map("churn", "supi", ids(ANN)),
        lambda: lite.core.map(ANN, "supi", ids(ANN)),
        lambda: lite.coordinator.map("churn", "supi", ids(ANN)),
        lambda: lite.alice.map("churn", "supi", ids(ANN)),
        lambda: lite.auditor.rotate("churn"),
        lambda: lite.core.records(Filter()),
        lambda: stranger.records(Filter()),
        lambda: dave.rotate("churn"),
        lambda: dave.records(Filter()),
        lambda: dave._call("POST", "/master-keys", {"study": "radio"}),
    ]
    for call in forbidden:
        with pytest.raises(ForbiddenError):
            call()
    assert lite.core.refresh_bindings().files == 0
    assert dave.rotate("radio") == 1
    assert set(dave.records(Filter(study="radio"))["study"]) == {"radio"}
    refusals = lite.records(outcome="refused")
    assert len(refusals) == len(forbidden)
    assert refusals[0]["caller"] == "shop/participant-shop"
    assert ANN[5:] not in str(refusals)


def test_quotas_count_identifiers_and_outlast_a_restart(site):
    site.configure(f"{site.settings}\nquotas.core = 5")
    site.look("supi", ANN, ANN, BEN)
    site.restart()
    with pytest.raises(ForbiddenError, match="asks about 3 identifiers, but has 2 of 5 left"):
        site.look("supi", ANN, ANN, BEN)
    site.core.enrol("churn", "supi", ids(ANN, BEN))
    with pytest.raises(ForbiddenError, match="0 of 5"):
        site.look("supi", ANN)
    assert site.ran.map("radio", "supi", ids(ANN))["pseudonym"][0]


def test_a_reveal_needs_a_second_administrator_and_is_answered_once(site):
    site.load(f"supi,gpsi,ipv4\n{ANN},{PHONE},10.0.0.1")
    request = RevealRequest(pseudonym=site.look("supi", ANN)[0], reason="complaint 17")
    name = site.alice.request_reveal("churn", request).id
    for too_early in (site.alice.reveal, site.alice.approve_reveal):
        with pytest.raises(InputError, match="second administrator"):
            too_early("churn", name)
    with pytest.raises(ForbiddenError):
        site.auditor.approve_reveal("churn", name)
    site.restart()

    assert [each.reason for each in site.bob.pending_reveals("churn")] == ["complaint 17"]
    site.bob.approve_reveal("churn", name)
    with pytest.raises(InputError, match="who asked"):
        site.bob.reveal("churn", name)
    assert [each.value for each in site.alice.reveal("churn", name).bindings] == [ANN, PHONE]
    with pytest.raises(InputError, match="no such request"):
        site.alice.reveal("churn", name)

    (record,) = site.records(action="reveal", outcome="ok")
    assert "approved by operator/administrator-bob: complaint 17" in record["detail"]
    with site.sql() as database:
        assert not database.execute(select(schema.reveals)).all()
