"""Times as features, holdout_by, and forecasts."""

import hashlib
from datetime import date

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from benchmarks.public_sets import cicv5g_drives
from fl_metrics.horizontal.preflight import check_study
from fl_metrics.model.forecast import lagged
from fl_metrics.scoring import Scorer
from infra.config.horizontal import Forecast
from infra.config.project import load
from infra.data.parsing.rule import ColumnRule
from infra.data.reading import Reading
from infra.data.summary import summarise
from infra.errors import InputError
from infra.findings import Finding
from tests.fl_metrics.horizontal.files import run_file
from tests.fl_metrics.horizontal.in_memory import fit
from tests.fl_metrics.horizontal.network import network, run, study_file

FORECAST = {"time": "ts", "horizon": "1h", "by": "cell"}
BERLIN = {"ts": "Europe/Berlin"}
MONDAY = 20_514


def loads(seed, cells=3, days=21):
    random, hours = np.random.default_rng(seed), np.arange(24 * days)
    shape = 30 * np.sin(hours * np.pi / 12) + 20 * (hours % 24 == 18) - 15 * (hours // 24 % 7 > 4)
    return pl.concat(
        pl.DataFrame({"ts": MONDAY + hours / 24, "users": users, "y": shape + np.roll(users, 1)})
        .with_columns(pl.col("y") + random.normal(50, 2, len(hours)))
        .with_columns(cell=pl.lit(f"cell {seed}.{cell}"))
        for cell, users in enumerate(random.normal(0, 3, (cells, len(hours))))
    )


def with_text_times(frame):
    moments = (pl.col("ts") * 86_400_000).round().cast(pl.Int64).cast(pl.Datetime("ms"))
    return frame.with_columns(moments.dt.to_string("%Y-%m-%d %H:%M"))


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_time_gives_the_hour_and_the_weekday_also_inside_the_file(model):
    frames = [loads(seed, cells=1).select("ts", "y") for seed in range(3)]
    trained = fit(frames, times=["ts"], model=model, holdout_by="ts")
    assert trained.final.holdout.r2 > 0.93
    assert fit(frames).final.holdout.r2 < 0.2
    latest = pl.concat(frames).filter(pl.col("ts") > MONDAY + 402.5 / 24)
    [predicted] = run_file(trained.file, latest)
    assert root_mean_squared_error(latest["y"], predicted) == pytest.approx(
        trained.final.holdout.rmse
    )
    assert np.isfinite(run_file(trained.file, pl.DataFrame({"ts": [None]}))).all()


def test_importance_follows_from_the_model_and_ranks_the_columns():
    frames = [loads(seed, cells=1).drop("cell") for seed in range(3)]
    frames = [frame.with_columns(before=pl.col("users").shift()) for frame in frames]
    shares = fit(frames, times=["ts"]).final.importance
    assert list(shares) == ["ts", "before", "users"]
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.slow
def test_with_whole_drives_held_out_the_auc_is_scikit_learns_on_those_drives(tmp_path, shared):
    drives = [
        drive.drop("id").with_columns(drive=pl.lit(f"drive {n}"))
        for n, drive in enumerate(cicv5g_drives(shared / "data"))
    ]
    frames = [pl.concat(drives[start::3]) for start in range(3)]
    with network(tmp_path, frames, 'holdout_by = "drive"') as cluster:
        card, file = run(cluster)

    def draw(drive):
        return int(hashlib.sha256(drive["drive"][0].encode()).hexdigest()[:8], 16) / 2**32

    lowest = [min(map(draw, drives[start::3])) for start in range(3)]
    held = pl.concat(drive for drive in drives if draw(drive) < 0.2 or draw(drive) in lowest)
    assert card.holdout.rows == held.height
    assert "drive" not in Scorer(file).columns
    expected = roc_auc_score(held["y"], run_file(file, held)[1][:, 1])
    assert card.holdout.auc == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("horizon", ["1h", "90m", "1d", "8d"])
@pytest.mark.parametrize("ahead", [False, True])
def test_changing_the_future_changes_no_feature(horizon, ahead):
    rows = loads(0).sample(fraction=0.8, shuffle=True, seed=0)
    forecast, now = Forecast(**FORECAST | {"horizon": horizon}), MONDAY + 10.01
    changed = rows.with_columns(pl.col("y", "users") + 1000 * (pl.col("ts") > now))
    one, other = (
        lagged(frame, "y", forecast, Reading(), ahead=ahead).drop("y", strict=False)
        for frame in (rows, changed)
    )
    known = pl.col("ts") <= now + forecast.seconds / 86_400
    assert one.filter(known).equals(other.filter(known))
    assert not one.filter(~known).equals(other.filter(~known))


def test_lags_go_by_time_and_series_whatever_the_order_and_the_gaps():
    hours, cells, labels = [24, 1, 0, 24, 23, 4], ["a", "a", "A", "b", "a", "a"], [9, 2, 1, 7, 5, 3]
    rows = pl.DataFrame({"ts": np.array(hours) / 24 + MONDAY, "cell": cells, "y": labels})
    found = lagged(rows, "y", Forecast(**FORECAST), Reading(), ahead=False)
    assert found.columns == ["ts", "y @-1h", "y @-2h", "y @-3h", "y @-1d", "y @-1w", "y"]
    assert found["y @-1h"].to_list() == [5, 1, None, None, 3, 2]
    assert found["y @-1d"][0] == 1
    assert found["y"].to_list() == [9, 2, None, None, 5, 3]
    with pytest.raises(InputError, match=r"the same 'ts'.* `by`"):
        lagged(rows, "y", Forecast(time="ts", horizon="1h"), Reading(), ahead=False)


def in_berlin(start, end, step):
    return pl.datetime_range(start, end, step, time_zone=BERLIN["ts"], eager=True)


@pytest.mark.parametrize(
    "keys", [{}, pytest.param({"model": "trees", "rounds": 30, "depth": 4}, marks=pytest.mark.long)]
)
def test_a_forecast_stays_as_good_when_summer_time_begins(keys):
    """The noise is 2. By the hours of UTC, the error in the held-out days is 6 or more."""
    times = in_berlin(date(2026, 3, 6), date(2026, 4, 3), "1h")
    hours = times.dt.hour().to_numpy()
    shape = 30 * np.sin(hours * np.pi / 12) + 20 * (hours == 18)
    frames = [
        pl.DataFrame({"ts": times.dt.epoch("s") / 86_400, "y": random.normal(shape, 2)})
        for random in np.random.default_rng(0).spawn(3)
    ]
    trained = fit(frames, times=BERLIN, forecast={"time": "ts", "horizon": "1h"}, **keys)
    assert trained.final.holdout.rmse < 3
    assert trained.final.forecast.time_zone == "Europe/Berlin"
    truths = {mean.hour: mean.truth for mean in trained.final.forecast.by_hour}
    assert truths[18] == pytest.approx(-10, abs=2)
    served = Scorer(trained.file).run(frames[0][:-1]).values
    assert root_mean_squared_error(frames[0]["y"][-100:], served[-100:]) < 3


@pytest.mark.parametrize("ahead", [False, True])
def test_a_lag_of_whole_days_leads_to_the_same_local_hour(ahead):
    midnights = in_berlin(date(2026, 3, 1), date(2026, 11, 9), "1d").dt.epoch("s") / 86_400
    rows = pl.DataFrame({"ts": midnights}).with_row_index("y")
    reading = Reading(columns={"ts": [ColumnRule(kind="time", time_zone=BERLIN["ts"])]})
    found = lagged(rows, "y", Forecast(time="ts", horizon="1d"), reading, ahead=ahead)[7:-1]
    due = rows[7 + ahead :][: len(found)]
    assert found["ts"].to_numpy() == pytest.approx(due["ts"].to_numpy(), abs=1e-6)
    for lag, days in (("1d", 1), ("2d", 2), ("1w", 7)):
        assert found[f"y @-{lag}"].to_list() == (due["y"] - days).to_list()


def by_hand(frame):
    """The documented lags of series without gaps, and the calendar."""
    past = [pl.col("y").shift(lag).over("cell") for lag in (1, 2, 3, 24, 168)]
    hour = ((pl.col("ts") - MONDAY) * 24).round().cast(int)
    return frame.select(
        *(pl.coalesce(past[: n + 1][::-1]).alias(f"lag {n}") for n in range(5)),
        pl.col("users").shift().over("cell"),
        "y",
        n=hour,
        hour=hour % 24,
        day=hour // 24 % 7,
    ).drop_nulls()


@pytest.mark.slow
def test_a_forecast_matches_scikit_learn_on_the_same_lags_and_serves_from_recent_rows(tmp_path):
    frames = [loads(seed) for seed in range(3)]
    files = [with_text_times(frame).sample(fraction=1, shuffle=True, seed=0) for frame in frames]
    keys = 'forecast = { time = "ts", horizon = "1h", by = "cell" }'
    with network(tmp_path, files, keys) as cluster:
        card, file = run(cluster)

    table = by_hand(pl.concat(frames)).to_dummies(["hour", "day"])
    training, held = table.filter(pl.col("n") <= 403), table.filter(pl.col("n") > 403)
    peer = LinearRegression().fit(training.drop("y", "n"), training["y"])
    error = root_mean_squared_error(held["y"], peer.predict(held.drop("y", "n")))
    assert card.holdout.rows == held.height
    assert card.holdout.rmse == pytest.approx(error, rel=0.01)
    compared = card.forecast
    for found, lag in ((compared.last_value, "lag 0"), (compared.last_day, "lag 3")):
        assert found.rmse == pytest.approx(root_mean_squared_error(held["y"], held[lag]))
    assert compared.by_hour[18].truth == pytest.approx(held.filter(hour_18=1)["y"].mean())
    series = with_text_times(frames[0].filter(cell="cell 0.0"))
    forecasts = Scorer(file).predict(series[:-1]).values
    assert root_mean_squared_error(series["y"][-100:], forecasts[-100:]) < 1.3 * error


def test_an_hour_in_which_one_participant_has_few_rows_is_not_opened():
    frames = [loads(seed) for seed in range(3)]
    frames[2] = frames[2].filter((pl.col("ts") % 1 * 24).round() != 3)
    card = fit(frames, times=["ts"], forecast=FORECAST, rounds=2).final
    assert {mean.hour for mean in card.forecast.by_hour} == set(range(24)) - {3}


def test_check_tries_the_split_even_by_an_excluded_column(tmp_path):
    for n in range(3):
        with_text_times(loads(n, days=2)).write_csv(tmp_path / f"p{n}.csv")

    def checked(keys):
        config = study_file("abc", keys).replace('label = "y"', 'label = "y", exclude = ["cell"]')
        (tmp_path / "nwfed.toml").write_text(config)
        project, finding = load(tmp_path / "nwfed.toml"), Finding("s")
        summaries = {"p0.rows": summarise(project.dataset("s", "p0"), Finding("rows"))}
        check_study(project, "s", summaries, finding)
        return " ".join([*finding.lines, *finding.problems])

    assert "p0.rows holds out 48 of 144 rows by cell" in checked('holdout_by = "cell"')
    assert "27 of 141 rows by ts" in checked(
        'forecast = { time = "ts", horizon = "1h", by = "cell" }'
    )
    assert "the same 'ts'" in checked('forecast = { time = "ts", horizon = "1h" }')
    assert "'users' holds no times" in checked('forecast = { time = "users", horizon = "1h" }')
    assert "p0.gone is no dataset" in checked('predict = ["p0.gone"]')
