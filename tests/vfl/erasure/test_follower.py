"""An erasure at the vault reaches what each participant has stored."""

import struct
import threading

import numpy as np
import polars as pl
import pytest

from idm.client import VaultClient
from idm.messages import Filter
from infra.crypto import blocks
from infra.errors import ForbiddenError
from infra.storage.files import write_private
from tests.support import until
from tests.vfl.alignment.world import CONFIG, config, gpsi, supi, usage, world
from tests.vfl.ingest.test_ingest import PUSHED, push
from vfl.alignment import coordinator
from vfl.erasure import follower
from vfl.inference import score_files
from vfl.ingest import batches

pytestmark = pytest.mark.slow
ERASED = 71


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 0.05)


def awaited(running):
    return [name.partition("-")[2] for name in running.vault.erasures()[-1].waiting_for]


def stored(running, party):
    files = running.node(party).folder.rglob("*")
    return b"".join(file.read_bytes() for file in files if file.is_file())


def test_it_reaches_alignments_and_batches_now_or_at_the_next_start(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_PORTION_BYTES", 4000)
    with world(tmp_path, PUSHED) as running:
        for name, people in {"a": range(50, 80), "b": range(70, 100), "c": range(20)}.items():
            push(running, name, usage(people))
        for _ in range(2):
            running.align()
        before = running.rows("shop")
        name = before.filter(spend=ERASED + 0.25)["pseudonym"].item()
        traces = {
            "core": [name.encode(), bytes.fromhex(name), b'"71.5"', struct.pack("d", 143)],
            "shop": [bytes.fromhex(name), struct.pack("d", 71.25)],
        }
        assert all(trace in stored(running, party) for party in traces for trace in traces[party])
        running.stop("shop")
        running.traffic.clear()

        running.erase(supi(ERASED))

        until(lambda: awaited(running) == ["shop"], 60)
        assert "awaits shop/participant-shop" in running.vault.report(Filter())[0].decode()
        running.start("shop")
        until(lambda: awaited(running) == [], 60)
        assert not any(
            trace in stored(running, party) for party in traces for trace in traces[party]
        )
        assert running.rows("shop").drop_nulls().equals(before.filter(pl.col("pseudonym") != name))
        assert running.rows("core")["pseudonym"].equals(running.rows("shop")["pseudonym"])
        heard = b"".join(e.response for e in running.traffic if e.caller.kind == "participant")
        assert not any(secret[-10:].encode() in heard for secret in (supi(ERASED), gpsi(ERASED)))
        assert running.align().intersection == before.height - 1


def test_a_score_file_loses_the_row_but_not_its_order_or_its_age(tmp_path):
    with world(tmp_path) as running:
        running.vault.refresh_bindings()
        mapped = VaultClient(running.node("core")).pseudonyms(
            "churn", "supi", pl.DataFrame({"value": [supi(1), supi(ERASED), None]})
        )
        file = running.node("shop").folder / "predictions/churn/leads.csv"
        rows = {"phone": ["a,b", gpsi(ERASED), "'=1"], "scored": [True, True, False]}
        table = pl.DataFrame(rows).with_columns(prediction=pl.Series([0.25, 0.5, None]))
        score_files.write(file, table, mapped.values, mapped.key_version)
        written = file.stat().st_mtime

        running.erase(supi(ERASED))

        until(lambda: awaited(running) == [], 60)
        assert (
            file.read_text() == 'phone,scored,prediction\n"a,b",true,0.25\n,false,\n\'=1,false,\n'
        )
        assert file.stat().st_mtime == pytest.approx(written, abs=1e-3)


@pytest.mark.parametrize("erased_before", [False, True])
def test_scores_of_the_first_release_outlast_the_upgrade_but_not_an_erasure(
    tmp_path, erased_before
):
    with world(tmp_path) as running:
        running.align()
        running.stop("shop")
        folder = running.node("core").folder.with_name("participant-shop")
        released, horizontal = (folder / f"predictions/{n}/old.csv" for n in ("churn", "load"))
        content = f"phone,scored,prediction\n{gpsi(ERASED)},true,1\nother,false,\n"
        for file in (released, horizontal, draft := released.with_name(".killed.csv.x1")):
            write_private(file, content.encode())
        if erased_before:
            running.erase(supi(ERASED + 1))
        running.start("shop")
        until((folder / "erasure-at-upgrade").exists, 60)
        if erased_before:
            asked = Filter(action="confirm-erasure", caller="shop")
            (counts,) = until(lambda: running.vault.records(asked)["counts"].to_list(), 60)
            assert '"unchecked_files":1' in counts
        assert released.read_text() == content and not draft.exists()

        running.erase(supi(ERASED))

        until(lambda: awaited(running) == [], 60)
        assert released.read_text() == "phone,scored,prediction\n,false,\nother,false,\n"
        assert horizontal.read_text() == content


def test_rows_that_a_running_job_stores_later_go_before_it_is_confirmed(tmp_path):
    with world(tmp_path) as running:
        running.align()
        store, go_on = running.store("core"), threading.Event()
        old = store.current()
        rows = old.pseudonyms(), old.key_version, old.frame(), None
        running.node("core").jobs.start(
            "late", lambda _: go_on.wait(60) and store.save("1" * 32, *rows)
        )

        running.erase(supi(ERASED))

        until(
            lambda: running.rows("core")["volume"].has_nulls() and awaited(running) == ["core"], 60
        )
        go_on.set()
        until(lambda: awaited(running) == [], 60)
        assert store.get("1" * 32).frame()["volume"].null_count() == 1


def test_an_alignment_that_a_killed_run_left_open_holds_up_no_confirmation(tmp_path, monkeypatch):
    with world(tmp_path) as running:
        monkeypatch.setattr(coordinator._Parties, "commit", lambda _: None)
        monkeypatch.setattr(coordinator._Parties, "unsubscribe", lambda _: None)
        left_open = running.align().alignment

        running.erase(supi(ERASED))

        until(lambda: awaited(running) == [], 20)
        assert left_open in running.node("core").open_alignments
        assert running.store("core").get(left_open).frame()["volume"].null_count() == 1


def test_a_former_member_still_erases_and_a_stranger_may_not_ask(tmp_path):
    with world(tmp_path, config(study='[participants.bank]\norganisation = "shop"')) as running:
        running.align()
        running.rewrite(running.project.path.read_text().replace("studies.churn", "studies.next"))

        running.erase(supi(ERASED))

        until(lambda: awaited(running) == [], 60)
        assert running.store("shop").current().frame()["spend"].null_count() == 1
        with pytest.raises(ForbiddenError):
            VaultClient(running.node("bank")).erased("churn", 1, blocks.random(1))


def test_rows_under_a_destroyed_key_all_go(tmp_path):
    with world(tmp_path, CONFIG) as running:
        running.align()
        running.vault.rotate("churn")
        running.vault.destroy("churn", 1)
        running.erase(supi(ERASED))
        until(lambda: awaited(running) == [], 60)
        assert not np.any(running.store("shop").current().pseudonyms())
