"""The sections of each flow's report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from flows.reports import charts
from flows.reports.page import Picture, Section, figure
from vfl.alignment import causes
from vfl.training.retention import report_name

if TYPE_CHECKING:
    import polars as pl

    from fl_metrics.model.card import Baselines, Metrics, ModelCard, Vertical
    from fl_metrics.model.scores import PredictionSummary
    from fl_metrics.mtlf.entries import Entry, Experiment
    from vfl.alignment.steps import AlignmentSummary

_FIGURES: dict[str, tuple[str, charts.Format]] = {
    "rows": ("Rows", "{:,}".format),
    "accuracy": ("Accuracy", "{:.2%}".format),
    "auc": ("AUC", "{:.3f}".format),
    "f1": ("F1", "{:.3f}".format),
    "precision": ("Precision", "{:.3f}".format),
    "recall": ("Recall", "{:.3f}".format),
    "r2": ("R²", "{:.3f}".format),
    "mae": ("MAE", figure),
    "rmse": ("RMSE", figure),
    "loss": ("Loss", figure),
}
_OF_A_CLASS = ("f1", "precision", "recall")
_STEPS_SHOWN = 6
_COLUMNS_SHOWN = 20
_RECORDS_SHOWN = 40


def alignment(summary: AlignmentSummary) -> Section:
    rows = [
        [
            name,
            f"{c.rows:,}",
            f"{c.usable:,}",
            f"{c.subscribers:,}",
            f"{c.subscribers - summary.intersection:,}",
            "blind" if c.blind else "direct",
        ]
        for name, c in summary.parties.items()
    ]
    return Section(
        "Alignment",
        f"{summary.intersection:,} subscribers are common to the {len(rows)} participants, by "
        f"private set intersection with the {summary.engine} engine. The usable rows of one "
        "subscriber are merged into one.",
        [["Participant", "Rows", "Usable", "Subscribers", "Not common", "Mapping"], *rows],
        items=[line for name, c in summary.parties.items() for line in causes.losses(name, c)],
    )


def model(entry: Entry | Experiment) -> list[Section]:
    card = entry.card
    text = (
        f"{entry.name.capitalize()} ({card.model}) for {card.analytics_id}, "
        f"trained by {', '.join(card.participants)} to predict {card.label or 'the label'}. "
        "Each figure covers all their rows together."
    )
    if card.holdout is None:
        text += " No rows were held out, so all figures are from training and flatter the model."
    if card.tolerance is not None:
        text += f" A prediction within {figure(card.tolerance)} of the truth counts as correct."
    if card.vertical:
        text += (
            " Each is blurred by about what three rows could change, so that no label shows in it; "
            f"{card.vertical.label_holder} keeps the exact ones."
        )
    if card.epsilon is not None:
        text += (
            f" The model and its figures are differentially private with epsilon "
            f"{card.epsilon:.3g} and delta {card.delta:.3g}, so the figures are approximate."
        )
    if card.kept_step == 0:
        text += " No round improved on the model that it started from."
    elif card.kept_step is not None and card.kept_step != card.history[-1].number:
        text += f" It is the model after round {card.kept_step}, which had the lowest loss."
    figures = _compared(card, {"Training": card.training, "Held out": card.holdout})
    found = [Section("Model", text, figures), _learning(card)]
    found += [_forecast(card, card.forecast)] if card.forecast else []
    found += [_importance(card.importance)] if card.importance else []
    return found + ([_partners(card, card.vertical)] if card.vertical else [])


def prediction(entry: Entry, summary: PredictionSummary) -> Section:
    holder = summary.label_holder
    rest = "; the file marks the rest as not scored" if summary.unscored else ""
    return Section(
        "Prediction",
        f"Model {entry.model_id}, version {entry.version} scored {summary.scored:,} of "
        f"{summary.rows:,} rows of {holder}.{summary.dataset}{rest}. The scores are at {holder} "
        f"alone, until {summary.kept_until:%Y-%m-%d}, in "
        f".nwfed/participant-{holder}/{summary.file}",
    )


def audit_records(records: pl.DataFrame) -> Section:
    shown = records.select("seq", "caller", "action", "identifiers", "outcome")
    text = f'This run left {records.height:,} records, which "nwfed audit list" shows in full.'
    return Section("Mapping log", text, frame_table(shown.head(_RECORDS_SHOWN)))


def frame_table(frame: pl.DataFrame) -> list[list[str]]:
    rows = [["" if cell is None else str(cell) for cell in row] for row in frame.iter_rows()]
    return [[name.replace("_", " ").capitalize() for name in frame.columns], *rows]


def _compared(card: ModelCard, columns: dict[str, Metrics | None]) -> list[list[str]]:
    present = {title: metrics for title, metrics in columns.items() if metrics}
    rows = [["", *present]]
    for field, (title, show) in _FIGURES.items():
        if field in _OF_A_CLASS and card.classes:
            title += f" of {card.classes[1]}" if len(card.classes) == 2 else ", mean of classes"
        values = [getattr(metrics, field) for metrics in present.values()]
        if any(value is not None for value in values):
            rows.append([title, *("" if v is None else show(v) for v in values)])
    return rows


def _learning(card: ModelCard) -> Section:
    unit, steps = "tree" if card.vertical else "round", card.history
    spread = {round(i * (len(steps) - 1) / (_STEPS_SHOWN - 1)) for i in range(_STEPS_SHOWN)}
    rows = [
        [
            f"{s.number} (kept)" if s.number == card.kept_step else str(s.number),
            f"{s.training.accuracy:.2%}",
            f"{s.holdout.accuracy:.2%}" if s.holdout else "",
        ]
        for index, s in enumerate(steps)
        if index in spread or s.number == card.kept_step
    ]
    table = [[unit.capitalize(), "Training", "Held out"], *rows] if rows else []
    title = f"Accuracy by {unit}" if steps else "Accuracy"
    return Section(title, table=table, pictures=_pictures(card, unit))


def _pictures(card: ModelCard, unit: str) -> Sequence[Picture]:
    pictures = []
    for field, show in (("accuracy", "{:.1%}".format), ("loss", figure)):
        series: dict[str, list[tuple[int, float]]] = {}
        for step in card.history:
            for name, metrics in (("training", step.training), ("held out", step.holdout)):
                if (value := getattr(metrics, field, None)) is not None:
                    series.setdefault(name, []).append((step.number, value))
        if series:
            pictures.append(charts.curves(f"{field.capitalize()} by {unit}", unit, series, show))
    if counts := (card.holdout or card.training).confusion:
        title = f"Confusion matrix, {'held-out' if card.holdout else 'training'} rows"
        pictures.append(charts.confusion(title, card.classes, counts))
    return pictures


def _importance(shares: dict[str, float]) -> Section:
    rows = [[name, f"{share:.1%}"] for name, share in shares.items()]
    text = "How much each column moves the model's output. It is worked out from the model alone."
    return Section("What the model relies on", text, [["Column", "Share"], *rows[:_COLUMNS_SHOWN]])


def _forecast(card: ModelCard, baselines: Baselines) -> Section:
    columns: dict[str, Metrics | None] = {
        "This model": card.holdout or card.training,
        "Repeating the last value": baselines.last_value,
        "Repeating the last day": baselines.last_day,
    }
    series = {
        "truth": [(mean.hour, mean.truth) for mean in baselines.by_hour],
        "forecast": [(mean.hour, mean.forecast) for mean in baselines.by_hour],
    }
    title = f"Mean {card.label} by hour of day, over all series"
    hours = f"hour, {baselines.time_zone}"
    return Section(
        f"Forecast {baselines.horizon} ahead",
        table=_compared(card, columns),
        pictures=[charts.curves(title, hours, series, figure)] if baselines.by_hour else [],
    )


def _partners(card: ModelCard, vertical: Vertical) -> Section:
    shares = ", ".join(f"{name} {share:.0%}" for name, share in vertical.gain_shares.items())
    rows = "held out" if card.holdout else "in training"
    together, alone = f"Together, {rows}", f"{vertical.label_holder} alone, {rows}"
    return Section(
        "Were the partners worth it?",
        f"Share of the gain: {shares}. Each party has the importance of its own features in "
        f"{report_name(card.study, vertical.vfl_corr_id)}, in its state folder. "
        f"Training used {vertical.encryption}.",
        _compared(card, {together: card.holdout or card.training, alone: vertical.alone}),
    )
