from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from multiprocessing import get_context
from types import SimpleNamespace
from uuid import UUID

from flows.orchestrator.settings import NO_TELEMETRY

DEPLOYMENTS = [UUID(int=number) for number in range(3)]


class Pages:
    """Like PostgreSQL, it orders runs that tie differently for each page."""

    def __init__(self, runs):
        self.runs, self.skipped = runs, []

    def read_flow_runs(self, flow_run_filter, sort, offset):
        key = sort.value.removesuffix("_DESC").lower()
        self.runs.reverse()
        self.runs.sort(key=lambda run: getattr(run, key), reverse=True)
        return self.runs[offset : offset + 200]

    def set_flow_run_state(self, run_id, state):
        self.skipped.append(run_id)


def skipped_of(count):
    from flows.orchestrator import backlog

    latest = datetime(2020, 1, 1, tzinfo=UTC)
    runs = [
        SimpleNamespace(
            id=UUID(int=number),
            parameters={},
            deployment_id=DEPLOYMENTS[number % 3],
            expected_start_time=latest - timedelta(hours=number // 3),
        )
        for number in range(count)
    ]
    backlog.skip_missed(client := Pages(runs), DEPLOYMENTS)
    return sorted(run_id.int for run_id in client.skipped)


def test_each_missed_run_but_the_latest_is_skipped_once_across_pages(monkeypatch, tmp_path):
    for name, value in (NO_TELEMETRY | {"PREFECT_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    # Prefect keeps the settings that it was imported with, so it stays out of this process.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(skipped_of, 210).result() == [*range(3, 210)]
