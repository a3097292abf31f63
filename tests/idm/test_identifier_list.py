import polars as pl
import pytest
import xlsxwriter

from idm.identifier_list import read_list
from infra.errors import InputError

BOTH = ["+49 151 1", "+491512"]


@pytest.mark.parametrize(
    ("text", "column", "kind"),
    [
        ("+49 151 1\n\n+491512", None, None),
        ('\ufeff"+49 151 1"\r\n"+491512"\r\n', None, None),
        ("MSISDN\n+49 151 1\n+491512\n(2 rows)\n", None, "gpsi"),
        ("phone\n+49 151 1\n+491512\n", None, None),
        ("Requests\n\nid;msisdn;day\n1;+49 151 1;x\n2;+491512;y\n", None, "gpsi"),
        ("ticket,caller\n1,+49 151 1\n2,+491512\n", "Caller", None),
    ],
)
def test_a_list_gives_the_same_identifiers_however_it_was_saved(tmp_path, text, column, kind):
    (tmp_path / "a.txt").write_text(text)
    assert read_list(tmp_path / "a.txt", column) == (kind, BOTH)


def test_a_list_may_be_in_any_format(tmp_path):
    pl.DataFrame({"imsi": [262011234567890]}).write_excel(tmp_path / "a.xlsx")
    assert read_list(tmp_path / "a.xlsx") == ("supi", ["262011234567890"])


@pytest.mark.parametrize("text", ["ticket,caller\n1,+491512\n", "imsi,msisdn\n1,2\n", "a1;\n"])
def test_of_several_columns_none_is_guessed(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match="--column"):
        read_list(tmp_path / "a.csv")


@pytest.mark.parametrize("header", ["", "app\n"])
@pytest.mark.parametrize("last", ["# 17", "#17", "-- x", "//x", "Total"])
def test_a_last_entry_is_not_taken_for_a_footer(tmp_path, header, last):
    (tmp_path / "a.txt").write_text(f"{header}ann\n{last}\n")
    assert read_list(tmp_path / "a.txt")[1] == ["ann", last]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ann\nNA\nbob\n", "row 2: it has no identifier"),
        ("ticket,msisdn\n1,+491512\n2,\n", "row 3: it has no identifier"),
        ("ann\nid\nbob\n", "above the header in row 2"),
        ("1,+491511\nticket,msisdn\n2,+491512\n", "above the header in row 2"),
        ('ann\n"bob\ncid"\n', "row 2: a quote"),
        ("ann\tbob\n", "row 1: there are more values"),
    ],
)
def test_what_may_be_an_entry_is_never_skipped(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_list(tmp_path / "a.txt")


def test_a_second_sheet_is_never_skipped(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        for cells in (["app", "ann"], ["bob"]):
            book.add_worksheet().write_column(0, 0, cells)
    with pytest.raises(InputError, match="several sheets"):
        read_list(tmp_path / "a.xlsx")
