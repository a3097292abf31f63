"""A data scientist's session: train, experiment, compare, promote, export and roll back."""

import json

import numpy as np
import polars as pl
import pytest

import nwfed as api
from fl_metrics.scoring import Scorer
from infra.config.overrides import parse_settings, with_settings
from infra.config.project import load
from tests.product.driver import Up, nwfed, run

PARTICIPANT = """
[participants.NAME]
organisation = "operator"
datasets.d = { path = "NAME.csv", label = "mbps", features = ["signal"] }
"""
CONFIG = "".join(PARTICIPANT.replace("NAME", name) for name in "abc") + (
    """
[anlf]
live.speed = "live.csv"
[studies.speed]
kind = "horizontal"
datasets = ["a.d", "b.d", "c.d"]
rounds = 5
"""
)


def write_project(folder):
    """Throughput is skewed, so its mean is within the tolerance of more rows than a fit is."""
    chance = np.random.default_rng(18)
    for name in ("a", "b", "c", "live"):
        signal, noise = chance.normal(size=(2, 500))
        mbps = 5 + 200 * (signal + chance.normal(size=500) > 2.3) + chance.random(500)
        pl.DataFrame({"signal": signal, "noise": noise, "mbps": mbps}).write_csv(
            folder / f"{name}.csv"
        )
    (folder / "nwfed.toml").write_text(CONFIG)
    return folder / "nwfed.toml"


def test_settings_are_read_as_in_the_file(tmp_path):
    project = load(write_project(tmp_path))
    settings = parse_settings(["model=mlp", "hidden = [8, 4]", "privacy.epsilon=2", "metric='mae'"])
    study = with_settings(project, "speed", settings).study("speed")
    assert (study.model, study.hidden, study.privacy.epsilon) == ("mlp", [8, 4], 2)
    assert (study.metric, study.rounds, project.study("speed").model) == ("mae", 5, "linear")
    for assignment, cause in [
        ("rounds", "KEY=VALUE"),
        ("round=3", "did you mean rounds"),
        ("rounds=0", "rounds: the value should be greater"),
    ]:
        with pytest.raises(api.InputError, match=cause):
            with_settings(project, "speed", parse_settings([assignment]))


def test_a_study_keeps_its_window_under_other_settings(tmp_path):
    study = '[studies.churn]\nkind = "vertical"\ndatasets = ["a.d", "b.d"]\nwindow = "30d"\n'
    (config := tmp_path / "nwfed.toml").write_text(CONFIG + study)
    for settings in ({}, {"window.end": "2026-03-01"}):
        assert with_settings(load(config), "churn", settings).study("churn").window.last.days == 30


@pytest.mark.slow
def test_choosing_a_model_from_python_and_from_the_command(tmp_path):
    config = write_project(tmp_path)
    project = api.Project(config)
    with Up(tmp_path):
        trial = project.train("speed", publish=False)
        assert (trial.experiment, trial.anlf, project.models().in_use) == (1, None, [])
        with pytest.raises(api.InputError, match="no published model"):
            project.export_model("speed", tmp_path / "none.onnx")
        with pytest.raises(api.NwfedError, match="allows at most 5"):
            project.train("speed", rounds=np.int64(6))
        assert run(tmp_path, "train", "speed", "--set", "rounds=2")["experiment"] == 2

        good = project.train("speed")
        config.write_text(CONFIG.replace('["signal"]', '["noise"]'))
        useless = project.train("speed")
        assert useless.training.accuracy > good.training.accuracy and useless.training.r2 < 0.01
        assert useless.anlf.in_use.version == good.version == 1

        table = project.models("speed").frame()
        assert table.select("experiment", "version", "rounds", "in_use").rows() == [
            (1, None, 5, None),
            (2, None, 2, None),
            (None, 1, 5, True),
            (None, 2, 5, False),
        ]
        assert table["rmse"][0] == trial.holdout.rmse
        listing = nwfed(tmp_path, "models", "speed").stdout
        assert "rounds=2" in listing and f"{good.holdout.rmse:.4g}" in listing

        def exported(**which):
            file = project.export_model("speed", tmp_path / "out.onnx", **which)
            return Scorer(file.read_bytes()).columns

        assert exported() == exported(experiment=2) == ["signal"]
        assert exported(model_version=2) == ["noise"]
        said = nwfed(tmp_path, "models", "promote", "speed", 2).stdout
        assert "v1 of speed.\nThe AnLF now uses" in said
        assert "v2 of speed" in nwfed(tmp_path, "models", "export", "speed", "-o", "m.onnx").stdout
        assert json.loads(nwfed(tmp_path, "models", "release", "speed", "--json").stdout)["left"]
        assert project.promote("speed", 2).held and project.release("speed").version == 1
        assert project.predict("speed").version == 1
        assert project.rollback("speed").left.version == 1
        assert project.predict("speed").version == 2
        with pytest.raises(api.InputError, match="versions 1 to 2"):
            project.promote("speed", 3)
