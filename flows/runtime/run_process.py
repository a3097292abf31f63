"""A run's process from the inside, and the launcher that forks one for each connection."""

import os
import signal
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flows.orchestrator import settings
from flows.runtime import loading
from flows.runtime.events import Event, Failure, Request
from flows.runtime.launch import socket_path
from flows.services.process import STOP_SECONDS
from infra.config.project import Project, load
from infra.errors import NwfedError
from infra.runtime.threads import in_background


def serve_launcher(project: Project, ready: Callable[[], None]) -> None:
    from flows.orchestrator import execution

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            server.socket.close()
            _answer(project, self.request)

    execution.preload()
    with socket_path(project) as path:
        Path(path).unlink(missing_ok=True)
        server = _Launcher(path, Handler)
    with server:
        ready()
        server.serve_forever()


class _Launcher(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = 128


def _answer(project: Project, connection: socket.socket) -> None:
    """The last event is held back until Prefect has recorded the run's end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    lock, finished = threading.Lock(), threading.Event()
    last: list[Event] = []

    def send(event: Event) -> None:
        with lock, suppress(OSError):
            connection.sendall(event.model_dump_json().encode() + b"\n")

    def tell(event: Event) -> None:
        (last.append if event.result or event.failure else send)(event)

    def interrupt_when_closed() -> None:
        with suppress(OSError):
            connection.recv(1)
        if not finished.is_set():
            os.kill(os.getpid(), signal.SIGINT)
        time.sleep(STOP_SECONDS - 1)
        os._exit(1)

    request = Request.model_validate_json(connection.makefile("rb").readline())
    in_background(interrupt_when_closed)
    from flows.orchestrator import execution

    loading.end()
    try:
        state = execution.execute(project, request, tell)
        if not last:  # The flow's own code never ran, as with a wrong parameter.
            raise NwfedError((state and state.message) or "Prefect did not start the run")
    except Exception as error:  # noqa: BLE001 - Its text could quote anything.
        last.append(Event(failure=Failure.of(error)))
    finally:
        finished.set()
        for event in last[:1]:
            send(event)
        execution.flush()


def _start_cold(config: str) -> None:
    loading.begin()
    project = load(Path(config))
    with settings.applied(project), suppress(KeyboardInterrupt):
        _answer(project, socket.socket(fileno=sys.stdin.fileno()))


if __name__ == "__main__":
    _start_cold(sys.argv[1])
