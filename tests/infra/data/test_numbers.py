import pytest

from infra.config.table import TableFormat
from infra.data.reader import parse_table
from tests.infra.data.test_files import refusal, typed


def numbers(text, **form):
    return typed(parse_table(text.encode(), "text/csv", TableFormat(**form)), ["x"])["x"].to_list()


def test_a_mark_before_three_digits_is_proved_or_asked_for():
    assert 'decimal = "."' in refusal(lambda: numbers("x;y\n1,234;a\n"))
    assert numbers("x;y\n1,234;a\n", decimal=",") == [1.234]
    assert numbers("x;y\n1,234;a\n", decimal=".") == [1234]
    assert numbers("x;y\n1,234;a\n0,5;a\n") == [1.234, 0.5]
    assert numbers("x;y\n1.234;0,5\n") == [1234]
    assert numbers("x,y\n1.234,a\n") == [1.234]


@pytest.mark.parametrize(
    ("usual", "late", "value"),
    [("0,5", "1.234", 1234), ("0,5", "1.5", 1.5), ("0,5", " NA", None), ("7", "2.5", 2.5)],
)
def test_a_spelling_that_first_appears_late_is_read_as_such(monkeypatch, usual, late, value):
    monkeypatch.setattr("infra.data.parsing.cells._SLICE", 1000)
    found = numbers("x;y\n" + f"{usual};a\n" * 2500 + f"{late};a\n")
    assert found == [float(usual.replace(",", "."))] * 2500 + [value]


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("12 Mbps|7Mbit/s|3", [12, 7, 3]),
        ("500 kbps|1,5 Mbps|0|2 MB/s", [500, 1500, 0, 16_000]),
        ("1 GB|20 MB|1 GiB", [1000, 20, 1073.741824]),
        ("98 ms|1.5 s|2 min", [98, 1500, 120_000]),
        ("250 \u00b5s|1 ms", [250, 1000]),
        ("36 km/h|10 m/s", [36, 36]),
        ("$5|-$7|(3 $)", [5, -7, -3]),
    ],
)
def test_numbers_with_units_are_numbers_in_the_smallest_of_them(given, values):
    assert numbers("x;y\n" + given.replace("|", ";a\n") + ";a\n") == pytest.approx(values)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["5 ms", "5 MB"], "cannot be converted"),
        (["5 \u20ac", "$5"], "cannot be converted"),
        (["5 kbps", "5 Mbps", "5"], "row 4: the column 'x' holds a number without its unit"),
        ([f"{n} furlongs" for n in range(20)], "a unit that is not known"),
        ([*map(str, range(20)), *["timeout"] * 50], "but also text in 50"),
    ],
)
def test_what_is_mostly_numbers_never_becomes_categories_unasked(given, cause):
    text = "x;y\n" + "".join(f"{each};a\n" for each in given)
    assert cause in refusal(lambda: numbers(text))
    assert numbers(text, categories=["x"]) == given


def test_a_signal_level_with_its_unit_is_a_number():
    assert numbers("x;y\n-95 dBm;a\n-101 dBm;a\n") == [-95, -101]
    assert numbers("x;y\n3,5dB;a\n-2 dB;a\n") == [3.5, -2]


def test_other_spellings_of_numbers_and_of_missing_values():
    assert numbers("x;y\n\u22125;a\n(7);a\n1'000;a\n12 %;a\n1e3;a\n-;a\n") == [
        -5,
        -7,
        1000,
        12,
        1000,
        None,
    ]
    assert numbers("x\n-999\nunknown\n4\n", missing=["-999", "unknown"]) == [None, None, 4]
    assert numbers("x;y\n1;a\n--;a\n#N/A;b\n") == [1, None, None]
    assert numbers("x\n-999.0\n4.5\n", missing=["-999"]) == [None, 4.5]
    assert numbers("x\n007\n", categories=["x"]) == ["007"]
    assert numbers("x\n" + "0\n1\n3+\n" * 5) == ["0", "1", "3+"] * 5
    assert numbers("x\nGold\nGOLD\nGold\n") == ["Gold"] * 3
    assert numbers("x\n19.9-\n\uff11\uff12\n") == [-19.9, 12]
    assert numbers("x\nTRUE\nfalse\n") == [True, False]
    assert numbers("x\n1970-01-03\n") == [2]
