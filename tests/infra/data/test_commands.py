import shutil
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from flows.check.inspection import inspect
from flows.cli.check import check
from flows.cli.init import init
from flows.simulation import write_network
from infra.config.project import load
from infra.errors import InputError
from infra.findings import ColumnSummary
from infra.trust.store import Trust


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
    assert "Warning: a run will leave out 1 rows" in shown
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
        ('"DE"', '"FR"', "rows of shop.d (0%); check its id.column and id.region"),
        ('scope = ["cell"], ', "", "rows of ran.d (0%); check its id.column and id.scope"),
        ('"people.csv", ', "", "add a file with a column gpsi"),
        ("kind =", "window.end = 2026-01-01\nkind =", "ran.d has 0 usable rows in the window"),
        ("kind =", "min_intersection = 101\nkind =", "core.d has 100 usable rows, and"),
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
        with pytest.raises(InputError, match=r"(?!.*UTC)dataset ran\.d: .*wrong sub.*time_zone ="):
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


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def reuse_hourly(config, zone, *, hours=range(8, 14), lost=0.0):
    """Each C-RNTI changes hands on the hour. The rows are from 8 to 14 o'clock in Berlin."""
    chance, hour = np.random.default_rng(0), timedelta(hours=1)
    day = datetime.fromisoformat("2026-03-01")
    bindings = [
        (f"00101000000{(n + h) % 100:04}", 1000 + n, "a1", day + h * hour, day + (h + 1) * hour)
        for n in range(100)
        for h in hours
        if chance.random() >= lost
    ]
    names = ["supi", "c_rnti", "scope", "valid_from", "valid_to"]
    pl.DataFrame(bindings, names, orient="row").write_csv(config.with_name("rnti.csv"))
    rows = [(1000 + n % 100, "a1", day + chance.uniform(8, 14) * hour) for n in range(600)]
    rows = pl.DataFrame(rows, ["rnti", "cell", "ts"], orient="row")
    rows.write_csv(config.with_name("radio.csv"))
    edit(config, '"rnti.csv"', '{ path = "rnti.csv", time_zone = "Europe/Berlin" }')
    edit(config, "datasets.d.dup", f'datasets.d.time_zone = "{zone}"\ndatasets.d.dup')


@pytest.mark.parametrize(
    ("zone", "shift"),
    [("UTC", "1 h earlier"), ("Asia/Kolkata", "4.5 h later"), ("America/Lima", "6 h earlier")],
)
def test_check_names_the_shift_of_a_wrong_time_zone(joined, capsys, zone, shift):
    reuse_hourly(joined, zone, lost=0.02)
    check(config=joined)
    shown = capsys.readouterr().out
    assert f"were {shift}. Check its time_zone" in shown and "ready to run" not in shown


@pytest.mark.parametrize("lost", [0, 0.02, 0.3])
@pytest.mark.parametrize("hours", [range(8, 14), range(8, 13), range(-30, 50)])
def test_gaps_in_the_bindings_are_not_taken_for_a_wrong_time_zone(joined, capsys, hours, lost):
    reuse_hourly(joined, "Europe/Berlin", hours=hours, lost=lost)
    check(config=joined)
    assert "ready to run" in capsys.readouterr().out


def test_check_warns_of_bindings_from_other_days(joined, capsys):
    reuse_hourly(joined, "Europe/Berlin", hours=range(100, 106))
    check(config=joined)
    assert "the bindings cover those days" in capsys.readouterr().out


def test_a_temporary_identifier_needs_a_time_only_if_it_changed_hands(joined, capsys):
    edit(joined, ', time = "ts"', "")
    check(config=joined)
    assert "ready to run" in capsys.readouterr().out
    reuse_hourly(joined, "Europe/Berlin")
    check(config=joined)
    assert "600 of the 600 rows of ran.d will be ambiguous" in capsys.readouterr().out


def test_check_prints_the_known_share_even_where_others_may_enrol(joined, capsys):
    edit(joined.with_name("shop.csv"), "019910000", "+4919910000")
    edit(joined.with_name("shop.csv"), "+49199100009", "+43199100009")
    edit(joined, "[studies", '[participants.far]\norganisation = "operator"\n[studies')
    check(config=joined)
    shown = capsys.readouterr().out
    assert "gpsi of 90 of the 100 rows of shop.d (90%)" in shown and "ready to run" in shown


def test_an_ipv6_address_is_known_by_its_prefix(joined, capsys):
    bound = [f"00101000000{n:04},2001:db8:{n}::/{48 if n % 2 else 64},a1" for n in range(100)]
    joined.with_name("rnti.csv").write_text("\n".join(["supi,ipv6,scope", *bound]))
    seen = [f"2001:db8:{n}::7,a1,2026-03-01" for n in range(125)]
    joined.with_name("radio.csv").write_text("\n".join(["rnti,cell,ts", *seen]))
    edit(joined, '"c_rnti"', '"ipv6"')
    check(config=joined)
    assert "ipv6 of 100 of the 125 rows of ran.d (80%)" in capsys.readouterr().out


def test_check_wants_the_ca_of_each_peer(joined):
    bank = '[participants.bank]\norganisation = "bank"\naddress = "https://127.0.0.1:1"\n'
    edit(joined, "[studies", f"{bank}[studies")
    edit(joined, '"shop.d"', '"bank.d"')
    with pytest.raises(InputError, match=r"1 problem:\s+organisation bank: .*`nwfed trust add`"):
        check(config=joined)
    assert not joined.with_name(".nwfed").exists()
    Trust(joined.with_name(".nwfed")).create("bank")
    check(config=joined)


def test_a_dataset_to_predict_needs_the_features_that_are_trained_on(network):
    path, config = network / "shop/prospects.csv", network / "nwfed.toml"
    pl.read_csv(path, infer_schema=False).drop("months").write_csv(path)
    with pytest.raises(InputError, match=r"shop\.prospects .* lacks the feature 'months'"):
        check(config=config)
    edit(config, "depth = 3", 'depth = 3\nfeatures.shop = ["contract"]')
    check(config=config)


def test_check_names_each_extra_that_is_needed_and_missing(network, monkeypatch):
    config = network / "nwfed.toml"
    for module in ("psycopg", "distributed", "opendp"):
        monkeypatch.setitem(sys.modules, module, None)
    check(config=config)
    edit(config, "[idm]", '[idm]\ndatabase = "postgresql://127.0.0.1/vault"')
    edit(config, "[participants.ran]", '[participants.ran]\ndask = "tcp://127.0.0.1:8786"')
    edit(config, "rounds = 8", "privacy.epsilon = 1")
    with pytest.raises(InputError, match=r"(?s)3 problems.*`postgres`.*`dask`.*`privacy`"):
        check(config=config)
    monkeypatch.undo()
    check(config=config)


@pytest.mark.parametrize(("old", "new"), [("MSISDN", "gpsi"), ("imsi", "supi"), ("imei", "pei")])
def test_an_older_name_of_a_type_leads_to_the_one_of_5g(joined, old, new):
    edit(joined, '"supi"', f'"{old}"')
    with pytest.raises(InputError, match=f'id.type: write type = "{new}"'):
        check(config=joined)


def test_check_says_what_each_column_holds(starter, capsys):
    rows = "001010000000001,S,,1.5\n001010000000002,S,14.03.2026,2\n"
    starter.with_name("usage.csv").write_text(f"imsi,plan,since,mb\n{rows}")
    check(config=starter)
    shown = capsys.readouterr().out
    assert "plan   text, 1 value\n  since  date, 1 missing\n  mb     number\n" in shown


def test_check_lists_all_problems_of_a_dataset_and_returns_them_typed(starter):
    rows = [f"00101000000000{n},{n},{n},0{n}/02/2026,u{n}@example.org" for n in range(1, 6)]
    lines = ["imsi,a,b,since,contact", *rows, "001010000000009,x,inf,,"]
    starter.with_name("usage.csv").write_text("\n".join(lines))
    (failed,) = (each for each in inspect(load(starter)) if each.status == "failed")
    causes = (
        "'contact' looks like",
        "'a' holds numbers, but",
        "'b' holds an infinite",
        "day_first",
    )
    assert all(cause in text for cause, text in zip(causes, failed.problems, strict=True))


def test_check_points_out_numbers_that_stand_for_no_value(starter):
    cells = ["-90,10 ms,255", "2147483647,-999,250", "2147483647,20 ms,3"]
    lines = [f"00101000000000{n},{row}" for n, row in enumerate(cells)]
    starter.with_name("usage.csv").write_text("\n".join(["imsi,rsrp,rtt,ttl", *lines]))
    found = next(each for each in inspect(load(starter)) if each.rows == 3)
    assert [text.split(",")[0] for text in found.warnings] == [
        "rsrp is 2147483647 in 2 rows",
        "rtt is -999 in 1 rows",
    ]
    assert found.columns[1] == ColumnSummary("rtt", "number", 0, unit="ms")
