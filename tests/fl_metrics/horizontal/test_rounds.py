"""Whole trainings over HTTP."""

import json

import numpy as np
import polars as pl
import pytest

from fl_metrics.horizontal.client.site import Site
from fl_metrics.horizontal.messages import SUBSCRIPTIONS
from fl_metrics.horizontal.server.federation import Federation
from fl_metrics.horizontal.server.member import Member
from fl_metrics.scoring import Scorer
from fl_metrics.secure_sum.masking import mask
from infra.errors import ForbiddenError, InputError
from tests.fl_metrics.horizontal import public_data
from tests.fl_metrics.horizontal.files import run_file
from tests.fl_metrics.horizontal.in_memory import cut, fit, pooled, simulated
from tests.fl_metrics.horizontal.network import network, run, study_file
from tests.openapi import validate_traffic

pytestmark = pytest.mark.slow
FRAMES = cut(simulated(600))


def test_five_organisations_train_the_pooled_model_in_standard_messages(tmp_path, shared):
    frames = public_data.even(public_data.telco_churn(shared))
    with network(tmp_path, frames, organisations="abcde") as cluster:
        card, file = run(cluster)

    assert card.holdout.auc >= public_data.pooled_auc(frames) - 0.01
    training = pooled(frames)[0]
    correct = run_file(file, training)[0] == training["y"].to_numpy()
    assert card.training.accuracy == correct.sum() / training.height
    assert card.history[card.kept_step - 1].training.accuracy == card.training.accuracy
    assert validate_traffic(cluster.traffic) == {
        "POST nnwdaf-mlmodeltraining/subscriptions",
        "PATCH nnwdaf-mlmodeltraining/subscriptions/{subscriptionId}",
        "callback nnwdaf-mlmodeltraining",
        "POST nnwdaf-mlmodeltraining/subscriptions/{subscriptionId}/unsubscribe-info",
    }


def numbers_in(message):
    if isinstance(message, dict | list):
        inner = message.values() if isinstance(message, dict) else message
        return {number for value in inner for number in numbers_in(value)}
    return {message} if isinstance(message, int | float) else set()


def test_the_traffic_holds_no_local_figure(tmp_path, monkeypatch):
    answers, answer = [], Site.answer

    def recorded(*arguments):
        answers.append(answer(*arguments))
        return answers[-1]

    monkeypatch.setattr(Site, "answer", recorded)
    rows = simulated(2000)
    frames = [rows[:411], rows[411:1030], rows[1030:], rows[:0]]
    with network(tmp_path, frames, 'rounds = 2\nstrategy = "fedavg"') as cluster:
        run(cluster)

    parts = [seen.response for seen in cluster.traffic if seen.path.endswith("/part")]
    assert len(parts) + 3 == len(answers)  # The empty one has the first sum repeated.
    assert len({len(part) for part in parts[:4]}) == 1
    plain = np.unique(np.frombuffer(b"".join(mask(own, []) for own in answers), "<u8"))
    assert len(plain) > 100
    for part in parts:
        words = np.frombuffer(part, "<u8")
        assert not (plain[np.searchsorted(plain, words) % len(plain)] == words).any()
    said = [seen.request for seen in cluster.traffic if seen.caller.kind == "participant"]
    assert len(said) == len(answers) + 1
    assert numbers_in([json.loads(body) for body in said]) == {0, 1, 2, 403}  # Rounds, a status.
    for seen in cluster.traffic:
        assert b"mlModelAcc" not in seen.request + seen.response
        if seen.server.kind == "participant" and seen.response and not seen.path.endswith("/part"):
            asked = numbers_in(json.loads(seen.request or "0"))
            assert numbers_in(json.loads(seen.response)) <= asked | {0, 1, 2}


@pytest.mark.parametrize(
    ("tamper", "refusal"),
    [
        (lambda keys: keys[:2], r"whole groups|current key"),
        (
            lambda keys: [keys[0].model_copy(update={"key": bytes(range(32))}), *keys[1:]],
            r"signature is not|current key",
        ),
    ],
)
def test_participants_refuse_a_smaller_roster_or_a_swapped_key(
    tmp_path, monkeypatch, tamper, refusal
):
    query = Member.query

    def dishonest(member, content, number, attempt):
        query(member, content, number, attempt.model_copy(update={"keys": tamper(attempt.keys)}))

    monkeypatch.setattr(Member, "query", dishonest)
    with network(tmp_path, FRAMES) as cluster, pytest.raises(ForbiddenError, match=refusal):
        run(cluster)
    assert not any(seen.method == "PATCH" and seen.status < 300 for seen in cluster.traffic)


def test_a_participants_own_file_decides_what_runs_on_which_rows(tmp_path):
    with network(tmp_path, FRAMES) as cluster:
        ours = cluster.node("p1").project
        for key, value in {"model": "os:system", "holdout": 0.21}.items():
            asked = ours.studies["s"].model_copy(update={key: value})
            cluster.coordinator.project.studies["s"] = asked
            with pytest.raises(ForbiddenError, match=f"`{key} = .?{value}.?` is proposed"):
                run(cluster)
        with pytest.raises(ForbiddenError):
            cluster.node("p0").sbi(cluster.role("p1")).call("POST", SUBSCRIPTIONS, json={})


def test_a_second_run_without_one_participant_is_refused(tmp_path):
    with network(tmp_path, cut(simulated(600), 4), "rounds = 1") as cluster:
        run(cluster)
        (tmp_path / "nwfed.toml").write_text(study_file(["operator"] * 3))
        with pytest.raises(InputError, match="can expose a participant"):
            run(cluster)


def test_a_participants_bad_data_ends_the_run_with_its_cause(tmp_path):
    with network(tmp_path, [*FRAMES[:2], FRAMES[2].drop("plan")]) as cluster:
        with pytest.raises(InputError, match="participant p2: the data lacks the column 'plan'"):
            run(cluster)
        assert any(b"termTrainReq" in seen.request + seen.response for seen in cluster.traffic)


def test_spelling_splits_neither_a_class_nor_a_category(tmp_path):
    a, b, c = alike = [frame.with_columns(x=pl.col("x") > 0) for frame in FRAMES]
    yes = pl.col("y") == "yes"
    frames = [
        a.with_columns(pl.col("plan").str.to_uppercase(), y=yes),
        b.with_columns(pl.col("x").cast(int), y=yes.cast(int)),
        c.with_columns(x=pl.when("x").then(pl.lit("yes")).otherwise(pl.lit("no"))),
    ]
    with network(tmp_path, frames) as cluster:
        card, file = run(cluster)

    assert card.classes == ["0", "1"]
    assert card.training.loss == pytest.approx(fit(alike).final.training.loss, abs=1e-5)
    for frame, usual in zip(frames, alike, strict=True):
        expected = Scorer(file).predict(usual).probabilities
        assert run_file(file, frame.cast({"x": str}))[1] == pytest.approx(expected)
    odd, unknown = (a.with_columns(plan=pl.lit(plan)) for plan in ("mAx", "unheard of"))
    expected = run_file(file, a.with_columns(plan=pl.lit("max")).cast({"x": str}))[1]
    assert Scorer(file).predict(odd).probabilities == pytest.approx(expected)
    assert Scorer(file).predict(unknown).probabilities != pytest.approx(expected)


def enlist_everyone(federation, barred):
    federation._keys = {role: member.subscribe() for role, member in federation._members.items()}


def test_the_coordinators_organisation_is_not_left_with_one_outsiders_part(tmp_path, monkeypatch):
    notes, frames = [], [*FRAMES[:2], FRAMES[2].with_columns(bytes=None)]
    with network(tmp_path, frames, "rounds = 1", "abc") as cluster:
        assert cluster.coordinator.role.organisation == "a"
        run(cluster, on_note=notes.append)
        assert "left out, as their sums would single out a participant: bytes" in notes
        FRAMES[2][:49].write_csv(tmp_path / "p2.csv")
        with pytest.raises(InputError, match=r"p2 has under 50 labelled rows, so .* one of p0, p1"):
            run(cluster)
        cluster.traffic.clear()
        monkeypatch.setattr(Federation, "_gather_roster", enlist_everyone)
        with pytest.raises(
            ForbiddenError, match=r"participant p\d: .* p2 has under 50 labelled rows"
        ):
            run(cluster)
        assert not any(seen.path.endswith("/part") for seen in cluster.traffic)


def test_a_remote_coordinator_hears_of_no_path_or_row(tmp_path, caplog):
    broken = FRAMES[2].with_columns(FRAMES[2]["x"].scatter(187, np.inf))
    with network(tmp_path, [*FRAMES[:2], broken]) as cluster:
        with pytest.raises(InputError, match=r"p2\.csv, row 189: .* infinite"):
            run(cluster)
        address = cluster.node("p2").address(cluster.coordinator.role)
        with cluster.project.path.open("a") as file:
            file.write(f'[coordinator]\naddress = "{address}"\n')
        cluster.stop("p2")
        cluster.start("p2")
        caplog.clear()
        with pytest.raises(InputError, match=r"^participant p2: its data cannot be read; `nwfed"):
            run(cluster)
    assert "row 189" in caplog.text


def test_the_member_that_names_a_column_differently_is_the_one_blamed(tmp_path):
    blamed = pytest.raises(InputError, match=r"participant p2: .* 'plan'.*p2\.csv")
    with network(tmp_path, [*FRAMES[:2], FRAMES[2].rename({"plan": "tariff"})]) as cluster, blamed:
        run(cluster)


def test_the_model_carries_the_participants_units_and_missing_values(tmp_path):
    frames = [
        frame.with_columns(pl.format("{} {}", pl.col("x") * factor, pl.lit(unit)).alias("x"))
        for frame, factor, unit in zip(FRAMES, (1, 1000, 1), ("Mbps", "kbps", "Mbps"), strict=True)
    ]
    with network(tmp_path, frames) as cluster:
        config = cluster.project.path
        config.write_text(
            config.read_text().replace('label = "y"', 'label = "y", missing = "-999"')
        )
        for name in ("p0", "p1", "p2"):
            cluster.stop(name)
            cluster.start(name)
        card, file = run(cluster)
    assert card.training.loss == pytest.approx(fit(FRAMES).final.training.loss, abs=1e-4)
    rows = pl.DataFrame({"x": ["1 Mbps", "1000 kbps"], "bytes": [-999, None], "plan": "max"})
    first, second = Scorer(file).predict(rows).probabilities
    assert first == pytest.approx(second)


def test_a_member_with_too_few_rows_is_named_and_none_of_them_is_used(tmp_path):
    frames, notes = [*FRAMES, FRAMES[0][:49]], []
    with network(tmp_path, frames, "rounds = 1", "abcd") as cluster:
        card, _ = run(cluster, on_note=notes.append)
    assert "no rows of p3 are used: under 50 have a label" in notes
    assert card.training.rows == pooled(FRAMES)[0].height
