import shutil

import polars as pl
import pytest

from flows.cli.check import check
from flows.cli.init import init
from flows.simulation import write_network
from infra.errors import InputError


@pytest.fixture
def starter(tmp_path):
    init(config=tmp_path / "nwfed.toml")
    (tmp_path / "subscribers.csv").write_text("supi,gpsi\n001010000000001,+491991000001\n")
    (tmp_path / "usage.csv").write_text("imsi,mb\n001010000000001,5\n001010000000002,\n1E+14,2\n")
    (tmp_path / "customers.csv").write_text("phone,churn\n+491991000001,Yes\n+491991000002,No\n")
    return tmp_path / "nwfed.toml"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    write_network(folder := tmp_path_factory.mktemp("network"), subscribers=200)
    return folder


@pytest.fixture
def network(original, tmp_path):
    return shutil.copytree(original, tmp_path / "network")


def test_the_starter_file_passes_once_its_files_exist(starter, capsys):
    starter.write_bytes(b"\xef\xbb\xbf" + starter.read_bytes().replace(b"\n", b"\r\n"))
    check(config=starter)
    shown = capsys.readouterr().out
    assert "3 rows, 2 with a usable supi" in shown
    assert "(spreadsheet)" in shown and "mb  number, 1 missing" in shown
    assert "0000001" not in shown.replace(str(starter.parent), "")
    assert not (starter.parent / ".nwfed").exists()


def test_init_overwrites_nothing(starter):
    starter.write_text("# mine")
    with pytest.raises(InputError, match="exists already"):
        init(config=starter)
    assert starter.read_text() == "# mine"


def test_check_shows_every_problem_in_one_pass(starter):
    starter.with_name("subscribers.csv").unlink()
    starter.with_name("usage.csv").write_text("imsi,mb\n001010000000001,5\nimsi-001010000000001,6")
    starter.with_name("customers.csv").write_text("phone,churn\n0199 1000001,Yes\n")
    with pytest.raises(InputError) as caught:
        check(config=starter)
    for cause in ("3 problems", "no such file", "1 rows repeat", "under half", 'region = "DE"'):
        assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("nwfed.toml", ', "west.field"', "", "studies.quality.datasets"),
        ("nwfed.toml", 'rsrp = ["mean", "min"]', 'rsrq = ["mean"]', "did you mean rsrp"),
        ("nwfed.toml", 'cell = ["mode"]', 'cell = ["mean"]', "has no mean"),
        ("nwfed.toml", 'organisation = "shop"', 'organisation = "Operator"', "only in spelling"),
        ("regions/west.csv", "sinr", "snr", "lacks the feature"),
        ("live/sessions.csv", "stalled", "result", "no column 'stalled'"),
    ],
)
@pytest.mark.slow
def test_check_finds_what_would_stop_a_run(network, file, old, new, cause):
    (network / file).write_text((network / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        check(config=network / "nwfed.toml")


@pytest.mark.slow
def test_the_simulated_network_passes(network, capsys):
    check(config=network / "nwfed.toml")
    assert "ready to run" in capsys.readouterr().out


def test_two_spellings_of_yes_and_no_are_two_classes(network, capsys):
    path = network / "regions/north.csv"
    north = pl.read_csv(path)
    north.with_columns(pl.col("stalled") == north["stalled"].max()).write_csv(path)
    check(config=network / "nwfed.toml")
    assert capsys.readouterr().out.count("classification with 2 classes") == 3


@pytest.fixture
def joined(tmp_path):
    """Three parties whose 100 subscribers all meet."""
    files = {
        "people.csv": ("supi,gpsi", "00101000000{0:04},+49199100{0:04}"),
        "rnti.csv": ("supi,c_rnti,scope", "00101000000{0:04},1{0:03},a1"),
        "usage.csv": ("imsi,mb", "00101000000{0:04},5"),
        "radio.csv": ("rnti,cell,ts", "1{0:03},a1,2026-03-01"),
        "shop.csv": ("phone,mb", "0199100{0:04},5"),
        "live.csv": ("supi,churn", "00101000000{0:04},Yes"),
    }
    for name, (header, row) in files.items():
        (tmp_path / name).write_text("\n".join([header, *map(row.format, range(100))]))
    (tmp_path / "nwfed.toml").write_text("""
        idm = { organisation = "operator", bindings = ["people.csv", "rnti.csv"] }
        anlf.live.churn = "live.csv"
        [participants.core]
        organisation = "operator"
        datasets.d = { path = "usage.csv", id = { column = "imsi", type = "supi" } }
        [participants.ran]
        organisation = "operator"
        datasets.d.path = "radio.csv"
        datasets.d.id = { column = "rnti", type = "c_rnti", scope = ["cell"], time = "ts" }
        datasets.d.duplicates = "last"
        [participants.shop]
        organisation = "shop"
        datasets.d = { path = "shop.csv", id = { column = "phone", type = "gpsi", region = "DE" } }
        [studies.churn]
        kind = "vertical"
        datasets = ["core.d", "ran.d", "shop.d"]
    """)
    return tmp_path / "nwfed.toml"


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ('"DE"', '"FR"', "0 of the 100 rows of shop; check its id.column and id.region"),
        ('scope = ["cell"], ', "", "0 of the 100 rows of ran; check its id.column and id.scope"),
        ('"people.csv", ', "", "add a file with a column gpsi"),
        ("kind =", "window.end = 2026-01-01\nkind =", "ran has 0 usable rows in the window"),
        ("kind =", "min_intersection = 101\nkind =", "core has 100 usable rows, and"),
        ("live.churn", "live.chrun", "did you mean churn?"),
    ],
)
def test_check_warns_of_a_run_that_would_find_nobody(joined, capsys, old, new, warning):
    check(config=joined)
    assert "ready to run" in capsys.readouterr().out
    joined.write_text(joined.read_text().replace(old, new))
    check(config=joined)
    shown = capsys.readouterr().out
    assert warning in shown and "ready to run" not in shown


@pytest.mark.parametrize("bound", ["", "Z"])
@pytest.mark.parametrize("seen", ["", "+01:00"])
def test_check_refuses_local_times_against_zoned_ones(joined, bound, seen):
    for name, column, time in (("rnti.csv", "valid_from", bound), ("radio.csv", "ts", seen)):
        rows = pl.read_csv(path := joined.with_name(name), infer_schema=False)
        rows.with_columns(pl.lit(f"2026-03-01 08:00{time}").alias(column)).write_csv(path)
    if bool(bound) != bool(seen):
        with pytest.raises(InputError, match=r"dataset ran\.d: .*wrong subscriber.*time_zone ="):
            check(config=joined)
        old, new = "datasets.d.dup", 'datasets.d.time_zone = "UTC"\ndatasets.d.dup'
        if seen:
            old, new = '"rnti.csv"', '{ path = "rnti.csv", time_zone = "UTC" }'
        joined.write_text(joined.read_text().replace(old, new))
    check(config=joined)


def test_check_counts_enrolled_identifiers_as_known(joined, capsys):
    text = joined.read_text().replace('"people.csv", "rnti.csv"', "").replace('"ran.d", ', "")
    text = text.replace('"shop.csv"', '"usage.csv"').replace(', region = "DE"', "")
    joined.write_text(text := text.replace('"phone", type = "gpsi"', '"imsi", type = "supi"'))
    check(config=joined)
    assert "set enrol = true on such a dataset of operator" in capsys.readouterr().out
    joined.write_text(text.replace('"supi" } }', '"supi" }, enrol = true }', 1))
    check(config=joined)
    assert "ready to run" in capsys.readouterr().out
