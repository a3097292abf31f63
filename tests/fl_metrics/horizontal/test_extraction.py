"""Each way of getting rows out of the sums works without its protection, and fails with it."""

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from fl_metrics.horizontal.client import descent
from fl_metrics.horizontal.client.model_history import ModelHistory
from fl_metrics.horizontal.queries import Evaluation, OverlapQuery, RoundQuery
from fl_metrics.model.schema import Scaling, Schema
from fl_metrics.scoring import Scorer
from infra.crypto.draws import SecretDraws
from infra.errors import ForbiddenError, InputError
from tests.fl_metrics.horizontal.extraction import (
    View,
    membership,
    recovered,
    recovered_by_difference,
    table,
    unprotected,
)
from tests.fl_metrics.horizontal.in_memory import cut, fit, pooled, settings, simulated, site
from tests.fl_metrics.horizontal.tree_extraction import (
    TreeView,
    narrow_tables,
    recovered_from_trees,
    recovered_in_trainings,
)


def three(rows):
    return [table(rows, seed) for seed in range(3)]


def test_a_round_opens_the_update_and_for_each_set_its_rows_loss_and_correct_rows():
    for keys in ({}, {"strategy": "fedavg", "rounds": 2}):
        fit(three(200), seen=(seen := []), **keys)
        layouts = {answers[0].layout for query, answers in seen if isinstance(query, RoundQuery)}
        assert layouts == {(6, 2 * 9, 3)}


def test_the_final_histograms_are_coarse_and_give_the_auc():
    trained = fit(frames := three(1000), seen=(seen := []))
    evaluations = [query for query, _ in seen if isinstance(query, Evaluation)]
    assert len({query.digest for query in evaluations}) == 1
    assert max(map(len, evaluations[-1].ranges)) < 64
    exact = Scorer(trained.file).measure(pooled(frames)[1])
    assert trained.final.holdout.auc == pytest.approx(exact.auc, abs=0.002)
    assert trained.final.holdout.confusion == exact.confusion


@pytest.mark.slow
def test_a_known_row_is_told_from_a_stranger_under_60_percent_of_the_time():
    frames, others = three(1000), (table(2000, seed=8), table(10_000, seed=9))
    assert membership(View.of(frames), frames, *others) < 0.6
    assert membership(View.of(three(50)), three(50), *others) > 0.65  # The test has power.


@pytest.mark.long
def test_the_noise_keeps_an_mlp_under_60_percent_too():
    frames, others = three(1000), (table(2000, seed=8), table(10_000, seed=9))
    assert membership(View.of(frames, model="mlp"), frames, *others) < 0.6
    with unprotected(floors=False, rare_rows=False):
        assert membership(View.of(frames, model="mlp"), frames, *others) > 0.6


def test_the_noise_does_not_cancel_between_two_trainings(monkeypatch):
    monkeypatch.setattr(descent, "BLUR", 0.5)  # More would part the two trainings' weights sooner.
    assert not recovered_by_difference(three(200))
    monkeypatch.setattr(
        descent, "SecretDraws", lambda secret, asked: SecretDraws(secret, asked.split()[1])
    )
    assert recovered_by_difference(three(200))


def test_only_the_same_query_gets_the_same_noise():
    frames = three(200)
    fit(frames, seen=(seen := []), model="mlp", rounds=5)
    query = next(query for query, _ in seen if isinstance(query, RoundQuery))
    nudged = query.model_copy(update={"weights": query.weights + 1e-9})
    first, again, other = (
        site(frames[0], "y", settings(model="mlp")).answer(each, None).reals
        for each in (query, query, nudged)
    )
    assert (first == again).all()
    assert (first - other).std() > 1


@pytest.mark.parametrize(
    ("rate", "one", "other"),
    [
        (None, {"min_category_rows": 3}, {"min_category_rows": 5}),
        (0.05, {"strategy": "fedavg"}, {"strategy": "fedprox"}),
        (0.05, {"strategy": "fedprox"}, {"strategy": "fedprox", "proximal": 0.2}),
        (0.05, {"strategy": "fedavg"}, {"strategy": "fedavg", "local_steps": 21}),
        (0.05, {"strategy": "fedavg"}, {"strategy": "fedavg", "batch_size": 257}),
    ],
)
def test_other_settings_give_the_same_query_other_noise(rate, one, other):
    frame = pl.DataFrame({"x": np.linspace(-1, 1, 200), "y": ["rare"] * 4 + ["no", "yes"] * 98})
    schema = Schema(label="y", classes=["no", "rare", "yes"], numbers={"x": Scaling()}, texts={})
    # No hidden unit is on, so the first layer's gradient is the bare noise.
    weights = np.r_[np.zeros(32), np.full(32, -1e3), np.zeros(33 * 3)]
    query = RoundQuery(number=0, rate=rate, columns=schema, weights=weights)
    noises = [
        site(frame, "y", settings(model="mlp", holdout=0, rounds=5, **keys)).answer(query, None)
        for keys in (one, other)
    ]
    assert abs(np.corrcoef([each.reals[:64] for each in noises])[0, 1]) < 0.5


def test_a_column_that_is_wrongly_called_constant_does_not_show_its_first_row():
    query = OverlapQuery(salt=b"salt", constant=["x"], patchy=[])
    frames = (pl.DataFrame({"x": [x, *range(99)], "y": ["no", "yes"] * 50}) for x in (1, 2))
    one, other = (site(each, "y", settings(holdout=0)).answer(query, None) for each in frames)
    assert (one.integers == other.integers).all()


@pytest.mark.slow
def test_trees_that_nothing_stops_give_rows_away_and_are_refused():
    frames, strangers = narrow_tables(50)
    found, by_chance = recovered_from_trees(TreeView.unprotected(frames), frames, strangers)
    assert found >= 15 > 3 >= by_chance
    with pytest.raises(InputError, match="would memorise"):
        TreeView.of(frames, holdout=0, patience=0)


@pytest.mark.long
@pytest.mark.parametrize(("rows", "trainings"), [(60, 8), (100, 8), (200, 4), (1000, 2)])
def test_the_default_trees_give_away_no_more_than_chance(rows, trainings):
    found, by_chance = recovered_in_trainings(rows, trainings)
    assert found < by_chance + 2 * (2 * max(by_chance, 2)) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("model", "rows", "holdout"), [("linear", 4, 0), ("mlp", 20, 0)])
def test_a_handful_of_rows_could_be_rebuilt_and_so_counts_as_none(model, rows, holdout):
    with unprotected():
        assert recovered(View.of(three(rows), model=model, holdout=holdout), three(rows)) >= rows
    with pytest.raises(InputError, match="no participant has 50 rows"):
        fit(three(rows), model=model, holdout=holdout)


@pytest.mark.slow
def test_an_mlp_on_few_rows_is_blurred_and_refused():
    frames = three(50)
    with unprotected():
        assert recovered(View.of(frames, model="mlp"), frames)
    with unprotected(blur=False):
        assert not recovered(View.of(frames, model="mlp"), frames)
    with pytest.raises(InputError, match=r"under 118 rows to fit.* lower `rounds` or `hidden`"):
        fit(frames, model="mlp")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_no_row_is_recovered_at_default_settings(model):
    assert not recovered(View.of(three(200), model=model), three(200))


def flagged(frame, rows):
    return frame.with_columns(flag=pl.int_range(frame.height).is_in(rows))


@pytest.mark.parametrize("kind", [pl.Float64, pl.String], ids=["number", "category"])
def test_a_value_that_one_partners_row_alone_has_does_not_trace_that_row(kind):
    """The gradient of that feature is the row's error, which is an equation in its values."""
    own, partner, other = three(200)
    frames = [flagged(own, range(50)), flagged(partner, [0]), flagged(other, [])]
    frames = [frame.with_columns(pl.col("flag").cast(kind)) for frame in frames]

    def follows_the_row():
        view = View.of(frames)
        (row, usual), (label, _) = view.features(frames[1][:2])
        place = np.flatnonzero(row[8:] > usual[8:])[0] + 8
        gradients = view.layers(view.gradients)[1] / 2
        own_errors = gradients[:, place] - usual[place] * gradients[:, -1]
        logits = view.layers(view.weights)[1] @ np.r_[row, 1]
        errors = (1 / (1 + np.exp(-logits)) - label) * (row - usual)[place]
        return np.allclose(own_errors, errors, atol=1e-4)

    with unprotected():
        assert follows_the_row()
    assert not follows_the_row()


def test_the_one_row_in_which_two_columns_disagree_is_not_traced():
    frames = [frame.with_columns(copy="c0") for frame in three(200)]
    frames[1] = frames[1].with_columns(frames[1]["copy"].scatter(0, 1.0))

    def difference():
        view = View.of(frames)
        gradients, (one, other) = (
            view.layers(view.gradients)[1],
            map(view.schema.numbers.get, ("c0", "copy")),
        )
        raw = gradients[:, 0] * one.scale - gradients[:, 8] * other.scale
        return np.abs(raw + (one.mean - other.mean) * gradients[:, -1]).max()

    with unprotected():
        assert difference() > 0.1
    assert difference() < 1e-5


def test_a_class_that_a_participant_has_once_adds_nothing_to_the_gradient():
    frames = cut(simulated(600))
    frames[0] = frames[0].with_columns(frames[0]["y"].scatter(range(40), "maybe"))
    frames[1] = frames[1].with_columns(frames[1]["y"].scatter(0, "maybe"))
    fit(frames, seen=(seen := []), rounds=1)
    [first, _] = [answers[1] for query, answers in seen if isinstance(query, RoundQuery)]
    training, _, fitted = first.integers[:3]
    assert fitted == training - 1
    assert first.reals.reshape(-1, 3)[-1, 0] == pytest.approx(fitted / 3)  # The bias of "maybe".


def test_accuracy_by_round_is_that_of_the_rows_as_they_are():
    frames = cut(simulated(900))
    frames[1] = frames[1].with_columns(
        frames[1]["plan"].replace("max", "plus").scatter([0, 2, 3], "max"),
        frames[1]["x"].scatter(5, 500),
    )
    trained = fit(frames)
    kept = trained.final.history[trained.final.kept_step - 1]
    for found, rows in zip((kept.training, kept.holdout), pooled(frames), strict=True):
        assert found.accuracy == Scorer(trained.file).measure(rows).accuracy


@pytest.mark.parametrize(
    "keys",
    [
        {"strategy": "fedavg", "batch_size": 1},
        {"strategy": "fedavg", "batch_size": 32, "local_steps": 1},
        {"min_category_rows": 1},
    ],
)
def test_settings_that_single_out_rows_are_refused_even_if_all_agree(keys):
    with pytest.raises(ValidationError, match=[*keys][-1]):
        settings(**keys)


def test_a_holdout_of_a_few_rows_is_refused():
    with pytest.raises(InputError, match="hold out under 5 rows"):
        fit(three(200), holdout=0.01)


def test_a_participant_measures_one_model_of_its_rounds_even_after_a_restart(tmp_path):
    schema = fit(three(100), rounds=1).state.columns
    models = [{"columns": schema, "weights": np.full(18, n, float)} for n in range(3)]

    def admit(query):
        ModelHistory(tmp_path / "s", "training", "rows").admit(query)

    for model in models[:2]:
        ModelHistory(tmp_path / "s", "training", "rows").record(
            [RoundQuery(number=0, **model).digest]
        )
    with pytest.raises(ForbiddenError, match="only the model that the rounds produced"):
        admit(Evaluation(ranges=[[0]] * 2, **models[2]))
    admit(Evaluation(ranges=[[0]] * 2, **models[1]))
    with pytest.raises(ForbiddenError):
        admit(Evaluation(ranges=[[0]] * 2, **models[0]))
