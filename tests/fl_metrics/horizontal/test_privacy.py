import math

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scipy.stats import norm

from fl_metrics.horizontal.privacy import Accountant
from fl_metrics.horizontal.queries import Evaluation, HistogramQuery, PrivateRound, RoundQuery
from fl_metrics.horizontal.server.federation import Federation
from fl_metrics.horizontal.server.learner import Learner
from fl_metrics.horizontal.server.member import Member
from fl_metrics.model.schema import Scaling, Schema
from fl_metrics.scoring import Scorer
from fl_metrics.secure_sum.shared import Peers
from infra.data.reading import Reading
from infra.errors import ForbiddenError, UnreachableError
from tests.fl_metrics.horizontal.in_memory import (
    cut,
    fit,
    pooled,
    settings,
    simulated,
    site,
    summing,
)
from tests.fl_metrics.horizontal.network import network, run
from tests.fl_metrics.horizontal.parties import participants

pytest.importorskip("opendp")
pytestmark = pytest.mark.slow

SCHEMA = Schema(label="y", classes=["no", "yes"], numbers={"x": Scaling()}, texts={"plan": ["max"]})
LINE = SCHEMA.model_copy(update={"label": "bytes", "classes": [], "target": Scaling(scale=2)})
STUDY = settings(privacy={"epsilon": 1}, rounds=30, holdout=0)
QUERIES = [
    HistogramQuery(reading=Reading(), numbers=["x"], octaves=1),
    PrivateRound(number=0, columns=SCHEMA, weights=np.arange(6.0)),
    Evaluation(columns=SCHEMA, weights=np.arange(6.0), ranges=[[0, 2048]] * 2, noisy=True),
    Evaluation(columns=LINE, weights=np.zeros(3), ranges=[], noisy=True),
]


def among(organisations):
    roster = participants(organisations)
    return Peers(roster[0], roster, None, None)


def test_a_private_model_and_its_figures_are_useful_and_carry_their_epsilon():
    rows = simulated(30_000)
    rows = rows.with_columns(rows["plan"].scatter(range(24), "a few subscribers"))
    trained = fit(cut(rows), privacy={"epsilon": 2}, rounds=20)
    metadata, exact = (
        Scorer(trained.file).metadata,
        Scorer(trained.file).measure(pooled(cut(rows))[1]),
    )
    assert 1.99 < metadata.epsilon <= 2
    assert metadata.delta == 1e-6
    assert exact.auc > 0.87
    assert trained.final.holdout.auc == pytest.approx(exact.auc, abs=0.08)
    assert trained.final.holdout.accuracy == pytest.approx(exact.accuracy, abs=0.03)
    assert trained.final.holdout.confusion != exact.confusion
    assert not trained.final.history
    assert metadata.columns.texts == {"plan": ["basic", "max", "plus"]}
    assert metadata.columns.numbers["bytes"].mean == pytest.approx(5e9, rel=0.05)


def test_a_private_regression_reports_about_its_true_error():
    rows = simulated(30_000).select("x", y=pl.col("x") * 3 + pl.col("bytes") / 1e9)
    card = fit(cut(rows), privacy={"epsilon": 8}, rounds=20).final
    assert card.training.rmse == pytest.approx(1, abs=0.15)
    assert card.training.r2 == pytest.approx(0.9, abs=0.05)


def test_beyond_the_columns_kinds_nothing_exact_but_the_number_of_rows_leaves_a_participant():
    fit(cut(simulated(3000)), seen=(seen := []), privacy={"epsilon": 8}, rounds=3)
    steps = [query.step for query, _ in seen]
    assert steps == ["survey", "reading", "describe", "census", *["private round"] * 3, "evaluate"]
    assert {*seen[2][1][0].wide} == {800, 0}
    for _, (answer, *_) in seen[3:]:
        assert {*answer.integers} <= {800}
        assert not answer.wide
        assert (answer.reals % 1).all()


def test_the_noise_pays_for_the_epsilon_by_the_exact_gaussian_bound():
    accountant = Accountant(STUDY)
    squares = [
        2 * 7 / accountant.category_noise(7) ** 2,
        2 * 5 / accountant.scale_noise(5) ** 2,
        30 * (2 / accountant.gradient_noise(1, 100)) ** 2,
        (2 + 2 * 3 + 1) / accountant.figure_noise(3) ** 2,
    ]
    ratio = math.sqrt(sum(squares))
    # Balle and Wang (2018), theorem 8.
    delta = norm.cdf(ratio / 2 - 1 / ratio) - math.e * norm.cdf(-ratio / 2 - 1 / ratio)
    assert 1e-9 < delta < 5e-7


@pytest.mark.parametrize(("organisations", "outside"), [("abc", 2), ("aaabb", 2), ("abcde", 4)])
def test_the_members_outside_any_organisation_add_the_whole_noise(organisations, outside):
    query = HistogramQuery(reading=Reading(), numbers=["x"] * 5, octaves=0.25)
    noise = site(simulated(0), "y", STUDY).answer(query, among(organisations)).reals
    whole = Accountant(STUDY).scale_noise(5)
    assert noise.std() * math.sqrt(outside) == pytest.approx(whole, rel=0.06)


@pytest.mark.parametrize("query", QUERIES)
def test_one_row_moves_a_sum_no_further_than_its_noise_allows_for(monkeypatch, query):
    monkeypatch.setattr(Accountant, "_noise", lambda self, sensitivity, share: sensitivity)
    monkeypatch.setattr(Accountant, "add_noise", lambda self, exact, noise, _: exact / noise)
    rows = simulated(60).with_columns(pl.col("bytes") * 0)
    odd = rows[:1].with_columns(x=-1e15, bytes=1e15, y=pl.lit("yes"), plan=pl.lit("new"))
    one, other = (
        site(frame, "y", STUDY).answer(query, among("abc")).reals
        for frame in (rows, pl.concat([odd, rows[1:]]))
    )
    assert 0 < np.linalg.norm(one - other) <= 1 + 1e-9


@pytest.mark.parametrize(
    "query",
    [
        RoundQuery(number=0, columns=SCHEMA, weights=np.zeros(6)),
        QUERIES[1].model_copy(update={"number": 30}),
        QUERIES[2].model_copy(update={"noisy": False}),
    ],
)
def test_a_participant_gives_nothing_outside_the_budget(query):
    with pytest.raises(ForbiddenError, match="leave no room"):
        site(simulated(60), "y", STUDY).answer(query, among("abc"))


def test_resuming_does_not_ask_again_what_may_have_been_opened():
    study = settings(privacy={"epsilon": 8}, rounds=3)
    learner = Learner(study, summing(cut(simulated(3000)), "y", study, seen=(seen := [])), print)
    learner.advance(learner.resume(learner.advance(learner.begin(None))))
    assert [query.number for query, _ in seen if isinstance(query, PrivateRound)] == [0, 2]


def test_no_private_training_starts_from_an_earlier_model():
    frames = cut(simulated(3000))
    trained = fit(frames, published=fit(frames).file, privacy={"epsilon": 8}, rounds=1)
    assert "epsilon must cover the whole model" in trained.notes[0]


@pytest.mark.parametrize(
    "keys",
    [{"model": "trees"}, {"holdout_by": "cell"}, {"forecast": {"time": "t", "horizon": "1h"}}],
)
def test_what_the_guarantee_does_not_cover_is_refused(keys):
    with pytest.raises(ValidationError, match="privacy does not cover"):
        settings(privacy={"epsilon": 1}, **keys)


def test_over_http_the_figures_are_asked_for_again_only_if_they_were_not_opened(
    tmp_path, monkeypatch
):
    failures, total = [SystemExit(), UnreachableError("away")], Federation.total

    def failing(federation, query, among=()):
        if isinstance(query, Evaluation) and failures:
            raise failures.pop()
        return total(federation, query, among)

    monkeypatch.setattr(Federation, "total", failing)
    keys, notes = "rounds = 2\nprivacy = { epsilon = 8 }", []
    with network(tmp_path, cut(simulated(3000)), keys, "abc") as cluster:
        for ending in (UnreachableError, SystemExit):
            with pytest.raises(ending):
                run(cluster, on_note=notes.append)
        card, _ = run(cluster, on_note=notes.append)
    assert sum("resuming" in note for note in notes) == 1
    assert card.epsilon == pytest.approx(8)


def test_a_sum_is_not_repeated_once_the_coordinators_organisation_could_open_it(
    tmp_path, monkeypatch
):
    part, failures, fetched = Member.part, [UnreachableError("away")], []

    def failing(member):
        fetched.append(name := member._role.name)
        if name == "p0" and failures:
            raise failures.pop()
        return part(member)

    monkeypatch.setattr(Member, "part", failing)
    keys, organisations = "rounds = 1\nprivacy = { epsilon = 8 }", ["operator", "b", "c"]
    with network(tmp_path, cut(simulated(3000)), keys, organisations) as cluster:
        assert cluster.coordinator.role.organisation == "operator"
        run(cluster)
    assert fetched.count("p0") == fetched.count("p1") + 1 == fetched.count("p2") + 1


@pytest.mark.parametrize("firsts", [[0, 4095, 0, 4095], [0, 7, 7], [7, 9]])
def test_ranges_of_scores_count_each_row_once(firsts):
    with pytest.raises(ValidationError, match="start at 0 and rise"):
        Evaluation(columns=SCHEMA, weights=np.arange(6.0), ranges=[firsts] * 2, noisy=True)


@pytest.mark.parametrize("lists", [0, 1, 3])
def test_each_histogram_has_its_ranges(lists):
    with pytest.raises(ValidationError, match="one list for each histogram"):
        Evaluation(columns=SCHEMA, weights=np.arange(6.0), ranges=[[0]] * lists)
