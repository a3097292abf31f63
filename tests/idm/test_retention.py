import time
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta

import polars as pl
import pytest
from sqlalchemy import Engine, event, func, select

from flows.cli.init import init
from idm.audit.log import Call
from idm.storage import schema
from idm.storage.store import Store
from idm.vault import erasures, imports
from idm.vault.mapping import Vault
from infra.config.project import load
from infra.node import Node
from infra.roles import Kind
from tests.idm.site import PHONE, SUPI_A, SUPI_B, at
from tests.support import until

START = at("12:00")
SUPIS = [f"imsi-00101{n:010}" for n in range(50)]
PHONES = [f"+49151{n:08}" for n in range(50)]


@pytest.fixture
def travel(monkeypatch):
    def to(day):
        moment = START + timedelta(days=day)
        monkeypatch.setattr(time, "time_ns", lambda: int(moment.timestamp() * 1e9))
        return moment

    return to


@contextmanager
def counting_reads():
    """The bytes that SQLite hands over, which are all that gets into memory, and its steps."""
    counts = Counter()

    def count_row(_, row):
        counts["bytes"] += sum(len(cell) for cell in row if isinstance(cell, bytes | str))
        return row

    def watch(connection, _):
        connection.row_factory = count_row
        connection.set_progress_handler(lambda: counts.update(steps=1), 1)

    event.listen(Engine, "connect", watch)
    try:
        yield counts
    finally:
        event.remove(Engine, "connect", watch)


def write_day(site, day):
    """Every day has addresses of its own, so identifiers would pile up like their bindings."""
    start, addresses = START + timedelta(days=day), [f"10.{day // 15}.0.{n}" for n in range(50)]
    frame = pl.DataFrame({"supi": SUPIS, "gpsi": PHONES, "ipv4": addresses})
    frame = frame.with_columns(valid_from=start, valid_to=start + timedelta(hours=1))
    frame.write_csv(site.folder / f"day-{day:04}.csv")
    (site.folder / f"day-{day - 120:04}.csv").unlink(missing_ok=True)
    return addresses, [start] * 50


@pytest.mark.slow
def test_after_three_years_the_vault_holds_and_reads_no_more_than_after_one(lite, travel):
    lite.configure('bindings = "day-*.csv"\nkeep_days = 90')
    rows, reads, days = {}, {}, {}
    lite.look("supi", SUPI_A)
    for day in range(0, 1081, 15):
        travel(day)
        days[day] = write_day(lite, day)
        lite.admin.refresh_bindings()
        if day not in (360, 1080):
            continue
        rows[day] = {name: len(stored) for name, stored in lite.stored().items()}
        with lite.sql() as database:
            for table in set(schema.metadata.sorted_tables) - {schema.records, schema.usage}:
                rows[day][table.name] = database.scalar(select(func.count()).select_from(table))
        lite.cluster.stop(Kind.IDM)
        with counting_reads() as counts, lite.paths.locked_database() as engine:
            node = Node(load(lite.folder / "nwfed.toml"), lite.paths.role)
            vault = Vault(node, Store(lite.paths, engine))
            call = Call(lite.cluster.role("core"), "import-bindings")
            imports.apply_retention(vault)
            imports.refresh(vault, call)
            erasures.latest(vault, call)
        reads[day] = counts
        lite.cluster.start(Kind.IDM)
    assert rows[1080] == rows[360]
    assert reads[1080] == pytest.approx(reads[360], rel=0.02)
    assert reads[360]["bytes"] > 350 * 16  # The digests of the addresses are among them.

    for day, expected in ((990, lite.look("supi", *SUPIS)), (975, ["unknown"] * 50)):
        addresses, times = days[day]
        assert lite.look("ipv4", *addresses, time=times) == expected


def test_a_file_whose_sessions_have_expired_can_still_correct_a_number(lite, travel):
    travel(1000)
    lite.configure('bindings = "all.csv"\nkeep_days = 90')
    for phone in (PHONE[:-1], PHONE):
        row = f"{SUPI_A},{phone},10.0.0.1,2026-03-01T10:00Z,2026-03-01T11:00Z"
        (lite.folder / "all.csv").write_text(f"supi,gpsi,ipv4,valid_from,valid_to\n{row}\n")
        lite.admin.refresh_bindings()
    assert lite.look("gpsi", PHONE[:-1], PHONE) == ["unknown", *lite.look("supi", SUPI_A)]


def test_nothing_goes_until_it_is_set_and_then_only_ended_temporary_bindings(site, travel):
    travel(1000)
    site.load(f"""
        supi,gpsi,ipv4,valid_from,valid_to
        {SUPI_A},,10.0.0.1,2026-03-01 10:00,2026-03-01 11:00
        {SUPI_B},,10.0.0.2,2026-03-01 10:00,
        {SUPI_B},,10.0.0.3,2026-03-01 10:00,
        {SUPI_A},{PHONE},,2026-03-01 10:00,2026-03-01 11:00""")
    of_a, of_b = site.look("supi", SUPI_A, SUPI_B)

    def holders():
        found = site.look("ipv4", "10.0.0.1", "10.0.0.2", "10.0.0.3", time=[at("10:30")] * 3)
        return found + site.look("gpsi", PHONE, time=[at("10:30")])

    site.restart()
    assert holders() == [of_a, of_b, of_b, of_a]
    with site.stopped():
        site.configure(f"{site.settings}\nkeep_days = 30")
    (record,) = until(lambda: site.records(action="expire-bindings"))
    assert (record["counts"], holders()) == ('{"bindings":1}', ["unknown", of_b, of_b, of_a])
    assert "10.0.0.1" not in str(site.stored())

    late_end = f"supi,ipv4,valid_from,valid_to\n{SUPI_B},10.0.0.2,2026-03-01 10:00,2026-03-01 11:00"
    assert site.load(late_end).too_old == 1
    assert holders() == ["unknown", "unknown", of_b, of_a]


def test_a_new_project_has_a_retention(tmp_path):
    init(config=tmp_path / "nwfed.toml")
    assert load(tmp_path / "nwfed.toml").idm.keep_days == 90
