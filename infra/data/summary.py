"""What a dataset holds and what is wrong with it, from one pass over its pieces."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from infra.config.dataset import STABLE_TYPES, Dataset
from infra.data.aggregate import Aggregator, aggregate
from infra.data.dataset import KEY, TIME, load_pieces
from infra.data.identifiers.canonical import canonical
from infra.data.parsing.sentinels import sentinels
from infra.data.reading import Reading
from infra.data.rows import Rows
from infra.errors import InputError
from infra.findings import ColumnSummary, Finding


@dataclass(frozen=True)
class Summary:
    """What the checks of a study need to know of a dataset."""

    features: list[str]
    reading: Reading
    unusable: dict[str, int]
    rows: int
    labels: pl.Series | None = field(repr=False)  # The distinct ones.
    ids: pl.DataFrame | None = field(repr=False)  # What `fingerprint` made of them.


def summarise(
    dataset: Dataset,
    finding: Finding,
    fingerprint: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
    reading: Reading | None = None,
) -> Summary:
    """`fingerprint` is given for a dataset that is to be aligned."""
    column, height, unusable, ids = dataset.id, 0, Counter[str](), []
    # Only the vault can tell whether two rows with one temporary identifier are one person's.
    is_stable = column is not None and column.type in STABLE_TYPES
    merges, tally = is_stable and bool(fingerprint or dataset.merges_rows), _Tally()
    with Aggregator(dataset, KEY, TIME if column and column.time else None, None) as aggregator:
        for rows in load_pieces(dataset, reading=reading):
            height += rows.height
            unusable.update(rows.unusable)
            tally.add(rows)
            ids += [fingerprint(rows.ids)] if fingerprint else []
            if merges:
                aggregator.add(_keyed(rows))
        finding.rows, finding.columns = height, tally.columns(rows)
        usable = f", {height - unusable.total():,} with a usable {column.type}" if column else ""
        finding.lines += [f"{height:,} rows{usable}", *dict.fromkeys(tally.notes)]
        finding.warnings += tally.warnings()
        if not height:
            raise InputError(
                f"{dataset.location} has no rows{' that filter keeps' * bool(dataset.filter)}"
            )
        if rows.label and not tally.present[rows.label]:
            finding.problems.append(f"the label {rows.label!r} is missing in every row")
        frame, labels = rows.values.clear(), tally.labels()
        with finding.recording():
            if merges:
                frame = aggregator.result().drop(KEY)
                finding.lines.append(f"{frame.height:,} distinct identifiers")
                labels = frame[rows.label].unique() if rows.label else None
            elif dataset.merges_rows:  # As if each row were a subscriber's only one.
                frame = aggregate(rows.values.with_row_index(KEY), KEY, dataset).drop(KEY)
    if column and not is_stable and not dataset.merges_rows:
        finding.warnings.append(
            "a subscriber with several rows will stop a run; set aggregate or duplicates"
        )
    features = [name for name in frame.columns if name != rows.label]
    every = pl.concat(ids, how="vertical_relaxed") if ids else None
    return Summary(features, rows.reading, dict(unusable), height, labels, every)


def _keyed(rows: Rows) -> pl.DataFrame:
    values = canonical(rows.ids["value"])
    keys = pl.select(pl.struct(a=values.hash(1), b=values.hash(2)).alias(KEY))
    times = [rows.ids["time"].alias(TIME)] if "time" in rows.ids else []
    return keys.with_columns(*times, *rows.values).filter(values.is_not_null())


class _Tally:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.present, self._height = Counter[str](), 0
        self._kinds: dict[str, pl.DataType] = {}
        self._distinct: dict[str, pl.Series] = {}
        self._label: str | None = None
        self._sentinels = Counter[tuple[str, int]]()

    def add(self, rows: Rows) -> None:
        self.notes += rows.notes
        self._height, self._label = self._height + rows.height, rows.label
        for values in (each for each in rows.values if each.count()):
            name = values.name
            self.present[name] += values.count()
            self._kinds[name] = values.dtype
            if values.dtype == pl.String or name == rows.label:
                parts = (self._distinct.get(name, values.clear()), values.drop_nulls().unique())
                every = pl.concat((part.to_frame() for part in parts), how="vertical_relaxed")
                self._distinct[name] = every.to_series().unique()
            if rows.reading.kind(name) == "number":
                self._sentinels.update({(name, code): n for code, n in sentinels(values).items()})

    def labels(self) -> pl.Series | None:
        return self._distinct.get(self._label or "")

    def columns(self, last: Rows) -> list[ColumnSummary]:
        def summary(name: str) -> ColumnSummary:
            dtype, rules = self._kinds.get(name), last.reading.rules(name)
            kinds: dict[object, str] = {None: "empty", pl.String(): "text", pl.Boolean(): "boolean"}
            kind = last.locations.get(name) or kinds.get(dtype)
            kind = kind or ("date" if last.reading.is_time(name) else "number")
            levels = len(self._distinct[name]) if kind == "text" else None
            unit, missing = rules[0].unit if rules else None, self._height - self.present[name]
            return ColumnSummary(name, kind, missing, levels, unit, name == last.label)

        return [summary(name) for name in last.values.columns]

    def warnings(self) -> list[str]:
        return [
            f"{name} is {code} in {count:,} rows, far from its other values; if that stands for "
            f'no value, set missing = ["{code}"]'
            for (name, code), count in self._sentinels.items()
        ]
