"""The coordinator's part in agreeing the columns, by secure sums.

It learns the columns, the pooled count, mean and variance of each number, the classes, and the
categories that are common at some participant. It does not learn who has which.
"""

import math
import secrets
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import polars as pl

from fl_metrics.horizontal.client.statistics import MAX_CODES, Content
from fl_metrics.horizontal.privacy import Accountant
from fl_metrics.horizontal.queries import (
    BUCKETS,
    HistogramQuery,
    OverlapQuery,
    ReadingQuery,
    SchemaQuery,
    SecureSum,
    StatisticsQuery,
)
from fl_metrics.metrics import default_tolerance
from fl_metrics.model.calendar import TimePart
from fl_metrics.model.columns import positive_last
from fl_metrics.model.schema import Scaling, Schema
from fl_metrics.mtlf.ranking import require_suited
from fl_metrics.secure_sum.groups import MIN_ROWS, outside_any_organisation
from fl_metrics.secure_sum.union import rejoined, union
from infra.config.horizontal import HorizontalStudy
from infra.config.table import fold
from infra.data.parsing.categories import canonical, one_spelling_each
from infra.data.parsing.labels import MAX_CLASSES
from infra.data.reading import Reading
from infra.errors import InputError

_PARTS: dict[TimePart, Content] = {"hour": Content.TIMES_OF_DAY, "weekday": Content.DATES}
# These do not say whether a column holds numbers or text.
_BLANK = {Content.NOTHING, Content.LABEL, Content.VARIETY, *_PARTS.values()}
_NOISE_FLOOR = 5  # Standard deviations. An empty level of a histogram seldom rises above it.
_LEAST_VARIANCE = Fraction(1, 2**140)  # Below this is the rounding of the sum.


def agree_schema(
    total: SecureSum, settings: HorizontalStudy, note: Callable[[str], None]
) -> Schema:
    label, columns = _schema(total)
    if identifying := _identifying_columns(total, label, columns):
        note(f"left out, as their sums would single out a participant: {', '.join(identifying)}")
    calendar = {
        name: [part for part, needed in _PARTS.items() if needed in content]
        for name, content in columns.items()
        if Content.DATES in content
    }
    columns = {
        name: content - _BLANK for name, content in columns.items() if name not in identifying
    }
    rules = ReadingQuery(salt=secrets.token_bytes(16))
    reading = Reading.of_items(rejoined(union(total(rules).values.integers, rules.salt)))
    query = _plan(label, columns, reading, settings)
    sums = total(query).values
    rows, *moments = (Fraction(value) for value in sums.wide)
    texts: dict[str, list[str]] = {name: [] for name in query.texts}
    for item in union(sums.integers, query.salt):
        texts[query.texts[int.from_bytes(item[:2])]].append(item[2:].decode())
    classes = _classes(label, texts.pop(label, None), label in query.numbers)
    classes = positive_last(classes, settings.positive)
    require_suited(settings.metric, "classification" if classes else "regression")
    # 0 and 1 beside No and Yes are two classes. Whether 1 and 2 beside them are more is unknown.
    if columns[label] == {Content.CODES, Content.TEXT} and not (
        settings.task or _is_answer(classes)
    ):
        raise InputError(
            f"the label {label!r} holds numbers at one participant and text at another; write it "
            'the same way at all or, if these are different classes, set task = "classification"'
        )
    if settings.privacy:
        numeric = [name for name in query.numbers if name != label or not classes]
        numbers = _private_scalings(total, Accountant(settings), int(rows), numeric, reading)
    else:
        scalings = (_scaling(*moments[i : i + 3]) for i in range(0, len(moments), 3))
        numbers = {
            name: found for name, found in zip(query.numbers, scalings, strict=True) if found
        }
    target = numbers.pop(label, None)
    advice = "; with privacy, bring more rows or raise epsilon" if settings.privacy else ""
    if not classes and target is None:
        raise InputError(f"the label {label!r} does not vary enough to learn from{advice}")
    target = target if target and not classes else Scaling()
    calendar = {name: parts for name, parts in calendar.items() if name in numbers}
    if settings.forecast:  # Every time to forecast lies beyond those that were trained on.
        numbers = {name: scaling for name, scaling in numbers.items() if name not in calendar}
    texts = {
        name: one_spelling_each(found, zeros_count=reading.kind(name) == "text")
        for name, found in texts.items()
        if found
    }
    if unused := sorted(columns.keys() - {label, *numbers, *texts, *calendar}):
        note(f"left out as empty, constant or too rare: {', '.join(unused)}")
    if not (numbers or texts or calendar):
        raise InputError(f"no feature is left: all are empty, constant or too rare{advice}")
    return Schema(
        label=label,
        classes=classes,
        target=target,
        tolerance=None if classes else settings.tolerance or default_tolerance(target.scale),
        numbers=numbers,
        texts=texts,
        calendar=calendar,
        reading=reading,
    )


def _schema(total: SecureSum) -> tuple[str, dict[str, set[Content]]]:
    query = SchemaQuery(salt=secrets.token_bytes(16))
    columns, spellings = defaultdict(set), dict[str, str]()
    for item in union(total(query).values.integers, query.salt):
        name = item[1:].decode()
        columns[spellings.setdefault(fold(name), name)].add(Content(item[:1].decode()))
    labels = sorted(name for name, content in columns.items() if Content.LABEL in content)
    if len(labels) != 1:
        raise InputError(f"the participants must name the same label, not {' and '.join(labels)}")
    if not columns[labels[0]] - _BLANK:
        raise InputError(f"no participant has {MIN_ROWS} rows with the label {labels[0]!r}")
    return labels[0], dict(sorted(columns.items()))


def _identifying_columns(
    total: SecureSum, label: str, columns: dict[str, set[Content]]
) -> list[str]:
    """Columns whose sums would be one participant's own: it alone fills them, or they name it."""
    filled = [name for name, content in columns.items() if content - _BLANK and name != label]
    constant = [name for name in filled if Content.VARIETY not in columns[name]]
    patchy = [name for name in filled if Content.NOTHING in columns[name] and name not in constant]
    query = OverlapQuery(salt=secrets.token_bytes(16), constant=constant, patchy=patchy)
    if not query.columns:
        return []
    holders = total(query).values.integers.reshape(-1, 2 * BUCKETS)
    return [name for name, found in zip(query.columns, holders, strict=True) if 1 in found]


def _plan(
    label: str, columns: dict[str, set[Content]], reading: Reading, settings: HorizontalStudy
) -> StatisticsQuery:
    numbers, texts = [], []
    for name, content in columns.items():
        regression = name == label and settings.task == "regression"
        if name == label and settings.task == "classification":
            texts.append(name)
        elif Content.TEXT in content:
            if Content.NUMBERS in content or regression:  # Few whole numbers beside text are names.
                raise InputError(
                    f"the column {name!r} holds text at a participant, where numbers are expected; "
                    "write it the same way at all, list the text under missing = [...], or list "
                    "the column under categories = [...] at each"
                )
            texts.append(name)
        elif content:
            numbers.append(name)
            if name == label and content == {Content.CODES} and not regression:
                texts.append(name)  # Whether they are few in all remains to be seen.
    return StatisticsQuery(
        salt=secrets.token_bytes(16), reading=reading, numbers=numbers, texts=texts
    )


def _classes(label: str, found: list[str] | None, numeric: bool) -> list[str]:
    if found is None or (numeric and len(found) > MAX_CODES):
        return []
    found = sorted(one_spelling_each(found), key=str.lower)
    if not 2 <= len(found) <= MAX_CLASSES:
        raise InputError(
            f"the label {label!r} needs 2 to {MAX_CLASSES} classes among all participants, and "
            f"has {len(found)}"
        )
    if _is_answer(found):
        return pl.Series(found).gather(canonical(pl.Series(found)).arg_sort()).to_list()
    whole = all(text.removeprefix("-").isdecimal() for text in found)
    return sorted(found, key=int) if whole else found


def _is_answer(classes: list[str]) -> bool:
    return set(canonical(pl.Series(classes))) == {"0", "1"}


def _private_scalings(
    total: SecureSum, accountant: Accountant, rows: int, numbers: list[str], reading: Reading
) -> dict[str, Scaling]:
    if not numbers:
        return {}
    noise = accountant.scale_noise(len(numbers))
    # Few rows stand out from the noise only if they fall on few levels.
    octaves = 0.25 if rows > 300 * noise else 1 if rows > 60 * noise else 2
    query = HistogramQuery(reading=reading, numbers=numbers, octaves=octaves)
    (values, roster), levels, scalings = total(query), query.levels, {}
    floor = _NOISE_FLOOR * noise * math.sqrt(len(roster) / outside_any_organisation(roster))
    for name, histogram in zip(numbers, values.reals.reshape(-1, len(levels)), strict=True):
        if (clear := np.where(histogram > floor, histogram, 0)).any():
            mean = float(np.average(levels, weights=clear))
            within_level = levels * octaves / 5
            variance = np.average((levels - mean) ** 2 + within_level**2, weights=clear)
            scalings[name] = Scaling(mean=mean, scale=math.sqrt(variance) or 1)
    return scalings


def _scaling(count: Fraction, total: Fraction, squares: Fraction) -> Scaling | None:
    if not count:
        return None
    mean = total / count
    variance = squares / count - mean**2
    if variance <= _LEAST_VARIANCE * (1 + abs(mean)):
        return None
    return Scaling(mean=float(mean), scale=math.sqrt(variance))
