"""The model in use, run on the latest row of each subject: a network function, a cell or a UE."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from fl_metrics.anlf.analytics import fields
from fl_metrics.anlf.analytics.query import Query
from fl_metrics.anlf.decision_store import DecisionStore
from fl_metrics.anlf.live import LiveData, fingerprint
from fl_metrics.anlf.models import ID_COLUMNS, Answers, Models
from fl_metrics.model.columns import as_codes, as_texts
from fl_metrics.mtlf.consumers import require_analytics
from fl_metrics.mtlf.entries import Entry
from infra.config.outputs import Output
from infra.data.derived import with_keys
from infra.data.table import Table
from infra.errors import ForbiddenError, InputError, NotFoundError, NwfedError
from infra.node import Node
from infra.roles import Role


@dataclass(frozen=True, slots=True)
class Results:
    """Those of one `[anlf.analytics.NAME]`, with a row for each subject."""

    name: str
    entry: Entry
    value: str | None  # The standard's field for the level; None in the vendor member.
    subjects: pl.DataFrame = field(repr=False)
    answers: pl.DataFrame = field(repr=False)  # prediction, level; perhaps probabilities, time.

    def take(self, rows: pl.Series) -> Self:
        subjects = self.subjects[rows] if self.subjects.width else self.subjects
        return replace(self, subjects=subjects, answers=self.answers[rows])

    def identities(self) -> list[tuple[str, ...]]:
        """For each result, the fields of its subject."""
        return self.subjects.rows() if self.subjects.width else [()] * self.answers.height


class _Latest(NamedTuple):
    version: tuple[str, ...]
    subjects: pl.DataFrame  # With `_ROW`, the subject's last row.
    answers: pl.DataFrame | None  # For every row. A vertical model is asked each time.


_ROW = " row"  # No field has this name.


class Predictor:
    def __init__(self, node: Node, decisions: DecisionStore, models: Models) -> None:
        self._node = node
        self._decisions = decisions
        self._models = models
        self._latest: dict[str, _Latest] = {}

    def outputs(self, query: Query, consumer: Role) -> dict[str, Output]:
        """Those for the Analytics ID, if the consumer may have them."""
        project = self._node.project
        require_analytics(project, consumer, query.analytics_id)
        outputs = {
            name: output
            for name, output in project.anlf.analytics.items()
            if project.analytics_id(name) == query.analytics_id
        }
        for name, output in outputs.items():
            lists_ues = set(ID_COLUMNS) & set(output.described_by)
            if lists_ues and not (output.any_ue or any(map(query.named, ID_COLUMNS))):
                raise ForbiddenError(
                    "name the subscribers in tgtUe, or let consumers list them all with "
                    f"any_ue = true in [anlf.analytics.{name}]"
                )
        return outputs

    def results(self, query: Query, consumer: Role) -> Iterator[Results]:
        for name, output in self.outputs(query, consumer).items():
            try:
                if entry := self._in_use(name):
                    yield self._results(name, output, entry, query, consumer)
            except InputError as error:
                fault = f"[anlf.analytics.{name}]: {error}"
                raise NwfedError(fault, cause="UNAVAILABLE_DATA") from None

    def _in_use(self, name: str) -> Entry | None:
        with suppress(NotFoundError):
            return self._decisions.named(name).entry
        return None

    def _results(
        self, name: str, output: Output, entry: Entry, query: Query, consumer: Role
    ) -> Results:
        value = output.value_field(query.analytics_id)
        is_percentage = len(entry.card.classes) == 2 and value not in ("mos", "absoluteNum")
        if value and entry.card.classes and not (output.levels or is_percentage):
            raise InputError(f"give the {value} of each class, as in levels = {{ low = 1, ... }}")
        latest = self._read(name, output, entry, query)
        subjects = latest.subjects.filter(query.matches(latest.subjects))
        if latest.answers is None:  # Asked only now, so that the mapping log counts just these.
            answers = _with_levels(self._models.run(entry, Table.of(subjects), consumer), output)
        else:
            answers = latest.answers[subjects[_ROW]]
        answers = answers.with_columns(fields.in_range(value, answers["level"]))
        results = Results(name, entry, value, subjects.drop(_ROW), answers)
        return results.take(answers["level"].is_not_null().arg_true())

    def _read(self, name: str, output: Output, entry: Entry, query: Query) -> _Latest:
        settings = self._node.project.anlf
        if entry.card.vertical and not output.rows:  # Its only input is who is asked about.
            kind = next((kind for kind in ID_COLUMNS if kind in output.columns), None)
            if kind is None:
                raise InputError("a vertical model needs supi or gpsi under columns")
            asked = pl.Series(output.columns[kind], query.named(kind), pl.String)
            return _Latest((), subjects_of(Table.of(asked.to_frame()), output), None)
        if (file := output.rows or settings.live.get(name)) is None:
            raise InputError(f"name the current rows with `rows`, or with live.{name} in [anlf]")
        source = LiveData(name, file, settings.live_rows)
        version = (entry.name, output.model_dump_json(), fingerprint([source]))
        if (latest := self._latest.get(name)) is None or latest.version != version:
            table = source.read([*self._models.inputs(entry), *output.columns.values()])
            if entry.card.vertical:
                latest = _Latest(version, subjects_of(table, output), None)
            else:
                answers = self._models.run(entry, table)
                subjects = subjects_of(table, output, answers.times)
                latest = _Latest(version, subjects, _with_levels(answers, output))
            self._latest[name] = latest
        return latest


def subjects_of(table: Table, output: Output, times: pl.Series | None = None) -> pl.DataFrame:
    """Each with its last row, by `times` if given. A row that lacks a field describes none."""
    table = with_keys(table, output.columns.values())
    subjects = pl.DataFrame({_ROW: pl.int_range(table.height, eager=True)})
    given = {name: table.column(column) for name, column in output.columns.items()}
    given |= {
        name: pl.repeat(text, table.height, eager=True) for name, text in output.fields.items()
    }
    for name, values in given.items():
        texts = fields.spelt(name, values)
        if (malformed := texts.is_null() & (as_texts(values) != "")).any():
            form = fields.FORMS[name][2] if name in fields.FORMS else f"a {name.upper()}"
            place = table.where(malformed.arg_true()[0]) if name in output.columns else "fields"
            raise InputError(f"{place}: {name} must be {form}")
        subjects = subjects.with_columns(texts.alias(name))
    if times is not None:
        subjects = subjects.sort(times, maintain_order=True)
    if not output.columns:
        return subjects.tail(1)
    return subjects.drop_nulls().unique([*output.columns], keep="last", maintain_order=True)


def _with_levels(answers: Answers, output: Output) -> pl.DataFrame:
    """A class model's level is the mean of the classes' levels, weighted by their probabilities."""
    frame = pl.DataFrame({"prediction": answers.predictions})
    if answers.times is not None:
        frame = frame.with_columns(time=answers.times)
    if answers.probabilities is None:
        return frame.with_columns(level=answers.predictions * output.scale)
    classes = answers.classes
    levels = np.zeros(len(classes))
    if output.levels:
        codes = as_codes(pl.Series([*output.levels]), classes)
        if sorted(codes) != list(range(len(classes))):
            raise InputError(f"levels must name each class once: {', '.join(classes)}")
        levels[codes] = [*output.levels.values()]
    else:
        levels[-1] = 100
    expected = pl.Series(answers.probabilities.to_numpy() @ levels * output.scale).fill_nan(None)
    return frame.with_columns(level=expected, probabilities=answers.probabilities)
