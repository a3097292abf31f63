"""SIGKILL for each process in turn, during each flow."""

import json
import os
import signal

import pytest

from flows.services.process import is_ready
from tests.product.driver import launch, nwfed, pid_of, run
from tests.support import until
from vfl.training.retention import report_name

pytestmark = pytest.mark.slow

EVERY_FLOW = ["run", "prefect", "nrf"]
VERTICAL = ["idm", "participant-ran", "participant-shop"]
# The flow, the line of progress after which the victim dies, and the victims.
PLAN = [
    (("align", "churn"), "shop: ", [*EVERY_FLOW, *VERTICAL]),
    (("train", "churn"), "Growing", [*EVERY_FLOW, *VERTICAL, "coordinator", "mtlf", "anlf"]),
    (("predict", "churn"), "shop: ", [*EVERY_FLOW, *VERTICAL, "mtlf"]),
    (
        ("train", "quality"),
        "Rounds",
        [*EVERY_FLOW, "participant-north", "coordinator", "mtlf", "anlf"],
    ),
]
QUICK = {("align", "churn", "idm"), ("train", "quality", "run")}
CASES = [
    pytest.param(
        flow,
        stage,
        victim,
        id="-".join([*flow, victim]),
        marks=[] if (*flow, victim) in QUICK else [pytest.mark.long],
    )
    for flow, stage, victims in PLAN
    for victim in victims
]


def essence(folder, flow):
    """Runs the flow, and gives what must not depend on how that went."""
    result = run(folder, *flow)
    if "vertical" in result:  # The published figures carry noise; the label holder's do not.
        report = report_name("churn", result["vertical"]["vfl_corr_id"])
        return json.loads((folder / ".nwfed/participant-shop" / report).read_text())
    exact = {key: result.get(key) for key in ("intersection", "rows", "scored")}
    return exact | {"accuracy": result.get("training", {}).get("accuracy")}


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.mark.parametrize(("flow", "stage", "victim"), CASES)
def test_the_rerun_gives_the_right_result(up, undisturbed, flow, stage, victim):
    if flow not in undisturbed:
        if flow[0] == "predict":
            run(up.folder, "train", flow[1])
        undisturbed[flow] = essence(up.folder, flow)
    assert any(undisturbed[flow].values())

    running = launch(up.folder, "run", *flow)
    assert any(stage in line for line in running.stderr)
    pid = running.pid if victim == "run" else pid_of(up.folder, victim)
    os.kill(pid, signal.SIGKILL)
    _, errors = running.communicate(timeout=300)
    assert "unexpected" not in errors
    if victim != "run":
        until(lambda: pid_of(up.folder, victim) != pid and is_ready(up.folder / ".nwfed" / victim))

    assert essence(up.folder, flow) == undisturbed[flow]
    nwfed(up.folder, "audit", "verify")


@pytest.mark.long
@pytest.mark.parametrize("deployment", ["audit/mapping-log", "rotate-key/churn"])
def test_the_vaults_flows_run_again_after_its_death(up, deployment):
    pid = pid_of(up.folder, "idm")
    os.kill(pid, signal.SIGSTOP)  # Holds the run at its first call.
    run_id = up.trigger(deployment)
    until(lambda: up.of_run("task_runs", run_id))
    os.kill(pid, signal.SIGKILL)
    up.ending(run_id)
    until(lambda: pid_of(up.folder, "idm") != pid and is_ready(up.folder / ".nwfed/idm"))

    assert up.ending(up.trigger(deployment)) == "COMPLETED"
    nwfed(up.folder, "audit", "verify")
