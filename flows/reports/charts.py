"""The pictures of a report, as SVG."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

from flows.reports.page import Picture, templates

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 460, 50, 260
_LETTER = 8  # Pixels that a character of the picture's font needs, on the wide side.
_LONGEST_NAME = 32

Points = Sequence[tuple[int, float]]
Format = Callable[[float], str]


def curves(title: str, step: str, series: Mapping[str, Points], show: Format) -> Picture:
    """`show` writes the values on the vertical axis."""
    points = [point for line in series.values() for point in line]
    steps = _ticks([x for x, _ in points], finest=1)
    values = _ticks([y for _, y in points], finest=0.001)

    def across(x: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (x - steps[0]) / (steps[-1] - steps[0]), 1)

    def down(y: float) -> float:
        return round(_BOTTOM + (_TOP - _BOTTOM) * (y - values[0]) / (values[-1] - values[0]), 1)

    svg = templates.get_template("curves.svg").render(
        title=title,
        step=step,
        x_ticks=[(across(x), f"{x:g}") for x in steps],
        y_ticks=[(down(y), show(y)) for y in values],
        lines={name: [(across(x), down(y)) for x, y in line] for name, line in series.items()},
    )
    return Picture(title, svg)


def confusion(title: str, classes: Sequence[str], counts: Sequence[Sequence[int]]) -> Picture:
    """Each cell is shaded by its share of the true class. The picture grows to fit its text."""
    # XML has no escape for a control character, and one would spoil the whole picture.
    names = [_shortened(re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", name)) for name in classes]
    rows = [[(f"{count:,}", count / max(sum(row), 1)) for count in row] for row in counts]
    widest = max(len(text) for row in rows for text, _ in row)
    svg = templates.get_template("confusion.svg").render(
        title=title,
        classes=names,
        rows=rows,
        cell=max(200 // len(names), 24, _LETTER * (widest + 1)),
        margin=40 + _LETTER * max(map(len, names)),
    )
    return Picture(title, svg)


def _shortened(name: str) -> str:
    """In the middle, since names that are this long often differ only at one end."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _ticks(values: Sequence[float], finest: float) -> list[float]:
    """Two to seven round numbers that span the values."""
    rough = max((max(values) - min(values)) / 5, finest)
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(min(values) / gap)
    return [gap * index for index in range(first, max(math.ceil(max(values) / gap), first + 1) + 1)]
