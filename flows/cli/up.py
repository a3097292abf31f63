"""`nwfed up`."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from flows.cli.options import DEFAULT_CONFIG, ConfigOption, load
from infra.errors import InputError
from infra.roles import Kind, Role

if TYPE_CHECKING:
    from flows.services.supervisor import Service
    from infra.config.project import Project


def up(*, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Run all local roles, the Prefect server and the deployments, until Ctrl-C."""
    supervise(load(config), lambda project: [*flow_services(project), *project.local_roles])


def flow_services(project: Project) -> list[Service]:
    from flows.services.supervisor import LAUNCHER, PREFECT, RUNNER

    coordinator = project.role(Kind.COORDINATOR)
    if not project.is_local(coordinator):
        return []
    return [*([] if project.coordinator.prefect_url else [PREFECT]), RUNNER, LAUNCHER, coordinator]


def supervise(project: Project, wanted: Callable[[Project], list[Service]]) -> None:
    """Keep the wanted services up, following the file as it changes."""
    from flows.cli.terminal import err
    from flows.services.process import sole_process
    from flows.services.supervisor import Supervisor

    if not wanted(project):
        raise InputError(f"{project.path} puts every role elsewhere")
    supervisor = Supervisor(project)
    with sole_process(project.state / "supervisor") as ready, suppress(KeyboardInterrupt):
        try:
            supervisor.start(wanted(project))
            supervisor.wait_until_ready()
            ready()
            _announce(project, wanted(project))
            while True:
                time.sleep(1)
                before = _placed(supervisor.project, wanted)
                with suppress(InputError):  # Mid-edit; the roles log what is wrong.
                    supervisor.project = load(project.path)
                now = _placed(supervisor.project, wanted)
                supervisor.stop(keep=dict(before.items() & now.items()))
                supervisor.start(now)
                if now != before:
                    print(f"The file has changed. Running: {', '.join(map(str, now))}", flush=True)
                supervisor.restart_the_dead(err.print)
        finally:
            supervisor.stop()


def _placed(project: Project, wanted: Callable[[Project], list[Service]]) -> dict[Service, object]:
    """Each service, with the keys that a running role cannot follow."""
    keys = {"address", "listen", "h2c_listen"}
    return {
        service: isinstance(service, Role)
        and project.section(service).model_dump_json(include=keys)
        for service in wanted(project)
    }


def _announce(project: Project, services: list[Service]) -> None:
    from flows.orchestrator import settings
    from flows.services.supervisor import RUNNER

    lines = [f"Running: {', '.join(map(str, dict.fromkeys(services)))}"]
    lines.append(f"Logs:    {project.state}/*/log.jsonl")
    if RUNNER in services:
        lines.append(f"Prefect: {settings.ui_url(project)}")
        if not project.coordinator.prefect_url:
            lines.append(f"Log in with the whole line in {settings.home(project) / 'login'}")
    print(*lines, "Press Ctrl-C to stop.", sep="\n", flush=True)
