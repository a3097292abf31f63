"""A participant's rows, read for a study and divided into training and held-out rows."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import polars as pl

from fl_metrics.model.columns import as_texts, column
from fl_metrics.model.forecast import lagged
from fl_metrics.model.holdout import (
    VALIDATION_SHARE,
    Flags,
    held_out,
    held_out_by,
    with_validation_set,
)
from fl_metrics.secure_sum.groups import MIN_ROWS
from infra.config.dataset import Dataset
from infra.config.horizontal import HorizontalStudy
from infra.config.table import fold
from infra.data.dataset import horizontal_rows, load
from infra.data.reading import Reading
from infra.errors import InputError


@dataclass(frozen=True)
class LocalRows:
    frame: pl.DataFrame = field(repr=False)
    label: str
    reading: Reading
    not_features: tuple[str, ...] = ()  # Read only because the study names them.

    @classmethod
    def read(cls, dataset: Dataset, settings: HorizontalStudy) -> Self:
        frame, reading = horizontal_rows(dataset)
        assert dataset.label
        named = (settings.split_column, settings.forecast and settings.forecast.by)
        lacking = [name for name in named if name and fold(name) not in map(fold, frame.columns)]
        if not lacking or dataset.merges_rows:
            return cls(frame, dataset.label, reading)
        # An identifier or an excluded column may well name the groups or the series.
        keys = load(dataset.model_copy(update={"features": lacking, "exclude": [], "id": None}))
        reading = Reading(columns=keys.reading.columns | reading.columns)
        return cls(frame.hstack(keys.values.select(lacking)), dataset.label, reading, (*lacking,))

    @cached_property
    def fingerprint(self) -> str:
        rows = self.frame.hash_rows().to_numpy().tobytes()
        return hashlib.sha256(repr(self.frame.schema).encode() + rows).hexdigest()


@dataclass(frozen=True, slots=True)
class Partition:
    """Rows without a label are left out, and all of them if too few have one."""

    source: LocalRows
    training: pl.DataFrame = field(repr=False)
    holdout: pl.DataFrame = field(repr=False)
    validation: Flags = field(repr=False)  # The training rows that only say when to stop.

    @classmethod
    def of(
        cls, source: LocalRows, settings: HorizontalStudy, agreed: Reading | None = None
    ) -> Self:
        """`agreed` is the whole study's, once it is known."""
        frame, label = source.frame, source.label
        by = column(frame, settings.split_column) if settings.split_column else None
        is_time = by is not None and (source.reading.is_time(by.name) or not by.count())
        if by is not None and by.name == label:
            raise InputError("holdout_by must not name the label")
        if by is not None and settings.forecast:
            if not is_time:
                raise InputError(f"the column {by.name!r} holds no times; set its `time_format`")
            frame = lagged(frame, label, settings.forecast, agreed or source.reading, ahead=False)
        elif by is not None and (by.name in source.not_features or not is_time):
            frame = frame.drop(by.name)  # A held-out group is one that the model has never seen.
        labelled: Flags = (as_texts(frame[label]) != "").to_numpy()
        labelled = labelled & (labelled.sum() >= MIN_ROWS)

        def beyond(share: float) -> Flags:
            if by is None:
                return held_out(frame.height, share).compress(labelled)
            return held_out_by(by.filter(labelled), share, is_time=is_time)

        held, rows = beyond(settings.holdout), frame.filter(labelled)
        if len(held) and settings.holdout and held.sum() < settings.min_category_rows:
            raise InputError(
                f"it would hold out under {settings.min_category_rows} rows, whose figures would "
                "show; raise holdout, set it to 0, or choose a holdout_by with more groups"
            )
        # More rounds do not overfit a linear model, and under privacy no exact loss may steer.
        stops = settings.model != "linear" and not settings.privacy
        validation = beyond(with_validation_set(settings.holdout) if stops else 0)[~held]
        if stops and held.any() and not 0.05 < validation.mean() < 0.3:  # Few, uneven groups.
            validation = held_out(len(validation), VALIDATION_SHARE)
        validation &= validation.sum() >= settings.min_category_rows
        return cls(source, rows.filter(~held), rows.filter(held), validation)

    @property
    def labelled(self) -> pl.DataFrame:
        return pl.concat([self.training, self.holdout])
