import random
import re
from datetime import UTC, datetime, timedelta, timezone
from operator import methodcaller
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from infra.config.table import TableFormat
from infra.data.parsing.rule import OPEN
from infra.data.parsing.times import read_times, times
from infra.data.table import Table
from infra.errors import InputError


def instants(texts, *, strict=True, **form):
    table = Table.of(pl.DataFrame({"at": texts}), TableFormat(**form))
    return read_times(table, "at", OPEN.under(table.form, "at"), strict=strict).values.to_list()


def test_the_usual_spellings_of_a_time_are_one_instant():
    moment = datetime(2026, 3, 14, 13, 5, tzinfo=UTC)
    local = [
        "2026-03-14T14:05:00", "2026-03-14 14:05", "2026/3/14 14:05:00,000", "14.03.2026 14:05",
        "14.3.26, 14:05:00", "14/03/2026 2:05 PM", "14 Mar 2026 14:05", "14-MAR-26 14:05:00",
        "March 14, 2026 2:05:00 pm", "20260314140500", "202603141405",
        " 2026-03-14  14:05:00.000000000 ",
    ]  # fmt: skip
    absolute = [
        "2026-03-14T13:05:00Z", "2026-03-14 15:05:00+02:00", "2026-03-14 08:05:00 -0500",
        "2026-03-14 13:05:00 UTC", "Sat, 14 Mar 2026 13:05:00 GMT", "20260314T130500Z",
    ]  # fmt: skip
    every = local + absolute
    assert instants([*every, "n/a"], time_zone="Europe/Berlin") == [moment] * len(every) + [None]
    assert instants(["46095.586805556"], time_zone="Europe/Berlin") == [moment]
    assert instants([int(moment.timestamp())]) == instants([moment]) == [moment]
    day = moment.replace(hour=0, minute=0)
    assert instants(["2026-03-14", "20260314", "3/14/26"], time_zone="UTC") == [day] * 3
    assert instants(["14-MAR-85", "14.3.85"], time_zone="UTC") == [day.replace(year=1985)] * 2


@pytest.mark.parametrize("text", ["17.09.2026 08:00:00,25", "Thurs 17 Sept 2026 08:00:00.25"])
def test_spellings_that_strftime_lacks_are_read(text):
    assert instants([text], time_zone="UTC") == [datetime(2026, 9, 17, 8, 0, 0, 250_000, UTC)]


TOOLS = {
    "tshark": "Mar  1, 2026 10:00:00.000000000 CET",
    "FreeRADIUS": "Mar  1 2026 10:00:00 CET",
    "ctime": "Sun Mar  1 10:00:00 2026",
    "date": "Sun Mar  1 09:00:00 UTC 2026",
    "Apache": "[01/Mar/2026:11:00:00 +0200]",
    "Oracle": "01-MAR-26 10.00.00.000000 AM",
    "Oracle with a zone": "01-MAR-26 04.00.00.000000000 AM America/New_York",
    "SQL Server": "Mar  1 2026 10:00:00:000AM",
    "datetimeoffset": "2026-03-01 14:30:00.0000000 +05:30",
    "Db2": "2026-03-01-10.00.00.000000",
    "PostgreSQL": "Sun Mar 01 04:00:00 2026 EST",
    "G-NetTrack": "2026.03.01_10.00.00",
    "QXDM": "2026 Mar  1  10:00:00.000",
    "Go": "2026-03-01 17:00:00 +0800 CST",
    "Java": "2026-03-01T10:00+01:00[Europe/Berlin]",
    "JavaScript": "Sun Mar 01 2026 10:00:00 GMT+0100 (Central European Standard Time)",
    "Kibana": "Mar 1, 2026 @ 10:00:00.000",
    "a file name": "20260301_100000",
    "an hour": "2026030110",
    "milliseconds": "20260301100000000",
    "a day number": "46082,4166667",
    "a full float": "1.7723556000E+09",
}


@pytest.mark.parametrize("tool", TOOLS)
def test_what_common_tools_write_is_read_with_no_setting(tool):
    assert instants([TOOLS[tool]], time_zone="Europe/Berlin") == [
        datetime(2026, 3, 1, 9, tzinfo=UTC)
    ]


def _unix(scale):
    return lambda moment: str(int(moment.timestamp()) * scale)


def _day_number(moment):
    return f"{(moment.timestamp() + moment.utcoffset().total_seconds()) / 86400 + 25569:.7f}"


def _spellings(chance):
    """Each gives the text of a time, and whether it must be read without a setting."""
    clock = chance.choice(["%H:%M:%S", "%H.%M.%S", "%I:%M:%S %p", "%H:%M:%S.%f", "%-H:%M:%S,000"])
    clock += chance.choice(["", "%z", " %z", " %Z"])
    clear = ["%Y-%m-%dT", "%Y/%-m/%-d ", "%d %b %Y ", "%B %-d, %Y ", "%a, %d %b %Y ", "%d.%m.%Y "]
    unclear = ["%d/%m/%Y ", "%m/%d/%Y ", "%-m/%-d/%y ", "%d-%m-%y ", "%y-%m-%d ", "%y/%m/%d "]
    formats = {date + clock: date in clear for date in clear + unclear}
    formats |= dict.fromkeys(["%y%m%d%H%M%S", "%d%m%Y%H%M%S", "%y%m%d%H%M", "%d%m%y%H%M"], False)
    formats |= {"%Y%m%d%H%M%S": True, "%Y%m%d%H%M": False, "%b %d %H:%M:%S": False}
    yield from ((methodcaller("strftime", each), is_clear) for each, is_clear in formats.items())
    yield from ((_unix(1000**power), True) for power in range(4))
    yield _day_number, True
    yield lambda moment: _day_number(moment).replace(".", ","), True
    yield lambda moment: f"{moment.timestamp() * 1000:.5E}", False
    yield lambda moment: f"{float(f'{moment.timestamp() * 1000:.5E}'):.0f}", False
    yield lambda moment: _day_number(moment)[:8], False
    yield lambda moment: str(int(moment.timestamp()) + 2_208_988_800), False  # NTP
    yield lambda moment: str(int(moment.timestamp()) - 978_307_200), False  # Apple


@pytest.mark.parametrize("seed", range(12))
def test_no_spelling_of_a_time_is_read_as_another_instant(seed):
    chance = random.Random(seed)
    zone = chance.choice(["Europe/Berlin", "Asia/Kolkata", "America/Chicago", "UTC"])
    start, span = chance.randrange(1_450_000_000, 1_740_000_000), chance.choice([4e4, 1e6, 3e7])
    seconds = [int(start + chance.random() * span) // 60 * 60 for _ in range(12)]
    truth = [datetime.fromtimestamp(each, ZoneInfo(zone)) for each in seconds]
    for spell, is_clear in _spellings(chance):
        texts = [*map(spell, truth)]
        try:
            found = instants(texts, time_zone=zone, strict=False)
        except InputError as error:
            assert not is_clear and re.search("time_format|day_first", str(error)), texts
            continue
        for time, moment in zip(found, truth, strict=True):
            assert time == moment or (time is None and not is_clear), texts


@pytest.mark.parametrize(
    "texts",
    [["1772359200", "1772359200000", "1772359300"], ["260301100000"], ["3600"], ["01032026"]],
)
def test_numbers_without_exactly_one_reading_need_a_format(texts):
    with pytest.raises(InputError, match="time_format"):
        instants(texts, strict=False)


def test_a_stated_format_reads_what_would_be_refused():
    moment = datetime(2026, 3, 1, 10, tzinfo=UTC)
    for text, stated in {
        "260301100000": "%y%m%d%H%M%S",
        "01/03/2026 10h": {"AT": "%d/%m/%Y %Hh"},
        "03-01-26 12:00 +0200": "%m-%d-%y %H:%M %z",
    }.items():
        found = instants([text, "2026-03-01T10:00Z"], time_format=stated, time_zone="UTC")
        assert found == [moment] * 2
    assert instants(["86400"], time_format="unix_s") == [datetime(1970, 1, 2, tzinfo=UTC)]
    with pytest.raises(InputError, match="row 2"):
        instants(["1772359200000", "1772359200"], time_format="unix_ms")


@pytest.mark.parametrize("other", ["20351231", "1772359200", "46082.5", "2026-03-01"])
def test_placeholders_are_no_time_or_the_last_one_whatever_the_column_holds(other):
    never = ["99991231", "99991231235959", "29991231", "infinity", "253402300799", "2958465"]
    nothing = ["0", "00000000", "0000-00-00 00:00:00", "-1", "0001-01-01T00:00:00"]
    real, *rest = instants([other, *never, *nothing])
    assert real.year in (2026, 2035)
    assert [time and time.year for time in rest] == [9999] * len(never) + [None] * len(nothing)


def test_an_abbreviation_that_names_several_zones_needs_time_zone():
    assert instants(["2026-03-01 15:30 IST"], strict=False) == [None]
    found = instants(["2026-03-01 15:30 IST"], time_zone="Asia/Kolkata")
    assert found == [datetime(2026, 3, 1, 10, tzinfo=UTC)]


def test_times_with_any_offset_and_precision_agree_with_the_standard_library(monkeypatch):
    monkeypatch.setattr("infra.data.parsing.cells._SLICE", 700)
    chance, truth, texts = random.Random(5), [], []
    for _ in range(2000):
        zone = timezone(timedelta(minutes=30 * chance.randrange(-4, 5)))
        moment = datetime.fromtimestamp(chance.uniform(1e9, 2e9), zone)
        precision = chance.choice(["minutes", "seconds", "milliseconds", "microseconds"])
        text = moment.isoformat(chance.choice("T "), precision)
        text = re.sub(r"(?<=\.)\d+", str(chance.getrandbits(40))[: chance.randrange(1, 10)], text)
        truth.append(datetime.fromisoformat(text))
        text = text.replace("+00:00", chance.choice(["Z", "", "+00"]))
        texts.append(re.sub(r"([+-]\d\d):(\d\d)$", chance.choice([r"\1\2", r"\1:\2"]), text))
    assert instants(texts, time_zone="UTC") == truth


def test_day_or_month_first_is_proved_by_the_whole_column_or_asked_for(monkeypatch):
    monkeypatch.setattr("infra.data.parsing.cells._SLICE", 1)
    for unclear in (["01/02/2026"], ["13/02/2026", "02/13/2026"]):
        with pytest.raises(InputError, match="day_first"):
            instants(unclear)
    assert instants(["01/02/2026"], day_first=True)[0].month == 2
    assert instants(["01/02/2026", " 01/13/2026"])[0].month == 1


@pytest.mark.parametrize("text", ["2026-10-25 02:30", "2026-03-29 02:30"])
def test_a_time_that_a_clock_change_repeats_or_skips_is_not_guessed(text):
    texts = ["2026-07-01 12:00", text]
    with pytest.raises(InputError, match=r"row 2: .* clock change in Europe/Berlin"):
        instants(texts, time_zone="Europe/Berlin")
    assert instants(texts, time_zone="Europe/Berlin", strict=False)[1] is None


@pytest.mark.parametrize("local", ["2026-03-14 14:05", "46095.586805556"])
def test_a_time_without_an_offset_is_given_no_zone(local):
    assert instants([local])[0].isoformat() == "2026-03-14T14:05:00"


@pytest.mark.parametrize("zoned", ["2026-03-14T13:05:00Z", "1773493500"])
def test_times_with_and_without_an_offset_in_one_column_need_a_zone(zoned):
    with pytest.raises(InputError, match="time_zone ="):
        instants([zoned, "2026-03-14 14:05"], strict=False)
    assert instants([zoned, "9999-12-31"])[0] == datetime(2026, 3, 14, 13, 5, tzinfo=UTC)
    assert instants(["0", "2026-03-14 14:05"])[1].tzinfo is None


def test_a_zone_that_only_the_system_knows_is_refused():
    form = TableFormat().model_copy(update={"time_zone": "localtime"})
    with pytest.raises(InputError, match="IANA"):
        times(Table.of(pl.DataFrame({"at": ["2026-03-14"]}), form), "at")
