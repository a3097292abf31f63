"""How a model's training data was read, so that all later data is read in the same way.

A Reading travels with the model. It holds kinds, settings, units and expressions, and no cell.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from infra.config.table import fold
from infra.data.derived import can_read, read_or_derive
from infra.data.parsing import units
from infra.data.parsing.categories import canonical
from infra.data.parsing.cells import MISSING, on_all_cores
from infra.data.parsing.rule import OPEN, WORDS, ColumnRule, Kind
from infra.data.parsing.values import as_feature
from infra.data.table import Table
from infra.errors import InputError

Names = Iterable[str] | None


class Reading(BaseModel):
    """A column has several rules where the participants of a study read it differently."""

    model_config = ConfigDict(frozen=True)

    columns: dict[str, list[ColumnRule]] = Field(default_factory=dict)

    def rules(self, name: str) -> list[ColumnRule]:
        return next((each for key, each in self.columns.items() if fold(key) == fold(name)), [])

    def kind(self, name: str) -> Kind | None:
        return next((rule.kind for rule in self.rules(name)), None)

    def is_time(self, name: str) -> bool:
        return self.kind(self._source_of(name)) == "time"

    def time_zone(self, name: str) -> str:
        """Of several that participants name, the first in the alphabet."""
        zones = (rule.time_zone for rule in self.rules(self._source_of(name)))
        return min(filter(None, zones), default="UTC")

    def _source_of(self, name: str) -> str:
        """What `aggregate` makes of a time is a time too, unless it counts, adds or spreads."""
        merged = "_(?:min|max|mean|median|mode|first|last)$"
        return name if self.kind(name) else re.sub(merged, "", name)

    def read(self, table: Table, names: Names = None) -> pl.DataFrame:
        """Those columns, typed as in training. What cannot be read is an InputError."""

        def column(name: str) -> pl.Series:
            rules = self.rules(name) or [OPEN]
            # Later labels may say yes where the first said 1.
            return read_by(table, name, [r.but(kind=None) if r.is_label else r for r in rules])[0]

        return pl.DataFrame(on_all_cores(column, [*(self.columns if names is None else names)]))

    def inputs(self, names: Names = None) -> list[str]:
        """Those columns, and the ones from which they may be derived."""
        names = [*(self.columns if names is None else names)]
        below = (each for name in names for rule in self.rules(name) for each in rule.all_inputs())
        return list(dict.fromkeys([*names, *below]))

    def can_read(self, table: Table, name: str) -> bool:
        return any(can_read(table, name, rule) for rule in self.rules(name) or [OPEN])

    def narrowed(
        self, numbers: Iterable[str] = (), categories: Iterable[str] = (), label: str | None = None
    ) -> Self:
        """For a model with these columns. A category stays one though its values be numbers.

        If the model was stored without a Reading, give `categories` with each column's levels.
        """
        columns = {name: self.rules(name) or [OPEN] for name in numbers}
        for name in categories:
            levels = categories[name] if isinstance(categories, Mapping) else ()
            rules = self.rules(name) or [_keeping(levels)]
            is_boolean = all(rule.kind == "boolean" for rule in rules)  # It has no third level.
            columns[name] = rules if is_boolean else _distinct(map(_as_category, rules))
        if label is not None:
            columns[label] = self.rules(label) or [OPEN.but(is_label=True)]
        return type(self)(columns=columns)

    @classmethod
    def union(cls, readings: Iterable["Reading"]) -> Self:
        """The same in any order, so it does not show whose rule is whose."""
        every = [item for reading in readings for item in reading.columns.items()]
        columns: dict[str, tuple[str, list[ColumnRule]]] = {}
        for name, rules in sorted(every, key=lambda item: item[0]):
            columns.setdefault(fold(name), (name, []))[1].extend(rules)
        return cls(columns={name: _reconciled(name, rules) for name, rules in columns.values()})

    def rescale(self, frame: pl.DataFrame, agreed: "Reading") -> pl.DataFrame:
        """A frame that was read by this Reading, in the units of `agreed`."""
        for name in frame.columns:
            # Aggregated columns scale too, unless they count.
            source = name if self.rules(name) else name.rpartition("_")[0]
            own, wanted = ([rule.unit for rule in each.rules(source)] for each in (self, agreed))
            counts = source != name and name.endswith("_count")
            if own and own[0] and wanted and wanted[0] and own[0] != wanted[0] and not counts:
                frame = frame.with_columns(frame[name] * units.factor(own[0], wanted[0]))
        return frame

    def items(self) -> list[bytes]:
        """One for each rule, for `of_items`."""
        parts = ({name: [rule]} for name, rules in self.columns.items() for rule in rules)
        return [Reading(columns=p).model_dump_json(exclude_defaults=True).encode() for p in parts]

    @classmethod
    def of_items(cls, items: Iterable[bytes]) -> Self:
        return cls.union(map(cls.model_validate_json, items))


def read_by(
    table: Table, name: str, rules: Sequence[ColumnRule], spellings: pl.Series | None = None
) -> tuple[pl.Series, list[ColumnRule]]:
    """A feature by the rules that can read it, which must agree, and what they have settled."""
    results, errors = [], []
    for rule in rules:
        try:
            results.append(read_or_derive(table, name, rule))
        except InputError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    values, *others = (as_feature(each, rule, spellings) for each, rule in results)
    for other in others:
        if pl.String in (values.dtype, other.dtype):
            values, other = values.cast(pl.String), other.cast(pl.String)
            differ = canonical(values) != canonical(other)
        else:
            values, other = values.cast(pl.Float64), other.cast(pl.Float64)
            differ = ~values.is_close(other, rel_tol=1e-14)
        unclear = (
            "a value that the participants of the study would read differently; write a number "
            "with its unit and no grouping, and a time as in 2026-03-01T08:00:00+01:00"
        )
        table.refuse(name, differ, unclear)
        values = values.fill_null(other)
    return values, [rule for _, rule in results]


def _keeping(levels: Collection[str]) -> ColumnRule:
    """A model's levels may include "none", or both 007 and 7, which a category would merge."""
    if not levels:
        return OPEN.but(kind="category")
    return OPEN.but(kind="text", missing=tuple(sorted(MISSING - {*map(str.lower, levels)})))


def _as_category(rule: ColumnRule) -> ColumnRule:
    if rule.kind in WORDS or rule.is_label or rule.derive or rule.unit:
        return rule
    return rule.but(kind="category", decimal=None)


def _reconciled(name: str, rules: list[ColumnRule]) -> list[ColumnRule]:
    """With one list of missing values and one unit. An empty column has no say."""
    missing = tuple(sorted({word for rule in rules for word in rule.missing}))
    rules = [rule.but(missing=missing) for rule in [r for r in rules if r.kind] or rules]
    if written := {unit for rule in rules for unit in (rule.unit, rule.bare_unit) if unit}:
        unit, has_bare = units.smallest(written), any(rule.unit is None for rule in rules)
        if unit is None or (has_bare and len({units.UNITS[each] for each in written}) > 1):
            raise InputError(
                f"the participants give the column {name!r} in {' and '.join(sorted(written))}"
                f"{', and without a unit' * has_bare}; agree on one unit"
            )
        rules = [
            rule.but(unit=unit, bare_unit=rule.bare_unit if rule.unit else unit) for rule in rules
        ]
    return _distinct(rules)


def _distinct(rules: Iterable[ColumnRule]) -> list[ColumnRule]:
    return [rule for _, rule in sorted({rule.model_dump_json(): rule for rule in rules}.items())]
