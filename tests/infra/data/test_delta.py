import json

import polars as pl
import pytest

from infra.config.table import TableFile
from infra.data.reader import read_table
from tests.infra.data.test_files import parquet, refusal
from tests.infra.data.test_sources import numbers


def add(path, **more):
    return {"add": {"path": path, "partitionValues": {"d": "1"}, **more}}


def commit(*actions):
    return "\n".join(map(json.dumps, actions))


def checkpoint(*paths):
    return parquet(pl.DataFrame([add(path) for path in paths]))


def rows(path):
    return read_table(TableFile(path=path).location).frame.rows()


@pytest.mark.parametrize("sub", ["d=1", "4f"])  # Some writers spread files over random folders.
def test_a_delta_table_is_the_files_that_its_log_keeps(place, sub):
    a, b, e, f, g = names = [f"{sub}/{name}.parquet" for name in ("a", "b c", "e", "f", "g")]
    folder = place(
        {
            **{f"t/{name}": numbers(n) for n, name in enumerate(names)},
            "t/_delta_log/00.json": commit(add(g)),
            "t/_delta_log/01.checkpoint.01.02.parquet": checkpoint(a),
            "t/_delta_log/01.checkpoint.02.02.parquet": checkpoint(b.replace(" ", "%20")),
            "t/_delta_log/02.json": commit({"remove": {"path": a}}, add(e)),
            "t/_delta_log/02.checkpoint.01.02.parquet": checkpoint(f),  # It is half written.
        }
    )
    for path in ("", "t", "t/*/*.parquet", *(["t/d=1"] if sub == "d=1" else [])):
        assert rows(folder + path) == [(1, "1"), (2, "1")]
    assert rows(folder + "t/*/e*") == [(2, "1")]


MAPPED = {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}


@pytest.mark.parametrize(
    ("name", "action", "cause"),
    [
        ("01.json", add("4f/a.parquet", deletionVector={"a": 1}), "deletion vectors"),
        ("01.json", MAPPED, "column mapping"),
        ("01.json", add("file:/lake/b.parquet"), "clone"),
        ("01.json", {"protocol": {"readerFeatures": ["catalogManaged"]}}, "catalogManaged"),
        ("00.checkpoint.80a0.json", {"protocol": {"readerFeatures": ["v2Checkpoint"]}}, "v2Check"),
        ("01.json", add("4f/lost.parquet"), "lost.parquet"),
        ("02.json", {"commitInfo": {}}, "incomplete"),
    ],
)
def test_a_delta_table_whose_files_are_not_its_rows_is_refused(place, name, action, cause):
    folder = place({"4f/a.parquet": numbers(1), "_delta_log/00.json": commit(add("4f/a.parquet"))})
    place({f"_delta_log/{name}": commit(action)})
    assert cause in refusal(lambda: rows(folder))
