"""A network under `nwfed up`, operated through Prefect's UI and API."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from flows.services.process import is_ready
from tests.product.driver import (
    ENVIRONMENT,
    edited,
    launch,
    logged_in,
    nwfed,
    pid_of,
    processes_of,
    run,
)
from tests.support import until

pytestmark = pytest.mark.slow


def restart_runner(up):
    before = pid_of(up.folder, "runner")
    os.kill(before, signal.SIGKILL)
    until(lambda: pid_of(up.folder, "runner") != before and is_ready(up.folder / ".nwfed/runner"))


def test_prefect_wants_its_password_and_everything_stays_on_loopback(up):
    assert up.url in up.log.read_text()
    assert httpx.post(f"{up.url}/api/flow_runs/filter", json={}).status_code == 401
    assert httpx.get(f"{up.url}/docs").status_code == 404
    with pytest.raises(httpx.HTTPStatusError, match="404"):
        up.api("GET", "/collections/views/aggregate-worker-metadata")
    sockets = [s for process in processes_of(up.folder) for s in process.net_connections()]
    assert {end.ip for s in sockets for end in (s.laddr, s.raddr) if end} == {"127.0.0.1"}


def test_a_hundred_triggers_sent_twice_make_a_hundred_runs(up):
    path = f"/deployments/{up.deployment('rotate-key/churn')['id']}/create_flow_run"
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2099-01-01T00:00:00Z"}}
    bodies = [{"idempotency_key": f"key-{n // 2}", "state": later} for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        ids = [made["id"] for made in pool.map(lambda body: up.api("POST", path, body), bodies)]

    assert ids[::2] == ids[1::2]
    assert up.api("POST", "/flow_runs/count", {"flows": {"name": {"any_": ["rotate-key"]}}}) == 100


def test_a_log_closes_with_the_result_or_says_the_cause_once(up):
    def log_of_run(run_id, last):
        def lines():
            return [line["message"] for line in up.of_run("logs", run_id)]

        up.ending(run_id)
        until(lambda: last in lines()[-1])
        return "\n".join(lines())

    log_of_run(up.trigger("align/churn"), f"{up.truth.common.height:,} subscribers are common")
    with edited(up, 'label = "churn"', 'label = "chrun"'):
        run_id = up.trigger("align/churn")
        log = log_of_run(run_id, "chrun")
    assert (up.state(run_id), log.count("chrun"), "Traceback" in log) == ("FAILED", 1, False)
    report = (up.folder / f".nwfed/coordinator/reports/{run_id}.html").read_text()
    assert all(text in report for text in ("The run failed", "chrun", run_id))


def test_a_restart_keeps_what_the_ui_set_and_the_upcoming_runs(up):
    def upcoming():
        found = up.api("POST", "/flow_runs/filter", {"deployments": {"id": {"any_": [own["id"]]}}})
        return {run["id"] for run in found}

    own = up.deployment("predict/churn")
    edits = {"tags": ["mine"], "description": "Mine", "paused": False, "concurrency_limit": 2}
    up.api("PATCH", f"/deployments/{own['id']}", edits)
    path = f"/deployments/{own['id']}/schedules"
    (schedule,) = up.api("POST", path, [{"schedule": {"cron": "0 4 * * *"}}])
    before = until(upcoming)
    restart_runner(up)

    after = up.deployment("predict/churn")
    assert (after["tags"], after["description"]) == (["mine"], "Mine")
    assert after["global_concurrency_limit"]["limit"] == 2
    assert before <= upcoming()
    up.api("DELETE", f"{path}/{schedule['id']}")


def test_a_second_project_on_the_same_prefect_has_deployments_of_its_own(up, tmp_path):
    def deployments():
        pages = (up.api("POST", "/deployments/filter", {"offset": at}) for at in (0, 200))
        return {found["id"]: found["name"] for page in pages for found in page}

    def serve_other(studies):
        own = f'[coordinator]\nprefect_url = "{up.url}/api"\n'
        (tmp_path / "nwfed.toml").write_text(own + studies)
        env = ENVIRONMENT | {"PREFECT_API_AUTH_STRING": up.login}
        runner = launch(tmp_path, "serve", "runner", env=env)
        until(lambda: is_ready(tmp_path / ".nwfed/runner") or runner.poll())
        runner.terminate()
        runner.communicate()

    first, flow = deployments(), up.deployment("align/churn")["flow_id"]
    # These sort first, and so push everything else to the listing's second page.
    fillers = [
        up.api("POST", "/deployments/", {"name": f"a{n}", "flow_id": flow})["id"]
        for n in range(200)
    ]
    serve_other((up.folder / "nwfed.toml").read_text())
    added = deployments().keys() - first.keys() - set(fillers)
    assert len(added) == len([name for name in first.values() if name != "two"])

    serve_other("")
    assert deployments().keys() == {*first, *fillers}
    for filler in fillers:
        up.api("DELETE", f"/deployments/{filler}")


def test_the_files_schedule_follows_its_line_and_leaves_the_uis_alone(up):
    def crons():
        return {s["slug"]: s["schedule"]["cron"] for s in up.api("GET", path)}

    path = f"/deployments/{up.deployment('train/quality_lab')['id']}/schedules"
    (by_hand,) = up.api("POST", path, [{"schedule": {"cron": "0 1 29 2 *"}}])
    head = "[studies.quality_lab]\n"
    with edited(up, head, f'{head}schedule = "0 2 29 2 *"\n'):
        until(lambda: crons() == {None: "0 1 29 2 *", "nwfed-toml": "0 2 29 2 *"})
        with edited(up, '"0 2 29', '"0 3 29'):
            until(lambda: crons().get("nwfed-toml") == "0 3 29 2 *")
    until(lambda: "nwfed-toml" not in crons(), seconds=60)
    assert [schedule["id"] for schedule in up.api("GET", path)] == [by_hand["id"]]


def test_deployments_go_with_their_study_unless_scheduled_in_the_ui(up):
    def flows_of_the_study():
        found = up.api("POST", "/deployments/filter", {"deployments": {"name": {"any_": ["two"]}}})
        return {deployment["entrypoint"].rpartition(".")[2] for deployment in found}

    study = '[studies.two]\nkind = "vertical"\ndatasets = ["core.usage", "shop.customers"]\n'
    with edited(up, "[studies.churn]", f"{study}[studies.churn]"):
        until(lambda: len(flows_of_the_study()) == 4)
        path = f"/deployments/{up.deployment('align/two')['id']}/schedules"
        up.api("POST", path, [{"schedule": {"cron": "0 3 29 2 *"}}])
    restart_runner(up)
    assert flows_of_the_study() == {"align"}


def test_of_the_runs_that_a_schedule_missed_only_the_latest_is_made_up(up):
    def overdue(day, *tags):
        details = {"scheduled_time": f"2020-01-0{day}T00:00:00Z"}
        state = {"type": "SCHEDULED", "state_details": details}
        return up.trigger("audit/mapping-log", state=state, tags=tags)

    runner = psutil.Process(pid_of(up.folder, "runner"))
    runner.suspend()
    runs = [overdue(1), *(overdue(day, "auto-scheduled") for day in (2, 3, 4))]
    runner.kill()

    until(lambda: up.state(runs[0]) == up.state(runs[3]) == "COMPLETED")
    assert [up.state(run_id) for run_id in runs[1:3]] == ["CANCELLED", "CANCELLED"]


def test_the_users_own_prefect_needs_its_login_and_stores_no_result(up):
    own = f'[coordinator]\nprefect_url = "{up.url}/api"\n[idm]\n'
    (up.folder / "own.toml").write_text(
        (up.folder / "nwfed.toml").read_text().replace("[idm]\n", own)
    )
    command, storage = ("run", "align", "churn", "--config", "own.toml"), up.folder / "results"
    refused = nwfed(up.folder, *command, status=2)
    assert "answers 401; check the address, and the login" in refused.stderr

    settings = {
        "PREFECT_API_AUTH_STRING": up.login,
        "PREFECT_RESULTS_PERSIST_BY_DEFAULT": "true",
        "PREFECT_LOCAL_STORAGE_PATH": str(storage),
    }
    result = json.loads(nwfed(up.folder, *command, "--json", env=ENVIRONMENT | settings).stdout)
    assert up.state(result["run_id"]) == "COMPLETED"
    assert list(storage.rglob("*")) == []


def test_the_audit_flow_leaves_its_checkpoint(up):
    run_id = up.trigger("audit/mapping-log")
    assert up.ending(run_id) == "COMPLETED"
    (report,) = (a["data"] for a in up.of_run("artifacts", run_id) if a["type"] == "markdown")
    assert "records verify" in report
    assert "Signature" in report


@pytest.mark.long
def test_the_audit_flow_names_its_damaged_checkpoint(up):
    assert up.ending(up.trigger("audit/mapping-log")) == "COMPLETED"
    whole = (saved := up.folder / ".nwfed/coordinator/audit-checkpoint.json").read_bytes()
    for content in (b"", whole[:50], whole.replace(b'"seq":', b'"seq":1')):
        saved.write_bytes(content)
        assert up.ending(run_id := up.trigger("audit/mapping-log")) == "FAILED"
        assert str(saved) in up.api("GET", f"/flow_runs/{run_id}")["state"]["message"]
    saved.write_bytes(whole)


def test_a_schedule_from_the_ui_fires_and_survives_a_restart(up, browser):
    page, hosts = logged_in(up, browser), set()
    page.on("response", lambda response: hosts.add(urlsplit(response.url).hostname))
    deployment = up.deployment("train/quality")["id"]
    page.goto(f"{up.url}/v2/deployments/deployment/{deployment}")
    page.get_by_role("button", name="Schedule", exact=True).click()
    page.get_by_role("textbox", name="Value").fill("15")
    page.get_by_role("combobox", name="Interval").click()
    page.get_by_role("option", name="Seconds").click()
    with page.expect_response("**/schedules") as saved:
        page.get_by_role("button", name="Save").click()
    (made,) = saved.value.json()
    completed = {
        "deployments": {"id": {"any_": [deployment]}},
        "flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
    }
    fired = until(lambda: up.api("POST", "/flow_runs/filter", completed))[0]

    page.goto(f"{up.url}/v2/runs/flow-run/{fired['id']}")
    page.get_by_role("tab", name="Task Runs").click()
    page.get_by_role("link", name="Run federated rounds").wait_for()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("training-of-quality").click()
    picture = page.get_by_role("img", name="Accuracy by round")
    until(lambda: picture.evaluate("image => image.naturalWidth") == 480)
    assert hosts - {None} == {"127.0.0.1"}

    up.restart()
    page.goto(f"{up.url}/v2/deployments/deployment/{deployment}")
    page.get_by_text("Every 15 seconds").first.wait_for()
    (schedule,) = up.deployment("train/quality")["schedules"]
    assert (schedule["id"], schedule["active"]) == (made["id"], True)
    up.api("DELETE", f"/deployments/{deployment}/schedules/{schedule['id']}")


def test_a_dead_role_is_restarted_and_a_killed_supervisor_leaves_nothing(up):
    victim = pid_of(up.folder, "participant-core")
    psutil.Process(victim).kill()
    until(lambda: pid_of(up.folder, "participant-core") != victim)
    assert run(up.folder, "align", "churn")["intersection"] == up.truth.common.height

    up.process.kill()
    until(lambda: not processes_of(up.folder))
