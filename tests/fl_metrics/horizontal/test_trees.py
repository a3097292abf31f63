import numpy as np
import onnx
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from fl_metrics.horizontal.client import boosting
from fl_metrics.horizontal.forest import Forest, edge_grid
from fl_metrics.horizontal.server import booster, federation
from fl_metrics.horizontal.server.member import Member
from fl_metrics.scoring import Scorer
from fl_metrics.secure_sum.shared import SharedSums, share_holders
from infra.crypto.mpc.shared import Shared
from infra.errors import ForbiddenError, InputError, UnreachableError
from tests.fl_metrics.horizontal import public_data
from tests.fl_metrics.horizontal.files import run_file
from tests.fl_metrics.horizontal.in_memory import cut, fit, pooled, settings, simulated, summing
from tests.fl_metrics.horizontal.network import network, run
from tests.fl_metrics.horizontal.parties import participants
from tests.fl_metrics.horizontal.test_times import FORECAST, loads

pytestmark = pytest.mark.slow
SMALL = {"model": "trees", "rounds": 4, "depth": 2, "learning_rate": 0.6, "patience": 0}
KEYS = "".join(f"{key} = {value!r}\n" for key, value in SMALL.items())
ROWS = simulated(1000)


def assert_exact(card, file, frames):
    kept = card.history[card.kept_step - 1]
    for step, final, rows in zip(
        (kept.training, kept.holdout), (card.training, card.holdout), pooled(frames), strict=True
    ):
        measured = Scorer(file).tally(rows).metrics()
        assert step.accuracy == final.accuracy == measured.accuracy
        assert final.loss == pytest.approx(measured.loss, rel=1e-9)


@pytest.mark.long
@pytest.mark.parametrize("data", public_data.CUTS)
def test_the_defaults_match_scikit_learn_on_the_pooled_rows(shared, data):
    frames = public_data.CUTS[data](shared)
    assert (
        fit(frames, model="trees").final.holdout.auc
        >= public_data.pooled_auc(frames, "trees") - 0.01
    )


def test_three_classes_from_categories_and_missing_values():
    random = np.random.default_rng(0)
    x, cell = random.lognormal(12, 3, 3000), random.integers(40, size=3000)
    x[random.random(3000) < 0.2] = np.nan
    y = np.where(np.isnan(x), "absent", np.where((x < 1e4) | (cell == 37), "low", "high"))
    rows = pl.DataFrame({"x": x, "cell": [f"c{n}" for n in cell], "y": y}, nan_to_null=True)
    trained = fit(frames := cut(rows), **SMALL | {"depth": 3})
    assert trained.final.holdout.accuracy > 0.95
    assert_exact(trained.final, trained.file, frames)
    onnx.checker.check_model(trained.file, full_check=True)
    assert list(trained.final.importance) == ["x", "cell"]
    later = pl.DataFrame({"x": [None, 5.0], "cell": ["unheard of", None]})
    assert run_file(trained.file, later)[0].tolist() == ["absent", "low"]


def test_a_regression_on_the_calendar_is_as_good_as_scikit_learns():
    frames = [loads(seed).drop("cell") for seed in range(3)]
    trained = fit(frames, times=["ts"], **SMALL | {"rounds": 10, "depth": 4})
    training, holdout = (
        rows.with_columns(hour=(pl.col("ts") * 24).round() % 24, day=(pl.col("ts") + 3) // 1 % 7)
        for rows in pooled(frames)
    )
    peer = HistGradientBoostingRegressor().fit(training.drop("y"), training["y"])
    assert trained.final.holdout.r2 > peer.score(holdout.drop("y"), holdout["y"]) - 0.02
    assert_exact(trained.final, trained.file, frames)


def test_trees_forecast_better_than_the_last_value():
    frames = [loads(seed) for seed in range(3)]
    trained = fit(frames, times=["ts"], forecast=FORECAST, **SMALL | {"depth": 4})
    assert trained.final.holdout.rmse < 0.7 * trained.final.forecast.last_value.rmse
    assert Scorer(trained.file).run(frames[0]).values.len() == frames[0].height


def test_but_for_the_noise_the_cut_does_not_change_the_trees(monkeypatch):
    blurred = fit(cut(ROWS), **SMALL, holdout=0).state.model.weights
    monkeypatch.setattr(boosting, "BLUR", 0)
    even, skewed = (
        fit(frames, **SMALL, holdout=0).state.model.weights
        for frames in (cut(ROWS), [*ROWS.sort("y").partition_by("y"), ROWS[:0]])
    )
    assert even.tolist() == skewed.tolist() != blurred.tolist()


@pytest.mark.parametrize("organisations", ["aaaa", "aabb", "abc", "aaabbc"])
def test_no_organisation_holds_both_shares_unless_it_holds_all_rows(organisations):
    holders = share_holders(participants(organisations))
    assert len(set(holders)) == 2
    assert len({role.organisation for role in holders}) == min(len(set(organisations)), 2)


def test_nothing_is_opened_but_the_model_and_the_numbers_of_rows(tmp_path, monkeypatch):
    """Every value that the two share holders open is accounted for, over real links."""
    opened, shares, parts = [], [], []

    def watch(owner, name, note):
        def watched(self, *arguments):
            note(self, arguments, result := original(self, *arguments))
            return result

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, watched)

    for name in ("open", "open_bits"):
        watch(Shared, name, lambda engine, _, result: engine.side or opened.append(result))
    watch(SharedSums, "compute", lambda _, arguments, result: parts.append(arguments[0]))
    watch(Shared, "to_bits", lambda _, arguments, result: shares.append(arguments[0][0]))
    frames = cut(ROWS)
    with network(tmp_path, frames, KEYS, "abc") as cluster:
        card, file = run(cluster)
    assert_exact(card, file, frames)

    twin = fit(frames, **SMALL).state.model
    del opened[len(opened) // 2 :]  # The twin's.
    counts, digits, (fitted, validation), rest = opened[0], opened[1:12], opened[12], opened[13:]
    assert counts.tolist() == [card.training.rows] * 3
    assert fitted + validation == card.training.rows
    assert 0.85 * card.training.rows < fitted < card.training.rows
    places = sum(bits[0].astype(int) << (10 - n) for n, bits in enumerate(digits))
    for scaling, own, binning in zip(
        twin.columns.numbers.values(), places, twin.binnings, strict=False
    ):
        assert np.unique(edge_grid(scaling)[own]).tolist() == binning.edges
    expected = []
    for [tree] in Forest(twin.columns, twin.binnings, settings(**SMALL)).trees(twin.weights):
        expected += [tree[1:2].tolist(), tree[2:4].tolist(), (tree[4:] * 1024).tolist()]
    as_numbers = [2 ** np.arange(len(v)) @ v if v.dtype == bool else v.view(np.int64) for v in rest]
    assert [values.tolist() for values in as_numbers] == expected
    # Counts and sums are small numbers, and what the holders compute on is not.
    assert max(np.abs(part).max() for part in parts) < 2**20
    assert all(np.abs(share.view(np.int64)).max() > 2**40 for share in shares[:22])


def test_a_member_that_dies_in_a_tree_takes_only_its_group_out(tmp_path, monkeypatch):
    monkeypatch.setattr(federation, "PROBE_SECONDS", 0.3)
    monkeypatch.setattr(booster, "ROUNDS_A_SUM", 2)
    compute, frames, notes, deaths = SharedSums.compute, cut(ROWS, 5), [], ["p0"]

    def arm(member, content, number, attempt):
        armed.append(number == 2)
        query(member, content, number, attempt)

    def dying(sums, part, *rest):
        if armed[-1] and sums._collects and part.ndim == 3 and deaths:
            cluster.stop(deaths.pop())
        return compute(sums, part, *rest)

    query, armed = Member.query, []
    monkeypatch.setattr(Member, "query", arm)
    monkeypatch.setattr(SharedSums, "compute", dying)
    with network(tmp_path, frames, KEYS + "dropout_wait = 0") as cluster:
        card, file = run(cluster, on_note=notes.append)
    assert card.participants == ["p2", "p3", "p4"]
    assert_exact(card, file, frames[2:])


def test_an_interrupted_training_resumes_to_the_same_trees(tmp_path, monkeypatch):
    monkeypatch.setattr(booster, "ROUNDS_A_SUM", 2)
    notes = []
    with network(tmp_path, cut(ROWS), KEYS + "dropout_wait = 0") as cluster:
        with pytest.raises(UnreachableError, match="Run again to resume"):
            run(cluster, lambda done: done == 2 and cluster.stop("p1"))
        cluster.start("p1")
        card, _ = run(cluster, on_note=notes.append)
        studies = cluster.coordinator.project.studies
        studies["s"] = studies["s"].model_copy(update={"depth": 3, "min_leaf": 5})
        with pytest.raises(ForbiddenError, match=r"`depth = 3`.*`min_leaf = 5`"):
            run(cluster)
    assert notes[0] == "resuming after round 2"
    assert card.training.loss == pytest.approx(fit(cut(ROWS), **SMALL).final.training.loss)


@pytest.mark.parametrize(
    "keys", [{"holdout": 0}, {"patience": 0}, {"learning_rate": 1, "depth": 8}]
)
def test_a_model_that_would_memorise_labels_is_refused(keys):
    with pytest.raises(InputError, match="would memorise single labels"):
        fit(cut(ROWS), model="trees", **keys)


def test_participants_too_small_to_set_rows_aside_cannot_stop_early_and_are_refused():
    with pytest.raises(InputError, match=r"would memorise.*`rounds` to 1\d\b"):
        fit(cut(ROWS.head(150)), model="trees")


@pytest.mark.parametrize("min_leaf", [20, 450, 799, 50_000])
def test_no_min_leaf_moves_an_edge_to_the_lowest_few_rows(min_leaf):
    """A coordinator may raise it, and a column may have only a few values."""
    frames = cut(ROWS.with_columns(sparse=pl.when(pl.col("x") > 2).then("bytes")))
    study = settings(**SMALL, min_leaf=min_leaf)
    state = booster.Booster(study, summing(frames, "y", study), print).begin(None)
    training, _ = pooled(frames)
    assert 5 < training["sparse"].count() < 40
    for binning in state.model.binnings[:3]:
        below = np.searchsorted(training[binning.name].drop_nulls().sort(), binning.edges, "right")
        assert ((below == 0) | (below >= min_leaf)).all()
