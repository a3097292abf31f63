"""Runs that are cancelled, deleted, paused or killed, or that lose Prefect."""

import json
import os
import re
import signal
import time
from contextlib import contextmanager

import pytest

from infra.runtime.jobs import UNWATCHED_SECONDS
from infra.storage.files import is_locked
from tests.product.driver import (
    edited,
    launch,
    logged_in,
    pid_of,
)
from tests.support import until

pytestmark = pytest.mark.slow


@contextmanager
def frozen(up, label):
    """Holds a run in the middle of its work."""
    os.kill(pid_of(up.folder, label), signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid_of(up.folder, label), signal.SIGCONT)


def growing_trees(up):
    run_id = up.trigger("train/churn")
    until(lambda: any("trees" in (a["description"] or "") for a in up.of_run("artifacts", run_id)))
    return run_id


def choose(up, page, run_id, action):
    page.goto(f"{up.url}/v2/runs/flow-run/{run_id}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action).click()
    page.get_by_role("dialog").or_(page.get_by_role("alertdialog")).get_by_role(
        "button", name=re.compile(f"^({action}|Confirm|Submit)")
    ).last.click()


def log_of(up, label):
    lines = (up.folder / ".nwfed" / label / "log.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_a_second_run_of_a_study_waits_and_a_killed_one_ends_as_crashed(up):
    with frozen(up, "idm"):
        first = launch(up.folder, "run", "align", "churn")
        until(lambda: is_locked(up.folder / ".nwfed/coordinator/churn.study"))
        (lock,) = filter(is_locked, (up.folder / ".nwfed/coordinator/running").iterdir())
        second = up.trigger("align/churn")
        until(lambda: any("Waiting for" in line["message"] for line in up.of_run("logs", second)))
        first.kill()
        first.communicate()

    assert up.ending(lock.name.partition(".")[0]) == "CRASHED"
    assert up.ending(second) == "COMPLETED"


def test_cancelling_a_run_of_the_command_line_in_the_ui_stops_the_participants(up, browser):
    page = logged_in(up, browser)
    with edited(up, "rounds = 4 ", "rounds = 500\npatience = 500 "):
        command = launch(up.folder, "run", "train", "churn")
        assert any("Growing" in line for line in command.stderr)
        (lock,) = filter(is_locked, (up.folder / ".nwfed/coordinator/running").iterdir())
        choose(up, page, run_id := lock.name.partition(".")[0], "Cancel")
        _, errors = command.communicate(timeout=60)
        until(
            lambda: any(
                line["run_id"] == run_id and "job stopped" in line["message"]
                for line in log_of(up, "participant-shop")
            ),
            seconds=20,  # An unwatched job would end by itself only after minutes.
        )
    assert (command.returncode, up.state(run_id)) == (1, "CANCELLED")
    assert errors.endswith("nwfed: the run was cancelled\n")


@pytest.mark.long
def test_deleting_a_run_stops_it(up):
    with edited(up, "rounds = 4 ", "rounds = 500\npatience = 500 "):
        command = launch(up.folder, "run", "train", "churn")
        try:
            assert any("Growing" in line for line in command.stderr)
            (lock,) = filter(is_locked, (up.folder / ".nwfed/coordinator/running").iterdir())
            up.api("DELETE", f"/flow_runs/{lock.name.partition('.')[0]}")
            _, errors = command.communicate(timeout=20)
        finally:
            command.kill()
    assert errors.endswith("nwfed: the run was cancelled\n")
    assert "Traceback" not in errors


def test_pause_stops_the_work_and_resume_continues_it(up, browser):
    def said(text):
        return any(text in line["message"] for line in up.of_run("logs", run_id))

    def trees_done():
        bars = (a["description"] for a in up.of_run("artifacts", run_id) if a["type"] == "progress")
        return any(re.search(r"trees: ([2-9]|\d\d+) of", bar or "") for bar in bars)

    page = logged_in(up, browser)
    with edited(up, "rounds = 4 ", "rounds = 25\npatience = 25 "):
        run_id = up.trigger("train/churn", name="my own name")
        until(trees_done)
        with frozen(up, "participant-core"):
            choose(up, page, run_id, "Pause")
            until(lambda: said("Paused"))
        assert not is_locked(up.folder / ".nwfed/coordinator/churn.study")
        assert up.state(run_id) == "PAUSED"

        choose(up, page, run_id, "Resume")
        assert up.ending(run_id) == "COMPLETED"
        until(lambda: said("Resumed after"))
    assert up.api("GET", f"/flow_runs/{run_id}")["name"] == "my own name"


@pytest.mark.long
def test_a_run_that_is_resumed_before_its_process_noticed_the_pause_goes_on(up):
    running = up.folder / ".nwfed/coordinator/running"

    def enter(state):
        up.api("POST", f"/flow_runs/{run_id}/set_state", {"state": state, "force": True})

    with edited(up, "rounds = 4 ", "rounds = 12\npatience = 12 "):
        command = launch(up.folder, "run", "train", "churn")
        assert any("Growing" in line for line in command.stderr)
        (lock,) = filter(is_locked, running.iterdir())
        run_id, pid, _ = lock.name.split(".")
        os.kill(int(pid), signal.SIGSTOP)
        enter({"type": "PAUSED"})
        enter({"type": "SCHEDULED", "state_details": {"scheduled_time": "2020-01-01T00:00:00Z"}})
        until(lambda: len(list(running.glob("*.run"))) == 2)
        os.kill(int(pid), signal.SIGCONT)
        assert "Paused" in command.communicate(timeout=60)[1]
        assert up.ending(run_id) == "COMPLETED"


def test_a_pause_whose_timeout_has_ended_resumes_as_the_dialog_says(up):
    def paused_until(end):
        later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2099-01-01T00:00:00Z"}}
        run_id = up.trigger("audit/mapping-log", state=later)
        state = {
            "type": "PAUSED",
            "state_details": {"pause_timeout": end, "pause_reschedule": True},
        }
        up.api("POST", f"/flow_runs/{run_id}/set_state", {"state": state, "force": True})
        return run_id

    waiting, ended = paused_until("2099-01-01T00:00:00Z"), paused_until("2020-01-01T00:00:00Z")
    assert (up.ending(ended), up.state(waiting)) == ("COMPLETED", "PAUSED")
    up.api("DELETE", f"/flow_runs/{waiting}")


@pytest.mark.long
def test_a_run_outlasts_a_silent_prefect(up):
    with edited(up, "rounds = 4 ", "rounds = 500\npatience = 500 "):
        run_id = growing_trees(up)
        with frozen(up, "prefect"):
            time.sleep(UNWATCHED_SECONDS + 10)
        until(lambda: up.state(run_id) != "RUNNING", seconds=500)
    assert up.state(run_id) == "COMPLETED"
