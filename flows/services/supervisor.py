"""Starts, restarts and stops this machine's services, each as a process of its own."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from flows.services.process import STOP_SECONDS, SUPERVISED, is_ready
from infra.config.project import Project
from infra.errors import InputError, NwfedError
from infra.roles import Kind, Role
from infra.storage.files import locked, private_folder

PREFECT, RUNNER, LAUNCHER = "prefect", "runner", "launcher"
Service = Role | str
_START_SECONDS = 600
_RESTART_PAUSE = 2
_LOG_BYTES = 50 * 2**20
_LESS_MEMORY = {"MALLOC_ARENA_MAX": "2"}  # Or glibc keeps every thread's freed buffers.


def label(service: Service) -> str:
    return service if isinstance(service, str) else service.label


def is_up(project: Project, service: Service) -> bool:
    return is_ready(project.state / label(service))


def log_file(project: Project, service: Service) -> Path:
    return project.state / label(service) / "log.jsonl"


@dataclass
class _Child:
    process: subprocess.Popen[bytes]
    started: float
    log_offset: int


class Supervisor:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._children: dict[Service, _Child] = {}

    def start(self, services: Iterable[Service]) -> None:
        from infra.trust import authorities  # Slow to import, and most runs start nothing.

        for role in self.project.local_roles:
            authorities.ensure(self.project, role.organisation)
        for service in services:
            if service not in self._children:
                self._children[service] = self._spawn(service)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while starting := [s for s in self._children if not is_up(self.project, s)]:
            for service in starting:
                if self._children[service].process.poll() is not None:
                    raise self._failure(service)
            if time.monotonic() > deadline:
                log = log_file(self.project, starting[0])
                raise NwfedError(f"{starting[0]} did not start in {_START_SECONDS} s; see {log}")
            time.sleep(0.05)

    def restart_the_dead(self, report: Callable[[str], None]) -> None:
        for service, child in self._children.items():
            rested = time.monotonic() - child.started > _RESTART_PAUSE
            if child.process.poll() is not None and rested:
                report(f"{self._failure(service)}\nStarting it again.")
                _end(child.process, 0)
                self._children[service] = self._spawn(service)

    def stop(self, keep: Iterable[Service] = ()) -> None:
        leaving = self._children.keys() - set(keep)
        # Runs report their end to Prefect, and roles deregister, so those two go last.
        last = {s for s in leaving if label(s) in (PREFECT, Kind.NRF)}
        for wave in (leaving - last, last):
            processes = [self._children.pop(service).process for service in wave]
            for process in processes:
                process.terminate()
            deadline = time.monotonic() + STOP_SECONDS
            for process in processes:
                _end(process, deadline - time.monotonic())

    def _spawn(self, service: Service) -> _Child:
        log = log_file(self.project, service)
        private_folder(log.parent)
        if log.exists() and log.stat().st_size > _LOG_BYTES:
            log.replace(log.with_suffix(".old"))
        # -P: a folder called `idm` or `flows` among the user's data must not shadow ours.
        command = [sys.executable, "-P", "-m", "flows", "serve", *str(service).split()]
        with log.open("ab") as output:
            process = subprocess.Popen(
                [*command, "--config", str(self.project.path)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**_LESS_MEMORY, **os.environ, SUPERVISED: "1"},
                start_new_session=True,
            )
            return _Child(process, time.monotonic(), output.tell())

    def _failure(self, service: Service) -> NwfedError:
        child, log = self._children[service], log_file(self.project, service)
        said = log.read_bytes()[child.log_offset :].decode(errors="replace")
        _, marker, cause = said.rpartition("nwfed: ")
        kind = InputError if child.process.returncode == InputError.exit_status else NwfedError
        return kind(f"{service} stopped: {cause.strip() if marker else f'see {log}'}")


def _end(process: subprocess.Popen[bytes], grace_seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(max(grace_seconds, 0))
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # Whatever it started goes with it.
    process.communicate()


@dataclass
class _Use:
    """This process's use of one project. A block that stopped its own services would wait for
    ever on the shared lock of the block around it, so the last to end stops them all.
    """

    blocks: int = 0
    supervisors: list[Supervisor] = field(default_factory=list)


_uses: dict[Path, _Use] = {}
_uses_lock = threading.Lock()


@contextmanager
def running(project: Project, services: Iterable[Service]) -> Iterator[None]:
    """Have those of the services up that belong on this machine, and stop what we started."""
    local = [s for s in services if isinstance(s, str) or project.is_local(s)]
    users = private_folder(project.state).resolve() / "users.lock"
    with _uses_lock:
        (use := _uses.setdefault(users, _Use())).blocks += 1
    try:
        with locked(users, shared=True):
            if missing := [s for s in local if not is_up(project, s)]:
                use.supervisors.append(supervisor := Supervisor(project))
                supervisor.start(missing)
                supervisor.wait_until_ready()
            yield
    finally:
        with _uses_lock:
            use.blocks -= 1
            started = [] if use.blocks else _uses.pop(users).supervisors
        # Another command may be using what we started.
        waits = started and not isinstance(sys.exception(), KeyboardInterrupt)
        with locked(users) if waits else nullcontext():
            for supervisor in reversed(started):
                supervisor.stop()
