"""What `nwfed models` prints: each study's versions and experiments side by side."""

import json

from fl_metrics.mtlf.ranking import TITLES, figure, shown
from flows.commands.models import Models, RecordedExperiment, Version
from flows.reports.page import Section
from infra.config.base import Metric, Task

_SHOWN: dict[Task, tuple[Metric, ...]] = {
    "classification": ("accuracy", "auc", "log_loss"),
    "regression": ("rmse", "mae"),
}


def listing(models: Models) -> list[Section]:
    studies: dict[str, list[Version | RecordedExperiment]] = {}
    for model in models.trained:
        if not (isinstance(model, Version) and model.outside):  # Its training is unknown.
            studies.setdefault(model.study, []).append(model)
    decisions = [
        f"{model.study} v{model.version} (model {model.model_id}, {model.published:%Y-%m-%d %H:%M})"
        f", {model.anlf.verdict.replace('_', ' ')}: {model.anlf.reason}."
        for model in models.models
    ]
    return [
        *(_comparison(study, trained) for study, trained in studies.items()),
        Section("Decisions", items=decisions),
        Section("In use", items=[f"The AnLF uses {use}." for use in models.in_use]),
        Section("Warnings", items=models.warnings),
    ]


def _comparison(study: str, trained: list[Version | RecordedExperiment]) -> Section:
    metrics = list(dict.fromkeys(m for t in trained[::-1] for m in (t.metric, *_SHOWN[t.task])))
    stated = [model.settings for model in trained if model.settings]
    keys = sorted({key for each in stated for key in each} - {"predict"})  # It shapes no model.
    differing = [key for key in keys if any(each.get(key) != stated[0].get(key) for each in stated)]
    titles = [TITLES[metric][0].upper() + TITLES[metric][1:] for metric in metrics]
    table = [["", *titles, "Settings", "AnLF"]]
    for model in trained:
        values = [figure(model.holdout or model.training, metric) for metric in metrics]
        mark = "" if model.holdout else "*"
        cells = [
            "" if v is None else shown(m, v)[0] + mark for m, v in zip(metrics, values, strict=True)
        ]
        settings = " ".join(
            f"{key}={json.dumps(model.settings[key], ensure_ascii=False, separators=(',', ':'))}"
            for key in differing
            if key in model.settings
        )
        name, state = _name_and_state(model)
        table.append([name, *cells, settings, state])
    text = "Held-out figures, and the settings that differ."
    if not all(model.holdout for model in trained):
        text += " * marks training figures, where no rows were held out."
    return Section(study, text, table)


def _name_and_state(model: Version | RecordedExperiment) -> tuple[str, str]:
    if isinstance(model, RecordedExperiment):
        return f"experiment {model.experiment}", ""
    state = model.anlf.verdict.replace("_", " ").replace("adopted", "replaced")
    return f"v{model.version}", "in use" if model.in_use else state
