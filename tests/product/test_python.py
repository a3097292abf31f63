"""`import nwfed`, from inside a running event loop as in a notebook."""

import asyncio
import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import nwfed
from flows.simulation import write_network
from tests.product.driver import examples, processes_of

IN_A_LOOP = """
import asyncio, os, sys

async def cell():
    before = dict(os.environ), os.getcwd()
    exec(sys.argv[1], {})
    assert "prefect" not in sys.modules
    assert os.getcwd() == before[1]
    assert not [name for name in os.environ.keys() - before[0].keys() if "PREFECT" in name]

asyncio.run(cell())
"""


@pytest.mark.slow
def test_the_manuals_example_gives_the_truth_and_leaves_no_process(tmp_path):
    # With fewer held-out rows, the noise on the published AUC could take it out of its bounds.
    truth = write_network(tmp_path, subscribers=4000, seed=5)
    config = tmp_path / "nwfed.toml"
    vertical = config.read_text().partition("# ---- Horizontal")[0]
    config.write_text(vertical.replace("rounds = 15", "rounds = 3"))
    command = [sys.executable, "-c", IN_A_LOOP, examples("python.md", "python")[0]]

    common, sent, auc, scored, exported = subprocess.check_output(command, cwd=tmp_path).split()[:5]

    assert int(common) == int(exported) == truth.common.height
    assert 3 * 16 * int(common) < int(sent) < 20e6  # Each party fetches 16-byte pseudonyms.
    assert 0.6 < float(auc) < 1
    assert int(scored) > 0
    assert processes_of(tmp_path) == []


def test_mistakes_raise_our_own_errors_and_name_the_cause(tmp_path):
    with pytest.raises(nwfed.InputError, match="does not exist"):
        nwfed.Project(tmp_path / "nwfed.toml")
    write_network(tmp_path, subscribers=300)
    project = nwfed.Project(os.fspath(tmp_path / "nwfed.toml"))

    async def cell():
        return project.check()

    assert asyncio.run(cell()).warnings == []
    with pytest.raises(nwfed.InputError, match=r"no \[studies.chrun\]"):
        project.align("chrun")
    for name in ("north.csv", "west.csv"):
        (tmp_path / "regions" / name).unlink()
    with pytest.raises(nwfed.InputError, match=r"(?s)north\.csv.*west\.csv"):
        project.check()


def test_a_librarys_error_cannot_quote_data_into_a_notebook(tmp_path, monkeypatch):
    canary = "imsi-001019876543210"

    def fail(project, probe):
        raise KeyError(canary)

    (tmp_path / "nwfed.toml").touch()
    monkeypatch.setattr("nwfed.project.check_project", fail)
    with pytest.raises(nwfed.NwfedError, match="unexpected KeyError") as caught:
        nwfed.Project(tmp_path / "nwfed.toml").check()
    assert canary not in "".join(traceback.format_exception(caught.value))


def test_type_checkers_are_told_to_read_the_package():
    assert Path(nwfed.__file__).with_name("py.typed").exists()
