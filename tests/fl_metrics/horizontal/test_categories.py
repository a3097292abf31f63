import polars as pl
import pytest

from fl_metrics.horizontal.client.partition import LocalRows
from fl_metrics.horizontal.client.site import Site
from fl_metrics.scoring import Scorer
from infra.data.parsing.rule import ColumnRule
from infra.data.reading import Reading
from tests.fl_metrics.horizontal import in_memory

NETWORKS = ["001", "003", "004", "01", "02"]  # Four bins put 001 and 01 in different binnings.


@pytest.mark.parametrize("keys", [{}, {"model": "trees", "bins": 4, "rounds": 30}])
@pytest.mark.parametrize(
    ("kind", "expected"),
    [("text", [5, 7, 3, 0, 9]), ("category", [2.5, 7, 3, 2.5, 9])],
)
def test_leading_zeros_count_in_a_column_listed_under_categories(monkeypatch, kind, expected, keys):
    reading = Reading(columns={"mnc": [ColumnRule(kind=kind)]})

    def site(frame, label, study, _):
        return Site(LocalRows(frame, label, reading), study, outsider=True)

    monkeypatch.setattr(in_memory, "site", site)
    rows = pl.DataFrame({"mnc": NETWORKS * 100, "y": [5, 7, 3, 0, 9] * 100})
    trained = in_memory.fit([rows] * 3, task="regression", holdout=0, **keys)
    found = Scorer(trained.file).predict(pl.DataFrame({"mnc": NETWORKS})).values
    assert found.to_list() == pytest.approx(expected, abs=0.1)
