import pytest

from flows.services.prerequisites import lacking
from infra.config.project import load

MEMBER = """
[participants.a]
organisation = "one"
datasets.d = { path = "d.csv" }
[participants.b]
organisation = "one"
address = "https://127.0.0.1:1"
[participants.c]
organisation = "one"
[studies.s]
datasets = ["a.d", "b.d", "c.d"]
"""
ELSEWHERE = '\n[coordinator]\naddress = "https://127.0.0.1:2"'


@pytest.mark.parametrize(
    ("rest", "is_needed"),
    [
        ('kind = "horizontal"', True),
        ('kind = "vertical"' + ELSEWHERE, True),
        ('kind = "horizontal"\nmodel = "trees"' + ELSEWHERE, True),
        ('kind = "horizontal"' + ELSEWHERE, False),
        ('kind = "vertical"\n[nrf]\naddress = "https://127.0.0.1:3"', False),
    ],
)
def test_a_member_that_must_be_called_needs_an_address(tmp_path, rest, is_needed):
    (tmp_path / "nwfed.toml").write_text(MEMBER + rest)
    found = [subject for subject, _ in lacking(load(tmp_path / "nwfed.toml"))]
    assert found == ["participant c"] * is_needed
