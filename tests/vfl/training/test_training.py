"""Training between real servers, on real secret shares."""

import json
import re
import struct

import polars as pl
import pytest

from fl_metrics.anlf.vfl_inference import infer
from fl_metrics.model.holdout import held_out_by
from flows import experiments
from infra.errors import ForbiddenError, InputError, NwfedError, PeerError
from infra.roles import Kind
from infra.runtime.link import Link
from infra.runtime.runs import Run
from tests.openapi import validate_traffic
from tests.vfl.training import network as net
from tests.vfl.training.network import (
    CONFIG,
    PARTIES,
    RUN,
    SIZE,
    configure,
    give_own_file,
    part_file,
    scores,
)
from vfl.alignment.coordinator import align
from vfl.training.check import check
from vfl.training.checkpoint import Checkpoint
from vfl.training.coordinator import train

pytestmark = pytest.mark.slow


def test_the_card_tells_what_each_partner_was_worth(network):
    card = network.card
    assert (card.task, card.label, card.classes) == ("classification", "churn", ["leaves", "stays"])
    assert card.training.rows + card.holdout.rows == pytest.approx(SIZE - 20, abs=40)
    assert card.training.auc > 0.8 and card.vertical.alone.auc
    assert "confusion" not in card.model_dump_json(exclude_none=True)
    assert [step.number for step in card.history] == [1, 2, 3, 4]
    assert sum(card.vertical.gain_shares.values()) == pytest.approx(1)
    assert all(card.vertical.gain_shares[name] > 0.01 for name in PARTIES)
    assert "secret sharing" in card.vertical.encryption


def test_each_party_sees_its_own_importance_and_the_label_holder_the_exact_figures(network):
    reports = {name: net.report(network.cluster, name, network.card) for name in PARTIES}
    assert reports["core"].keys() == {"importance"}
    assert reports["core"]["importance"].keys() == {"secret_volume", "secret_tariff"}
    for name, share in network.card.vertical.gain_shares.items():
        assert sum(reports[name]["importance"].values()) == pytest.approx(share, abs=0.05)
    counts = [sum(map(sum, reports["shop"][rows]["confusion"])) for rows in ("training", "holdout")]
    assert sum(counts) == SIZE - 20


def test_each_party_keeps_only_its_own_features(network):
    names = {
        name: set(
            re.findall(r"secret_\w+", part_file(network.cluster, name, network.card).read_text())
        )
        for name in PARTIES
    }
    assert names == {
        "core": {"secret_volume", "secret_tariff"},
        "ran": {"secret_strength"},
        "shop": {"secret_spend"},
    }


def test_outside_the_links_parties_exchange_only_the_plan_and_the_round(network):
    between = [s for s in network.traffic if s.caller.kind is s.server.kind is Kind.PARTICIPANT]
    assert {(seen.caller.name, seen.path.split("/")[1]) for seen in between} == {
        ("shop", "nnwdaf-vfltraining")
    }
    assert not re.search(rb"leaves|stays|secret_", b"".join(seen.request for seen in between))
    patches = [seen for seen in between if (seen.method, seen.server.name) == ("PATCH", "ran")]
    numbers = [json.loads(seen.request)["vflTrainSubs"][0]["iterationNum"] for seen in patches]
    assert numbers == [1, 2, 3, 4]


def test_no_feature_value_threshold_or_name_leaves_its_owner(network):
    secrets = [b"secret_", b"tariff-"]
    for name, column in ("core", "secret_volume"), ("ran", "secret_strength"):
        binning = net.part(network.cluster, name, network.card).binnings[0]
        assert binning.name == column
        for value in *binning.edges, *net.population()[column][:40]:
            secrets += [f"{value:.4f}".rstrip("0").ljust(7, "0").encode(), struct.pack("<d", value)]
    everything = b"".join(seen.request + seen.response for seen in network.traffic)
    everything += b"".join(network.messages)
    assert len(everything) > 10**6
    assert [secret for secret in secrets if secret in everything] == []


def test_the_coordinator_handles_no_bulk_data(network):
    own = [
        seen for seen in network.traffic if Kind.COORDINATOR in (seen.caller.kind, seen.server.kind)
    ]
    assert 0 < max(len(seen.request + seen.response) for seen in own) < 6000


def test_the_standard_messages_are_valid(network, cluster, shared):
    scores(cluster, network.card)
    infer(cluster.node(Kind.ANLF), network.card, ["imsi-001010000000020"])
    assert validate_traffic([*network.traffic, *cluster.traffic]) >= {
        "POST nnwdaf-vfltraining/subscriptions",
        "PATCH nnwdaf-vfltraining/subscriptions/{subscriptionId}",
        "POST nnwdaf-vflinference/subscriptions",
    }


def cut_off(cluster, monkeypatch, victim, fault):
    """The error of a training in which `fault` strikes just before the victim stores round 3."""
    put, folder = Checkpoint.put, cluster.node(victim).folder

    def striking(self, finished):
        if finished.number == 2 and self._folder.is_relative_to(folder):
            fault()
        put(self, finished)

    with monkeypatch.context() as patch, pytest.raises(NwfedError) as caught:
        patch.setattr(Checkpoint, "put", striking)
        train(cluster.coordinator, "churn", RUN)
    return caught.value


def fail():
    raise NwfedError("the disk is full")


@pytest.mark.parametrize("victim", ["ran", "shop"])
def test_training_resumes_after_a_restart_and_repeats_no_message(cluster, monkeypatch, victim):
    def restart():
        cluster.stop(victim)
        cluster.start(victim)
        fail()

    notes = []
    with net.link_messages() as before:
        assert victim in str(cut_off(cluster, monkeypatch, victim, restart))
    kept = (cluster.node("core").folder / "drafts/churn/1.json").read_bytes()
    with net.link_messages() as after:
        card = net.align_and_train(cluster, Run("again", note=notes.append))

    assert notes == ["Resumed after round 2 of an earlier run."]
    leaves = net.part(cluster, "core", card).forest.trees[1].model_dump_json(include={"leaves"})
    assert leaves[1:-1].encode() in kept
    assert net.report(cluster, "shop", card)["training"]["auc"] > 0.8
    assert not (cluster.node("core").folder / "drafts/churn").exists()
    ends = [{each[-32:] for each in sent if len(set(each[-32:])) > 24} for sent in (before, after)]
    assert len(ends[0]) > 500 and not ends[0] & ends[1]


def test_a_checkpoint_is_dropped_when_a_partners_values_change(cluster, monkeypatch):
    assert str(cut_off(cluster, monkeypatch, "ran", fail)) == "participant ran: the disk is full"
    path, notes = cluster.project.path.with_name("ran.csv"), []
    original = path.read_bytes()
    pl.read_csv(path).with_columns(secret_strength=0).write_csv(path)

    card = net.align_and_train(cluster, Run("again", note=notes.append))

    path.write_bytes(original)
    align(cluster.coordinator, "churn", RUN)
    assert (notes, card.vertical.gain_shares["ran"]) == ([], 0)


def test_a_malformed_message_ends_the_run_and_says_so(cluster, monkeypatch):
    def truncating(self, message, send=Link.send):
        send(self, message[:-1] if self.peer.name == "shop" and len(message) > 999 else message)

    monkeypatch.setattr(Link, "send", truncating)
    with pytest.raises(PeerError, match=r"participant shop: [\d,]+ bytes are not"):
        train(cluster.coordinator, "churn", RUN)


def test_an_experiment_trains_within_the_participants_limits(cluster):
    with experiments.applied(cluster.coordinator, "churn", {"rounds": 1, "depth": 2}) as node:
        assert len(train(node, "churn", RUN).history) == 1
    with (
        experiments.applied(cluster.coordinator, "churn", {"depth": 4}) as node,
        pytest.raises(ForbiddenError, match="`depth = 4` is proposed"),
    ):
        train(node, "churn", RUN)


@pytest.mark.parametrize("column", ["site", "seen"])
def test_holdout_by_keeps_whole_groups_or_the_latest_rows_out(tmp_path, column):
    """The label is reversed where it should be held out, so the model is wrong exactly there."""
    days = pl.int_range(SIZE, eager=True) // 10
    people = net.population().with_columns(
        site="site " + (days % 12).cast(pl.String), seen=(days + 20000).cast(pl.Date)
    )
    held = held_out_by(people[column][10:-10], 0.2, is_time=column == "seen")
    held = pl.Series([False] * 10 + held.tolist() + [False] * 10)
    people = people.with_columns(churn=(pl.col("secret_volume") > 7000) ^ held)
    config = CONFIG.replace("rounds = 4", "rounds = 2") + f'holdout_by = "{column}"'
    with net.network(tmp_path, people, config, also_at_shop=[column]) as cluster:
        report = net.report(cluster, "shop", net.align_and_train(cluster))
    assert report["holdout"]["rows"] == held.sum()
    assert report["holdout"]["auc"] < 0.25 < 0.75 < report["training"]["auc"]
    assert (column in report["importance"]) == (column == "seen")


@pytest.mark.parametrize(
    ("proposed", "own", "reason"),
    [
        ("min_leaf = 5", "", "`min_leaf = 5` is proposed, and its file allows at least 20"),
        ("", "bins = 16", "`bins = 32` .* at most 16"),
        ("holdout = 0", "", "`holdout = 0.0` is proposed, and its file allows only 0.2"),
        ("l2 = 0.01", "", "`l2 = 0.01` is proposed"),
        ('task = "regression"', "", "its file does not set task"),
        ('features.core = ["absent"]', "", "does not offer the feature 'absent'"),
        (
            'features.core = ["secret_volume"]',
            'features.core = ["secret_tariff"]',
            "does not offer",
        ),
    ],
)
def test_a_participant_may_refuse_before_any_gradient_exists(cluster, proposed, own, reason):
    configure(cluster, CONFIG + proposed)
    give_own_file(cluster, "core", CONFIG + own)
    with pytest.raises(ForbiddenError, match=f"participant core: refuses to train: .*{reason}"):
        train(cluster.coordinator, "churn", RUN)
    callers = {seen.caller.kind for seen in cluster.traffic if seen.server.kind is Kind.PARTICIPANT}
    assert callers == {Kind.COORDINATOR}


@pytest.mark.parametrize(
    ("line", "agrees"),
    [
        ("", False),
        ("serve_anlf = true", False),
        (f'label_holder = "ran"\n{net.PREDICT}', False),
        ('label_holder = "shop"', True),
        ('predict = ["shop.leads"]', True),
    ],
)
def test_another_organisation_trains_only_if_the_own_file_names_it(cluster, line, agrees):
    """The core's file, like one that is written for an alignment, shows nobody's label."""
    own = CONFIG.replace('label = "churn"', "").replace("serve_anlf = true", "")
    give_own_file(cluster, "core", own.replace(net.PREDICT, line))
    give_own_file(cluster, "ran", CONFIG.replace("depth = 3", "depth = 2"))  # Is asked next.
    reason = "ran: .*depth" if agrees else 'core: .*write `label_holder = "shop"`'
    with pytest.raises(ForbiddenError, match=f"participant {reason}"):
        train(cluster.coordinator, "churn", RUN)


def test_a_file_that_is_silent_allows_only_the_defaults(cluster):
    give_own_file(cluster, "shop", CONFIG.split("rounds =")[0])
    with pytest.raises(ForbiddenError, match=r"shop: .*`learning_rate = 0.5`.*`patience = 0`"):
        train(cluster.coordinator, "churn", RUN)


def test_another_organisation_cannot_narrow_a_partners_features(tmp_path):
    config = CONFIG.replace('core]\norganisation = "operator"', 'core]\norganisation = "core"')
    with net.network(tmp_path, config=config + 'features.core = ["secret_volume"]') as cluster:
        give_own_file(cluster, "core", config)
        with pytest.raises(ForbiddenError, match=r'write `features.core = \["secret_volume"\]`'):
            net.align_and_train(cluster)


def test_a_model_that_would_memorise_labels_is_refused_though_all_agree(cluster):
    config = CONFIG.split("rounds =")[0] + "depth = 8\nlearning_rate = 1\nholdout = 0"
    configure(cluster, config)
    with pytest.raises(ForbiddenError, match=r"would memorise single labels.*`rounds = 2`"):
        train(cluster.coordinator, "churn", RUN)


def test_a_regression_uses_only_the_features_asked_for(tmp_path):
    people = net.population().with_columns(churn=pl.col("secret_volume") * 3)
    people[15, "churn"] = None
    config = CONFIG + 'features.core = ["secret_volume"]'
    with net.network(tmp_path, people, config) as cluster:
        card = net.align_and_train(cluster)
        _, table = scores(cluster, card)
        assert "secret_tariff" not in part_file(cluster, "core", card).read_text()
    assert card.task == "regression" and card.holdout.r2 > 0.6
    assert table.columns == ["phone", "scored", "prediction"]
    assert table["prediction"].mean() == pytest.approx(21000, abs=1)


def test_a_label_holder_without_features_learns_three_classes(tmp_path):
    people = net.population().with_columns(churn="secret_tariff")
    config = CONFIG.replace('label = "churn"', 'label = "churn"\nexclude = ["secret_spend"]')
    with net.network(tmp_path, people, config.replace("rounds = 4", "rounds = 2")) as cluster:
        known = scores(cluster, net.align_and_train(cluster))[1].join(people[10:], on="phone")
    assert (known["prediction"] == known["churn"]).mean() > 0.9


def test_a_study_takes_exactly_one_label(cluster):
    assert check(cluster.coordinator.project, "churn")[0] == "shop holds the label"
    configure(cluster, CONFIG.replace('"ran.csv",', '"ran.csv", label = "secret_strength",'))
    with pytest.raises(InputError, match="a label at ran and shop"):
        check(cluster.coordinator.project, "churn")
    configure(cluster, CONFIG.replace('label = "churn"', ""))
    with pytest.raises(InputError, match="has no label"):
        net.align_and_train(cluster)
