"""A run that cannot give a useful result stops, says why, and quotes nobody."""

import pytest

from infra.config.project import load
from infra.errors import ForbiddenError, InputError, NotFoundError, PeerError
from infra.node import Node
from tests import openapi
from tests.vfl.alignment.world import CONFIG, config, customers, usage, world, write_network
from vfl.alignment.steps import Commit, NextStep, Proposal, StudyTerms
from vfl.training.sbi_messages import (
    SUBSCRIPTIONS,
    VflTrainingSub,
    VflTrainingSubs,
    VflTrainingSubsPatch,
)
from vfl.training.subscription import Subscription

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_world(tmp_path_factory):
    with world(tmp_path_factory.mktemp("refusals")) as running:
        running.align()
        yield running


@pytest.fixture
def running(shared_world):
    yield shared_world
    shared_world.rewrite(CONFIG)
    write_network(shared_world.folder)
    assert shared_world.people() == list(range(60, 100))


@pytest.mark.parametrize(
    "core, shop, cause",
    [
        (range(260, 360), range(60, 130), r"only 40 of the 100 .*60 unknown.*does not know them"),
        (range(100), range(300, 330), r"no subscriber is common.*knows no gpsi of shop"),
        (range(100), range(95, 130), r"only 5 subscribers are common.*min_intersection is 10"),
        (range(100), range(4), r"shop has too few subscribers"),
        ([*range(100), 7, 7], range(60, 130), r"core: .*duplicates"),
    ],
)
def test_a_poor_result_stops_with_its_likely_cause(running, core, shop, cause):
    usage(core).write_csv(running.folder / "usage.csv")
    customers(shop).write_csv(running.folder / "customers.csv")
    with pytest.raises(InputError, match=cause) as caught:
        running.align()
    assert "00101" not in str(caught.value) and "4915" not in str(caught.value)


def test_the_wrong_column_stops_the_run_before_any_mapping(running):
    rows = usage(range(100))
    rows.with_columns(imsi=rows["imsi"].str.reverse()).write_csv(running.folder / "usage.csv")
    running.traffic.clear()
    with pytest.raises(InputError, match=r"core: only 0 of the 100 .*malformed.*id\.column"):
        running.align()
    callers = {e.caller.name for e in running.traffic if not e.path.endswith("/erasures/latest")}
    assert callers == {"coordinator"}


def proposal(running, text=CONFIG, study="churn"):
    """As a coordinator with that file would send it."""
    (running.folder / "theirs.toml").write_text(text)
    terms = StudyTerms.of(load(running.folder / "theirs.toml"), study)
    entry = VflTrainingSub(event="UE_COMMUNICATION", vflCorrId="1")
    request = VflTrainingSubs(vflPreFlag=True, vflTrainSubs=[entry])
    return request.with_vendor(
        running.project, Proposal(study=study, alignment="a" * 32, terms=terms)
    )


@pytest.mark.parametrize(
    "text, study, reason",
    [
        (CONFIG.replace("studies.churn", "studies.secret"), "secret", "lists no study secret"),
        (CONFIG.replace("core", "rival"), "churn", "other organisations"),
        (CONFIG.replace('= "operator"', '= "rival"'), "churn", "other organisations"),
        (CONFIG.replace("usage", "calls"), "churn", "other datasets"),
        (config(study='window = "1h"'), "churn", "other window"),
    ],
)
def test_a_party_serves_only_the_study_that_its_own_file_lists(running, text, study, reason):
    with pytest.raises(ForbiddenError, match=reason):
        Subscription.create(
            running.coordinator, running.role("shop"), proposal(running, text, study)
        )


def test_a_party_keeps_its_own_minimum_whatever_the_coordinators_file_says(running):
    theirs = running.folder / "theirs.toml"
    theirs.write_text(CONFIG)
    running.rewrite(CONFIG.replace("min_intersection = 10", "min_intersection = 41"))
    ours, running.coordinator = running.coordinator, Node(load(theirs), running.coordinator.role)
    with pytest.raises(InputError, match="its file sets min_intersection = 41"):
        running.align()
    running.coordinator = ours


def test_only_the_coordinator_starts_an_alignment_and_only_in_order(running):
    shop, request = running.role("shop"), proposal(running)
    with pytest.raises(ForbiddenError):
        Subscription.create(running.node("core"), shop, request)
    subscription = Subscription.create(running.coordinator, shop, request)
    with pytest.raises(NotFoundError):
        running.node("core").sbi(shop).call("DELETE", subscription._path)
    commit = VflTrainingSubsPatch().with_vendor(running.project, NextStep(next=Commit()))
    with pytest.raises(PeerError, match="not due"):
        subscription.patch(commit)
    subscription.delete()
    with pytest.raises(NotFoundError) as caught:
        subscription.patch(commit)
    assert caught.value.cause == "SUBSCRIPTION_NOT_FOUND"


def test_samples_in_the_clear_are_refused(running):
    request = proposal(running).wire()
    request["vflTrainSubs"][0]["sampIds"] = [{"supi": "imsi-001010000000001"}]
    with pytest.raises(ForbiddenError) as caught:
        running.coordinator.sbi(running.role("shop")).call("POST", SUBSCRIPTIONS, json=request)
    assert caught.value.cause == "VFL_REQS_NOT_MET"


def test_the_messages_are_those_of_the_standard(shared, running):
    running.traffic.clear()
    running.align()
    one = "nnwdaf-vfltraining/subscriptions/{subscriptionId}"
    assert openapi.validate_traffic(running.traffic) == {
        "POST nnwdaf-vfltraining/subscriptions",
        f"PATCH {one}",
        f"DELETE {one}",
    }
    assert not any(b"ampIds" in exchange.request for exchange in running.traffic)
