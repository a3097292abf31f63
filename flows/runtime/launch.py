"""Starts a run in a process of its own, so that it can be cancelled or killed alone.

The caller never imports Prefect, which takes seconds and reads its settings from the environment.
Under `nwfed up` the launcher forks that process, with all imports done; otherwise it starts cold.
"""

import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from flows.runtime.events import Event, Request, Result
from flows.services.process import STOP_SECONDS
from flows.services.supervisor import LAUNCHER, log_file
from infra.config.project import Project
from infra.errors import NwfedError
from infra.storage.files import private_folder


def run(project: Project, request: Request, show: Callable[[Event], None]) -> Result:
    """Closing the connection, as Ctrl-C or the caller's death does, interrupts the run."""
    line = request.model_dump_json(fallback=lambda number: number.tolist())  # One of NumPy's.
    with _connection(project) as connection, connection.makefile("rb") as lines:
        try:
            with suppress(ConnectionError):
                connection.sendall(line.encode() + b"\n")
                for event in map(Event.model_validate_json, lines):
                    if event.result:
                        return event.result
                    if event.failure:
                        raise event.failure.error()
                    show(event)
        except KeyboardInterrupt:
            with suppress(OSError):  # It must tell the participants before they are stopped.
                connection.shutdown(socket.SHUT_WR)
                connection.settimeout(STOP_SECONDS)
                lines.read()
            raise
    raise NwfedError(f"the run's process died; see {log_file(project, LAUNCHER)}")


@contextmanager
def socket_path(project: Project) -> Iterator[str]:
    """The launcher's socket, through a link, since a socket's path holds only about 100 bytes."""
    with TemporaryDirectory() as short:
        link = Path(short, "launcher")
        link.symlink_to(private_folder(project.state / LAUNCHER))
        yield str(link / f"{project.path.name[-32:]}.socket")


@contextmanager
def _connection(project: Project) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as warm:
        with socket_path(project) as path:
            is_up = warm.connect_ex(path) == 0
        if is_up:
            yield warm
            return
    ours, theirs = socket.socketpair()
    with theirs, log_file(project, LAUNCHER).open("ab") as log:
        # -P: a folder called `idm` or `flows` among the user's data must not shadow ours.
        command = [sys.executable, "-P", "-m", "flows.runtime.run_process"]
        process = subprocess.Popen(
            [*command, project.path],
            stdin=theirs.fileno(),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    with process, ours:  # It ends by itself once the connection is closed.
        yield ours
