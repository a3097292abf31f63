"""A table's rows, split into who they are about and what they say."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import polars as pl

from infra.config.dataset import Dataset, IdColumn
from infra.config.table import fold
from infra.data.derived import filtered, with_keys
from infra.data.features import (
    Features,
    choose_features,
    misspelt,
    require_harmless_inputs,
    suspects_error,
    suspicion,
)
from infra.data.identifiers.locations import located
from infra.data.identifiers.types import PROBLEM, explain, joined, normalise, scopes
from infra.data.parsing.cells import as_text, first, on_all_cores, without
from infra.data.parsing.clocks import Clock, clock_of, is_real
from infra.data.parsing.numbers import marks_of
from infra.data.parsing.rule import OPEN, ColumnRule
from infra.data.parsing.times import read_times
from infra.data.parsing.values import is_mostly_numbers
from infra.data.reading import Reading, read_by
from infra.data.table import Table
from infra.errors import InputError, ManyInputErrors


@dataclass(frozen=True)
class Rows:
    """Rows of the files, in their order."""

    height: int
    ids: pl.DataFrame = field(repr=False)  # value, problem and, if set, scope and time.
    given: pl.Series = field(repr=False)  # The identifiers as the user wrote them.
    values: pl.DataFrame = field(repr=False)  # The features, then the label.
    label: str | None
    locations: dict[str, str]  # Features that the vault has yet to replace, and their kinds.
    reading: Reading
    unusable: dict[str, int]
    notes: list[str]


class RowReader:
    """Reads the pieces of one dataset. What a piece settles holds for those after it."""

    def __init__(self, dataset: Dataset, need_label: bool, model: Reading) -> None:
        self._dataset, self._need_label, self._model = dataset, need_label, model
        self._rules: dict[str, list[ColumnRule]] = {}
        self._spellings: dict[str, pl.Series] = {}
        self._filter = self._time = OPEN
        self._features: Features | None = None
        self._clock: Clock | None = None
        self._problems: list[str] = []

    def read(self, table: Table) -> Rows:
        dataset, column = self._dataset, self._dataset.id
        features = self._same_features(table, choose_features(table, dataset, self._model))
        table = with_keys(table, [*(column.columns if column else ()), *dataset.locations])
        table, self._filter = filtered(table, self._filter, column.parts if column else ())
        ids, given, places = pl.DataFrame(), pl.Series(dtype=pl.String), {}
        with self._collecting():
            if column:
                given = joined([table.column(name) for name in column.parts], dataset.missing)
                ids = self._identify(table, column, given)
        with self._collecting():
            places = located(table, dataset.locations)
        label = dataset.label
        if label and not self._need_label and not self._model.can_read(table, label):
            label = None
        columns = self._columns(table, features, label)
        if self._problems:
            raise ManyInputErrors(*dict.fromkeys(self._problems))
        columns += [values for _, values in places.values()]
        columns.sort(key=lambda values: values.name == label)
        unusable, notes = _unusable(table, ids, column) if column else ({}, [])
        notes += features.notes + [
            f"{values.name} is read as categories, since it holds words among its numbers; to "
            "make it a number, list them under missing = [...]"
            for values in columns
            if values.name in self._spellings and is_mostly_numbers(values)
        ]
        kinds = {name: kind for name, (kind, _) in places.items()}
        frame, reading = pl.DataFrame(columns), self._reading(table)
        return Rows(
            table.height, ids, as_text(given), frame, label, kinds, reading, unusable, notes
        )

    def _same_features(self, table: Table, features: Features) -> Features:
        """Those of the first piece, which each later one must have, and no others."""
        if self._features is None:
            self._features = features
            for name in misspelt(table, self._dataset):
                with self._collecting():
                    table.column(name, "correct or remove it under exclude or categories")
            return features
        known = set(map(fold, self._features.unlisted))
        if new := [name for name in features.unlisted if fold(name) not in known]:
            raise InputError(
                f"{table.name}: the column {new[0]!r} is not in its first files; if it is not "
                "needed, put it in exclude"
            )
        return replace(self._features, notes=[])

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._problems.append(str(error))

    def _identify(self, table: Table, column: IdColumn, given: pl.Series) -> pl.DataFrame:
        ids = normalise(column.type, given, column)
        lacking: dict[str, pl.Series] = {}
        if column.namespace:
            ids = ids.with_columns(scope=pl.lit(column.namespace.lower()))
        if column.scope:
            ids = ids.with_columns(scope=scopes([table.column(name) for name in column.scope]))
            lacking["scope"] = ids["scope"].is_null()
        if column.time:
            rule = self._time.under(table.form, column.time)
            times, self._time, rounded = read_times(table, column.time, rule, strict=False)
            # A placeholder such as 9999-12-31 would fall within any binding that has no end.
            times = without(times, ~is_real(times))
            self._clock = clock_of(table.name, times, earlier=self._clock)
            ids = ids.with_columns(time=times)
            lacking |= {} if rounded is None else {"spreadsheet": rounded}
            lacking["time"] = times.is_null()
        for problem, rows in lacking.items():
            if rows.any():
                ids = ids.with_columns(
                    value=without(ids["value"], rows),
                    problem=pl.coalesce("problem", pl.when(rows).then(pl.lit(problem, PROBLEM))),
                )
        return ids

    def _columns(self, table: Table, features: Features, label: str | None) -> list[pl.Series]:
        def read(name: str) -> tuple[pl.Series | InputError, str | None]:
            is_new = name not in self._rules and not self._model.rules(name)
            is_checked = is_new and name in features.unlisted
            rule, earlier = None, self._spellings.get(name)
            try:
                rules = self._rules.get(name) or self._first_rules(name, name == label)
                values, self._rules[name] = read_by(table, name, rules, earlier)
                rule = self._rules[name][0]
                if is_new:
                    require_harmless_inputs(table, name, rule, features)
            except InputError as error:
                # Phone numbers are part digits and part text; their real fault is what they are.
                return error, suspicion(table, name, None) if is_checked and not rule else None
            if rule.kind in ("category", "class"):
                known = [] if earlier is None else [earlier]
                self._spellings[name] = pl.concat([*known, values.unique()]).unique()
            return values, suspicion(table, name, rule) if is_checked else None

        names = [*features.listed, *features.unlisted, *([label] if label else [])]
        results = dict(zip(names, on_all_cores(read, names), strict=True))
        if suspects := {name: what for name, (_, what) in results.items() if what}:
            self._problems.append(str(suspects_error(table, suspects)))
        outcomes = [outcome for outcome, what in results.values() if not what]
        self._problems += [str(each) for each in outcomes if isinstance(each, InputError)]
        return [each for each in outcomes if isinstance(each, pl.Series)]

    def _first_rules(self, name: str, is_label: bool) -> list[ColumnRule]:
        if is_label:
            return [
                rule.but(kind=None, is_label=True) for rule in self._model.rules(name) or [OPEN]
            ]
        # A model that was stored without a reading knows only the aggregated names.
        kept = {"mode", "first", "last", "min", "max"}.intersection(self._dataset.functions(name))
        names = (name, *(f"{name}_{function}" for function in sorted(kept)))
        return next(filter(None, map(self._model.rules, names)), [OPEN])

    def _reading(self, table: Table) -> Reading:
        marks = marks_of(table) if self._rules and table.is_text else set()
        mark = marks.pop() if len(marks) == 1 else None
        order = sorted(self._rules, key=fold)
        return Reading(columns={n: [r.as_record(mark) for r in self._rules[n]] for n in order})


def _unusable(
    table: Table, ids: pl.DataFrame, column: IdColumn
) -> tuple[dict[str, int], list[str]]:
    counts = dict(ids["problem"].drop_nulls().value_counts().sort("problem").iter_rows())
    return counts, [
        f"{count:,} of {table.height:,} rows cannot be used ({problem}), first at "
        f"{table.where(first(ids['problem'] == problem))}: {explain(column.type, problem)}"
        for problem, count in counts.items()
    ]
