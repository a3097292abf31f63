import json
import re

import pytest
from sqlalchemy import text

from flows.cli import app
from flows.services import supervisor
from idm.audit.chain import FIELDS
from idm.messages import Filter
from infra.errors import ForbiddenError, InputError, NwfedError
from infra.roles import Kind
from tests.idm.site import PHONE, SUPI_A, SUPI_B

pytestmark = pytest.mark.slow


@pytest.fixture
def nwfed(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(supervisor, "is_up", lambda *_: True)  # It runs in a thread here.

    def run(line, *more):
        app([*line.split(), *more], exit_on_error=False)
        out, run.err = capsys.readouterr()
        return out

    return run


def test_an_administrators_day(lite, nwfed):
    (lite.folder / "numbers.csv").write_text(f"SUPI;GPSI\n{SUPI_A};0151 12345678\n{SUPI_B};\n")
    assert "2 new subscribers" in nwfed("idm import numbers.csv --region DE")
    assert "No file" in nwfed("idm import")

    asked = nwfed(
        f"idm reveal churn {lite.look('supi', SUPI_A)[0]} --as first --reason", "a warrant"
    )
    name = re.search(r"--approve (\w+)", asked)[1]
    assert "awaits approval: a warrant" in nwfed("idm reveal churn --as second")
    with pytest.raises(InputError, match="second administrator"):
        nwfed(f"idm reveal churn --approve {name} --as first")
    nwfed(f"idm reveal churn --approve {name} --as second")
    assert PHONE in nwfed(f"idm reveal churn --collect {name} --as first")

    assert "version 2" in nwfed("idm rotate churn")
    nwfed("idm destroy churn 1")
    assert nwfed("idm keys churn").split() == ["1", "destroyed", "2", "current"]
    nwfed("idm backup monday.db")
    with pytest.raises(InputError, match="exists"):
        nwfed("idm backup monday.db")
    nwfed("idm rotate --master")
    assert "map-pseudonyms" in nwfed("audit subject +4915112345678")
    assert "erased: 1" in nwfed("idm erase +4915112345678 --reason request")
    assert "(request) awaits operator/participant-core, " in nwfed("audit erasures")
    with lite.stopped():
        assert "erasures repeated: 1" in nwfed("idm restore monday.db")
    assert lite.look("supi", SUPI_A) == ["erased"]

    records = json.loads(nwfed("audit list --json --action erase --since 2020-01-01"))["records"]
    assert records[0]["counts"] == {"subscribers": 1, "unknown": 0}
    assert nwfed("audit list --format csv --limit 1").count("\n") == 2
    nwfed("audit report -o page.html")
    assert "The log is intact" in (lite.folder / "page.html").read_text()


def test_an_operators_export_is_imported_as_the_error_says(lite, nwfed):
    file = lite.folder / "hss.csv"
    file.write_text(f"IMSI;Status;MSISDN\n{SUPI_A[5:]};active;{PHONE[7:]}\n{SUPI_B[5:]};idle;\n")
    with pytest.raises(InputError, match=r'columns = \["imsi", "ignore2", "msisdn"\]') as caught:
        nwfed("idm import hss.csv")
    advice = re.search(r"--columns \S+", str(caught.value))[0]
    assert "2 new subscribers" in nwfed(f"idm import hss.csv {advice}")
    assert "erased: 1" in nwfed("idm erase 015112345678 --region DE")
    assert "erased before" in nwfed("idm erase 015112345678 --region DE")
    assert lite.look("supi", SUPI_A) == ["erased"]
    assert "erased: 1" in nwfed(f"idm erase {SUPI_B[5:]} --type imsi")

    faults = {
        f"{SUPI_A};{PHONE}\n{SUPI_B};": "Start the file with a line",
        f"imsi;supi\n{SUPI_A};{SUPI_A}": "both mean supi",
        f";imsi;Status\n;{SUPI_A};active": "begin its name with ignore$",
    }
    for content, complaint in faults.items():
        file.write_text(content)
        with pytest.raises(InputError, match=complaint) as caught:
            nwfed("idm import hss.csv")
        assert SUPI_A[5:] not in str(caught.value)


def test_an_empty_answer_says_so_and_keeps_its_format(lite, nwfed):
    answers = {
        "audit subject +4915112345678": "",
        "audit list --study chrun --json": '{"records":[]}\n',
        "audit list --study chrun --format csv": ",".join(FIELDS) + "\n",
    }
    for line, answer in answers.items():
        assert nwfed(line) == answer
        assert "no records" in nwfed.err
    assert "create-vault" in nwfed("audit list")
    assert "no records" not in nwfed.err


def test_an_export_verifies_with_the_public_key_alone(lite, nwfed):
    for _ in range(3):
        lite.look("supi", SUPI_A)
    assert "intact: 5 records" in nwfed("audit verify --save point.json")
    nwfed("audit export -o log.jsonl")
    (lite.folder / "key.pem").write_text(nwfed("audit public-key"))
    (lite.folder / "nwfed.toml").unlink()
    offline, log = "audit verify --log log.jsonl --public-key key.pem", lite.folder / "log.jsonl"
    assert json.loads(nwfed(f"{offline} --checkpoint point.json --json"))["ok"]

    lines = log.read_text().splitlines(keepends=True)
    damaged = {
        "the tail was cut": lines[:-1],
        "record 3 was changed": [*lines[:2], lines[2].replace("churn", "radio"), *lines[3:]],
        "line 6 is not a record": [*lines, "{"],
    }
    for complaint, kept in damaged.items():
        log.write_text("".join(kept))
        with pytest.raises(NwfedError, match=complaint):
            nwfed(f"{offline} --checkpoint point.json")


def test_a_tampered_record_is_marked_found_and_fails_the_command(site, nwfed, browser, capsys):
    for _ in range(3):
        site.person(Kind.ADMINISTRATOR, "first", purpose="DSR-2027-000123 " * 6).rotate("churn")
    with pytest.raises(ForbiddenError):
        site.shop.rotate("churn")
    with site.sql() as database:
        blank = "''" if database.dialect.name == "sqlite" else "NULL"
        if blank == "NULL":
            database.execute(text("ALTER TABLE idm_records ALTER identifiers DROP NOT NULL"))
        database.execute(
            text(f"UPDATE idm_records SET identifiers = {blank}, counts = '{{' WHERE seq = 3")
        )

    with pytest.raises(NwfedError, match="record 3 was tampered with"):
        nwfed("audit list --json")
    outcomes = [record["outcome"] for record in json.loads(capsys.readouterr().out)["records"]]
    assert outcomes == ["ok", "ok", "tampered", "ok", "refused"]
    with pytest.raises(NwfedError, match="record 3 was tampered with"):
        nwfed("audit list")
    assert re.search(r"^3 .* tampered ", capsys.readouterr().out, re.MULTILINE)
    assert "tampered" not in nwfed("audit list --after 3")
    assert site.auditor.summary(Filter())["records"].sum() == 5
    with pytest.raises(NwfedError, match="NOT intact"):
        nwfed("audit report")

    page = browser.new_page(viewport={"width": 1024, "height": 768})
    page.goto((site.folder / "audit.html").as_uri())
    page.get_by_text("5 of 5 records").wait_for()
    assert "record 3 was changed" in page.inner_text("#verification")
    for media, width in (("screen", 1024), ("print", 718)):  # An upright sheet of A4.
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 768})
        clipped = (
            "c => c.scrollWidth > c.clientWidth || c.getBoundingClientRect().right > innerWidth"
        )
        assert page.locator("td").evaluate_all(f"cells => cells.filter({clipped}).length") == 0
    page.fill("[name=seq]", "3")
    page.get_by_text("1 of 5 records").wait_for()
    assert page.inner_text("tr.tampered td.outcome") == "tampered"


def test_a_mistyped_command_says_what_to_type(lite, nwfed):
    (lite.folder / "leavers.txt").write_text("käufer", "cp1252")
    faults = [
        ("idm erase --file leavers.txt --type app", "not utf-8 text"),
        ("idm erase 001019876543210", "--type supi"),
        ("idm erase 001019876543210 --region DE", "--type supi"),
        ("idm erase 015112345678", "--region DE"),
        ("idm erase 001019876543210 --type sim", "type: Input should be"),
        ("idm rotate", "name a study"),
        ("idm rotate chrun", "churn"),
        ("idm reveal churn 001019876543210 --reason why", "pseudonym: "),
        ("audit verify --checkpoint nwfed.toml", "not a checkpoint"),
    ]
    for line, complaint in faults:
        with pytest.raises(InputError, match=complaint) as caught:
            nwfed(line)
        assert "9876543210" not in str(caught.value)
