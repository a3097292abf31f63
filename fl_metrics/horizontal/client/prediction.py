"""Scoring one of a participant's own datasets. The scores stay here; only counts are reported."""

from typing import Annotated

import polars as pl
from fastapi import APIRouter, Path

from fl_metrics.horizontal.client.participant import reading_own_data
from fl_metrics.horizontal.messages import SCORINGS
from fl_metrics.model.columns import column
from fl_metrics.model.scores import Scored, score_path, score_table
from fl_metrics.scoring import Predictions, Scorer, read_columns
from infra.config.base import Id, Name
from infra.config.dataset import Dataset
from infra.data.dataset import load, merged, subscriber_keys
from infra.data.derived import read_filtered
from infra.data.identifiers.types import joined
from infra.data.parsing.cells import as_text
from infra.data.reading import Reading
from infra.errors import ForbiddenError
from infra.http.server import Body, Caller, only
from infra.node import Node
from infra.roles import Kind, Role
from infra.runtime.jobs import Jobs
from infra.storage.files import replacing


def router(node: Node, jobs: Jobs) -> APIRouter:
    routes = APIRouter(dependencies=only(node, Kind.COORDINATOR))

    @routes.put(SCORINGS + "/{study}/{dataset}/{job}", status_code=202)
    def score(
        study: Name, dataset: Name, job: Annotated[Id, Path()], model: Body, caller: Caller
    ) -> None:
        _require_consent(node, caller, study, dataset)
        jobs.start(job, lambda _: _score_into_file(node, study, dataset, job, model))

    return routes


def _require_consent(node: Node, caller: Role, name: str, dataset: str) -> None:
    node.study_for(caller, name)
    study, me = node.project.horizontal(name), node.role
    # The count of scored rows would tell another organisation how many it trains on.
    own = study.members[me.name] == dataset and caller.organisation == me.organisation
    key = f"{me.name}.{dataset}"
    if not (own or key in study.predict):
        raise ForbiddenError(
            f'refuses to score {key}; to agree, add `predict = ["{key}"]` to studies.{name} in its '
            "file"
        )
    if dataset not in node.project.participants[me.name].datasets:
        raise ForbiddenError(f"its file lists {key} under `predict`, but has no such dataset")


def _score_into_file(node: Node, study: str, name: str, job: str, model: bytes) -> Scored:
    scorer, dataset = Scorer(model), node.project.participants[node.role.name].datasets[name]
    with reading_own_data(node.project, study):
        keys, positions, predictions = (_merging if dataset.merges_rows else _by_row)(
            scorer, dataset
        )
    path = score_path(node, study, name, job)
    with replacing(path) as draft:
        table = score_table(keys, positions, predictions, scorer.classes)
        table.write_csv(draft, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ")
    return Scored.of(node, path, positions)


def _by_row(scorer: Scorer, dataset: Dataset) -> tuple[pl.DataFrame, pl.Series, Predictions]:
    parts = dataset.id.parts if dataset.id else []
    table = read_filtered(dataset, [*scorer.reading.inputs(scorer.columns), *parts])
    rows = read_columns(scorer.reading, table, scorer.columns)
    keys = [as_text(joined([table.column(part) for part in parts]))] if parts else []
    predictions = scorer.run(rows)
    if forecast := scorer.forecast:
        if forecast.by and column(rows, forecast.by).name not in [key.name for key in keys]:
            keys.append(column(rows, forecast.by))
        assert predictions.times is not None
        moments = predictions.times.alias("forecast_for") * 86_400_000
        keys.append(moments.round().cast(pl.Int64, strict=False).cast(pl.Datetime("ms")))
    return pl.DataFrame(keys), pl.int_range(rows.height, eager=True), predictions


def _merging(scorer: Scorer, dataset: Dataset) -> tuple[pl.DataFrame, pl.Series, Predictions]:
    """Each row gets its subscriber's prediction, and none if its identifier is unusable."""
    reading = Reading(columns=scorer.metadata.columns.reading.columns | scorer.reading.columns)
    rows = load(dataset, need_label=False, reading=reading)
    positions = subscriber_keys(rows).rank("dense") - 1
    return rows.given.to_frame(), positions, scorer.run(merged(rows, dataset))
