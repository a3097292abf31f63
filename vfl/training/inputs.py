"""What one party brings to a training: its binned features and, if it has them, the labels."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from fl_metrics.model.holdout import held_out_by, with_validation_set
from fl_metrics.mtlf.ranking import require_suited
from fl_metrics.trees.bins import Columns
from infra.config.table import fold
from infra.config.vertical import VerticalStudy
from infra.errors import InputError
from vfl.training.consent import Agreement, require_no_memorising
from vfl.trees.targets import Labels, Rows


@dataclass(frozen=True, slots=True)
class Inputs:
    columns: Columns
    rows: Rows  # As far as all parties know.
    labels: Labels | None

    @classmethod
    def of(cls, agreement: Agreement) -> Self:
        alignment, settings = agreement.alignment, agreement.plan.settings
        frame, features, labels = alignment.frame(), agreement.features, None
        reading = alignment.reading
        times = {
            name: reading.time_zone(name) for name in alignment.features if reading.is_time(name)
        }
        pseudonyms = alignment.pseudonyms()
        if not pseudonyms.any(axis=1).all():  # The parties may not have erased the same rows yet.
            raise InputError("a subscriber was erased since the alignment; run the flow again")
        rows = own_rows = Rows.split(pseudonyms, settings.holdout, settings.patience)
        if settings.holdout_by:
            rows = Rows.undivided(alignment.rows)
        if alignment.label is not None:
            if settings.holdout_by:
                by = _holdout_column(agreement, frame)
                own_rows = _split_by(settings, by, own_rows, is_time=by.name in times)
                features = [name for name in features if name != by.name or name in times]
            labels = _labels(agreement, frame[alignment.label], own_rows)
        offered = pl.DataFrame([frame[name] for name in features])
        return cls(Columns.fit(offered, alignment.rows, settings, times), rows, labels)

    def fingerprint(self, agreement: Agreement) -> list[object]:
        """All that its rounds depend on. A run that aligns the same rows afresh may resume."""
        texts = [agreement.alignment.digest, agreement.plan.model_dump_json(exclude={"alignment"})]
        texts += (binning.model_dump_json() for binning in self.columns.binnings)
        arrays: list[object] = [self.columns.codes]
        if labels := self.labels:
            texts.append(labels.objective.model_dump_json())
            arrays += [labels.values, labels.rows.fitted, labels.known, labels.rows.holdout]
        return [*map(str.encode, texts), *arrays]


def _labels(agreement: Agreement, column: pl.Series, rows: Rows) -> Labels:
    study = agreement.plan.settings
    labels = Labels.prepare(column, rows, study, study.task, study.positive, study.tolerance)
    require_suited(study.metric, "classification" if labels.objective.classes else "regression")
    if not labels.rows.validation.any():
        require_no_memorising(study, int(labels.rows.fitted.sum()))
    return labels


def _holdout_column(agreement: Agreement, frame: pl.DataFrame) -> pl.Series:
    wanted = agreement.plan.settings.holdout_by or ""
    for name in agreement.alignment.features:
        if fold(name) == fold(wanted):
            return frame[name]
    raise InputError(
        f'holdout_by = "{wanted}" must be a feature of the label holder, named as after '
        "aggregation; `nwfed check` shows it what it has"
    )


def _split_by(
    settings: VerticalStudy, column: pl.Series, at_random: Rows, *, is_time: bool
) -> Rows:
    held = held_out_by(column, settings.holdout, is_time=is_time)
    if settings.holdout and not held.any():
        raise InputError(f"holdout_by holds out no row: {column.name!r} has too few values")
    validation = held_out_by(column, with_validation_set(settings.holdout), is_time=is_time) & ~held
    if not validation.any():  # Among few groups, none may fall to it.
        validation = at_random.validation & ~held
    return Rows(~held, validation & (settings.patience > 0), held)
