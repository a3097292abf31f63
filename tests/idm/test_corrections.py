"""Listed files that are half written, corrected or rewritten every day."""

import threading
import time

import pytest

from idm.messages import Imported
from infra.storage import writers
from tests.idm.site import PHONE, SECOND_PHONE, SUPI_A, SUPI_B, SUPI_C, at, ids

WHOLE = f"supi,gpsi\n{SUPI_B},{SECOND_PHONE}\n{SUPI_A},{PHONE}\n"
SESSIONS = "supi,ipv4,valid_from,valid_to\n"


@pytest.fixture
def write(lite, monkeypatch):
    """Writes a listed file, and has the vault import what has changed."""
    monkeypatch.setattr(writers, "_QUIET_SECONDS", 0)
    lite.configure('bindings = { path = "listed*.csv", time_zone = "UTC" }')

    def run(text, name="listed.csv", replace=False):
        (lite.folder / name).write_text(text)
        return lite.admin.refresh_bindings(replace=replace)

    return run


def session(supi, address, start, end):
    return f"{supi},10.0.0.{address},2026-03-01 {start},2026-03-01 {end}\n"


def holders(site, *asked):
    names = dict(zip(site.look("supi", SUPI_A, SUPI_B), "AB", strict=True))
    addresses, times = [f"10.0.0.{n}" for n, _ in asked], [at(clock) for _, clock in asked]
    return [names.get(found, found) for found in site.look("ipv4", *addresses, time=times)]


def test_a_number_that_was_cut_short_goes_when_the_file_is_whole(lite, write):
    write(WHOLE[:-3])
    (of_a,) = lite.look("supi", SUPI_A)
    assert lite.look("gpsi", PHONE[:-2]) == [of_a]
    lite.restart()
    assert write(WHOLE).withdrawn == 1
    lite.restart()
    assert lite.look("gpsi", PHONE[:-2], PHONE) == ["unknown", of_a]
    assert lite.reveal(of_a) == [SUPI_A, PHONE]


def test_a_file_that_is_open_for_writing_gives_only_its_complete_lines(lite, write):
    with (lite.folder / "listed.csv").open("w") as file:
        print(WHOLE[:-3], end="", file=file, flush=True)
        assert "still being written" in str(lite.admin.refresh_bindings())
        assert [f == "unknown" for f in lite.look("gpsi", SECOND_PHONE, PHONE[:-2])] == [
            False,
            True,
        ]
        file.write(WHOLE[-3:-1])
    assert lite.admin.refresh_bindings() == Imported(files=1, rows=2, subscribers=1, bindings=2)


def test_a_writer_that_cannot_be_seen_shows_by_changing_the_file(tmp_path, monkeypatch):
    (file := tmp_path / "numbers.csv").write_text(WHOLE[:-3])
    here = threading.get_ident()

    def sleep(seconds, real=time.sleep):
        file.write_text(WHOLE[:-2]) if threading.get_ident() == here else real(seconds)

    monkeypatch.setattr(time, "sleep", sleep)
    assert writers.Writers().may_extend_last_line(file)


def test_a_deleted_row_goes_with_replace_unless_another_file_has_it(lite, write):
    third = f"{SUPI_C},msisdn-4915100000003\n"
    write(WHOLE + third)
    write("supi,gpsi\n" + third, "listed2.csv")
    assert write(f"supi,gpsi\n{SUPI_B},{SECOND_PHONE}\n").withdrawn == 0
    assert "withdrawn: 1" in str(lite.admin.refresh_bindings(replace=True))
    found = lite.look("gpsi", PHONE, SECOND_PHONE, "msisdn-4915100000003")
    assert found == ["unknown", *lite.look("supi", SUPI_B, SUPI_C)]
    assert lite.core.enrol("churn", "gpsi", ids(PHONE)) == 1


def test_a_row_that_comes_back_is_not_withdrawn(lite, write):
    for text in (WHOLE, f"supi,gpsi\n{SUPI_B},{SECOND_PHONE}\n", WHOLE):
        write(text)
    assert lite.admin.refresh_bindings(replace=True).withdrawn == 0


def test_a_sessions_address_and_end_can_be_corrected(lite, write):
    write(SESSIONS + session(SUPI_A, 1, "10:00", "12:00") + session(SUPI_B, 2, "10:00", "12:00"))
    write(SESSIONS + session(SUPI_A, 1, "10:00", "11:00") + session(SUPI_B, 3, "10:00", "12:00"))
    lite.restart()
    found = holders(lite, (1, "10:30"), (1, "11:30"), (2, "10:30"), (3, "10:30"))
    assert found == ["A", "expired", "unknown", "B"]


def test_a_file_that_is_rewritten_with_the_latest_sessions_keeps_its_history(lite, write):
    write(SESSIONS + session(SUPI_A, 1, "10:00", "11:00"))
    long = session(SUPI_B, 2, "08:00", "13:00")
    assert (
        write(SESSIONS + long + session(SUPI_A, 3, "12:00", "13:00"), replace=True).withdrawn == 0
    )
    assert holders(lite, (1, "10:30"), (2, "10:30"), (3, "12:30")) == ["A", "B", "A"]


def test_erasure_reaches_what_the_files_claimed(lite, write):
    write(WHOLE)
    lite.erase("supi", SUPI_A)
    assert len(lite.stored()["gpsi/claims"]) == 1


@pytest.mark.parametrize("misread", ["1973-03-03 07:20:31", "1970-01-02 12:00:00"])
def test_an_open_end_that_was_stored_as_a_unix_time_is_mended_by_importing_again(lite, misread):
    """Release 0.1.0 took 99991231 for seconds since 1970."""
    lite.load(f"supi,gpsi,valid_to\n{SUPI_A},{PHONE},{misread}\n{SUPI_B},{SECOND_PHONE},2020-01-01")
    assert lite.look("gpsi", PHONE) == ["expired"]
    lite.load(f"supi,gpsi,valid_to\n{SUPI_A},{PHONE},99991231\n{SUPI_B},{SECOND_PHONE},99991231")
    lite.restart()
    assert lite.look("gpsi", PHONE, SECOND_PHONE) == [*lite.look("supi", SUPI_A), "expired"]


def test_a_second_entry_for_one_file_does_not_correct_the_first(lite, write):
    entry = """{ path = "listed.csv", filter = "ignore = 'KIND'" }"""
    mobile, fixed = (entry.replace("KIND", kind) for kind in ("mobile", "fixed"))
    lite.configure(f"bindings = [{mobile}]")
    write(f"supi,gpsi,ignore\n{SUPI_A},{PHONE},mobile\n{SUPI_A},{SECOND_PHONE},fixed\n")
    lite.configure(f"bindings = [{mobile}, {fixed}]")
    assert lite.admin.refresh_bindings().withdrawn == 0
    assert lite.look("gpsi", PHONE, SECOND_PHONE) == 2 * lite.look("supi", SUPI_A)
    assert lite.admin.refresh_bindings() == Imported()
