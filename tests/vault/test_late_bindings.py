"""Files that come late, twice or not at all."""

import pytest

from idm import bindings
from idm.messages import Identifier
from tests.vault.site import ANN, BEN, CAT, PHONE, SECOND_PHONE, at, ids

pytestmark = pytest.mark.slow


def test_no_faulty_file_or_quota_holds_up_an_erasure(lite):
    lite.load(f"supi\n{ANN}\n{BEN}\n{CAT}")
    lite.configure('bindings = ["numbers.csv"]\nquotas.alice = 0')
    file = lite.folder / "numbers.csv"
    missing = lite.erase("supi", ANN)
    file.write_text(f"supi,gpsi\n{BEN},{PHONE}\n{CAT},nonsense\n")
    faulty = lite.erase("gpsi", PHONE)

    assert (missing.subscribers, faulty.unknown) == (1, 1)
    assert "could not be imported" in str(faulty)
    assert len(lite.records(action="import-bindings", outcome="refused")) == 2
    file.write_text(f"supi,gpsi\n{BEN},{PHONE}\n{CAT},\n")
    assert lite.coordinator.refresh_bindings().newly_erased == 1
    assert [each == "erased" for each in lite.look("supi", ANN, BEN, CAT)] == [True, True, False]


@pytest.mark.parametrize("named", [("gpsi", PHONE), ("supi", ANN)])
def test_a_later_binding_carries_an_erasure_to_the_subscribers_other_half(lite, named):
    lite.load(f"supi,ipv4\n{ANN},10.0.0.1")
    lite.core.enrol("churn", "gpsi", ids(PHONE))
    saved = lite.save()
    lite.erase(*named)

    assert lite.load(f"supi,gpsi\n{ANN},{PHONE}").newly_erased == 1

    with lite.stopped():
        lite.restore(saved)
    found = lite.look("supi", ANN) + lite.look("gpsi", PHONE) + lite.look("ipv4", "10.0.0.1")
    assert found == ["erased", "erased", "unknown"]
    assert lite.load(f"supi,gpsi\n{CAT},{PHONE}").newly_erased == 0  # The number's next holder.


def test_an_erasure_is_not_carried_to_another_holder_of_the_number_or_device(lite):
    device = "490154203237518"
    lite.load(f"gpsi,pei\n{SECOND_PHONE},{device}")
    lite.erase("gpsi", SECOND_PHONE)
    lite.erase("gpsi", PHONE, time=at("10:00"))
    lite.load(f"""
        supi,gpsi,pei,valid_from,valid_to
        {CAT},{PHONE},,,2026-03-01 09:00
        {ANN},{PHONE},,2026-03-01 09:00,2026-03-01 11:00
        {BEN},{PHONE},,2026-03-01 11:00,
        {BEN},,{device},,""")
    ann, ben, cat = lite.look("supi", ANN, BEN, CAT)
    assert ann == "erased" not in (ben, cat)
    assert lite.look("gpsi", PHONE) == [ben]
    assert lite.auditor.subject(Identifier(type="supi", value=ANN)).is_empty()


@pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1)])
def test_an_open_binding_ends_with_its_own_session_and_not_a_later_one(lite, order):
    files = [
        f"supi,ipv4,valid_from\n{ANN},10.0.0.1,2026-03-01 10:00",
        f"""supi,ipv4,valid_from,valid_to
        {ANN},10.0.0.1,2026-03-01 12:00,2026-03-01 13:00
        {ANN},10.0.0.1,2026-03-01 09:00,2026-03-01 10:00
        {ANN},10.0.0.1,2026-03-01 10:00,2026-03-01 10:05""",
    ]
    for number in order:
        lite.load(files[number])
    (ann,) = lite.look("supi", ANN)
    times = [at("10:04"), at("11:00"), at("12:30"), at("13:00")]
    assert lite.look("ipv4", *["10.0.0.1"] * 4, time=times) == [ann, "expired", ann, "expired"]


def test_a_large_file_that_two_patterns_match_is_imported_once(lite, monkeypatch):
    monkeypatch.setattr(bindings, "_BATCH_ROWS", 1)
    (lite.folder / "all.csv").write_text(f"supi\n{ANN}\n")
    lite.configure('bindings = ["all.csv", "*.csv"]')
    assert lite.coordinator.refresh_bindings().files == 1
