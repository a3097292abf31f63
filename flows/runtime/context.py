"""What every flow runs inside: named tasks, progress, one run of a study at a time, a report.

All that is said here is visible to every Prefect user, so only counts and names are.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, State, flow, get_run_logger, task
from prefect.artifacts import Artifact, MarkdownArtifact
from prefect.exceptions import Pause
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Crashed, Failed

from flows.orchestrator import liveness
from flows.orchestrator.settings import CONFIG_VARIABLE
from flows.reports.page import Section, as_html, as_markdown
from flows.runtime.events import Event, Failure, Result
from flows.runtime.monitor import Monitor, Stopped
from infra.config.project import load
from infra.errors import CancelledError, describe, panics_as_errors
from infra.node import Node
from infra.roles import Kind
from infra.runtime import logs, traffic
from infra.runtime.health import checking_health
from infra.runtime.runs import Run
from infra.storage.files import locked, write_private
from infra.storage.retention import expired

Takes = ParamSpec("Takes")
Value = TypeVar("Value")
# Whoever started the run and waits for it, such as `nwfed run`.
listener: ContextVar[Callable[[Event], None]] = ContextVar("listener", default=lambda event: None)
_title: ContextVar[str] = ContextVar("title")


def named_flow(name: str, title: str) -> Callable[[Callable[Takes, Result]], Flow[Takes, State]]:
    """`title` may name parameters, as in "Training of {study}".

    The flow returns its final state. Were it to raise, Prefect would log a traceback for each
    layer, and the text of a foreign exception could quote anything.
    """

    def decorate(body: Callable[Takes, Result]) -> Flow[Takes, State]:
        @wraps(body)
        def concluded(*args: Takes.args, **options: Takes.kwargs) -> State:
            _title.set(title.format_map(flow_run.parameters))
            try:
                result = body(*args, **options)
            except (Exception, Stopped, Pause, KeyboardInterrupt) as error:  # noqa: BLE001
                return _ended_by(error)
            get_run_logger().info("%s", result.outcome)
            listener.get()(Event(result=result))
            return Completed(message=result.outcome)

        # Said outright, or Prefect stores every result once its server has a default storage.
        return flow(name=name, persist_result=False)(concluded)

    return decorate


def _ended_by(error: BaseException) -> State:
    state: State
    if isinstance(error, Pause) or (isinstance(error, Stopped) and not error.cancelled):
        text = "Paused. Once resumed in the UI, the run goes on from its last finished round."
        get_run_logger().info(text)
        listener.get()(Event(failure=Failure.of(CancelledError(text))))
        raise Pause(text)
    if isinstance(error, Exception):
        state, failure = Failed(message=describe(error)), Failure.of(error)
    else:
        state = Cancelled() if isinstance(error, Stopped) else Crashed()
        state.message = f"the run was {'cancelled' if state.is_cancelled() else 'interrupted'}"
        failure = Failure.of(CancelledError(state.message))
    get_run_logger().error("%s: %s", state.name, state.message)
    listener.get()(Event(failure=failure))
    return state


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect would repeat our closing line for the flow, and for the task that failed."""
    return not str(record.msg).startswith("Finished in state")


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_is_news)


class FlowContext:
    def __init__(self, node: Node, run_id: str, sizes: list[int]) -> None:
        self.node = node
        self.run = Run(run_id, self._progress, self._note, self._warn)
        self.monitor = Monitor(run_id)
        self._sizes = sizes
        self._tell = listener.get()
        self._log = get_run_logger()
        self._warnings: list[str] = []
        self._began, self._clock = datetime.now(UTC), time.perf_counter()
        self._report = node.folder / "reports" / f"{run_id}.html"
        self._reported = False

    def step(self, name: str, work: Callable[[], Value]) -> Value:
        """Run `work` as a task. Prefect sees neither its arguments, nor its value or error."""
        values: list[Value] = []
        errors: list[BaseException] = []

        def guarded() -> State:
            try:
                values.append(work())
            except BaseException as error:  # noqa: BLE001 - It is raised again below.
                errors.append(error)
                return Failed() if isinstance(error, Exception) else Cancelled()
            return Completed()

        self._progress(name, 0, 0)
        task(name=name, task_run_name=name, persist_result=False)(guarded)(return_state=True)
        if errors:
            raise errors[0]
        return values[0]

    @contextmanager
    def exclusive(self, study: str) -> Iterator[None]:
        """Prefect's own limits outlive a killed run and fail a long one; this lock does neither."""
        project = self.node.project
        roles = [*map(project.participant, project.study(study).members)]
        roles += [project.role(Kind.IDM)] if project.study(study).kind == "vertical" else []
        with checking_health(self.node, roles, self.run), ExitStack() as stack:
            waiting = False
            while True:
                try:
                    stack.enter_context(locked(self.node.folder / f"{study}.study", wait=False))
                    break
                except BlockingIOError:
                    if not waiting:
                        self._note(f"Waiting for the other run of {study} to end.")
                    waiting = True
                    time.sleep(0.2)
            yield

    def finish(self, outcome: str, values: dict[str, Any], sections: Sequence[Section]) -> Result:
        """`outcome` is the one line that closes the run's log."""
        values = {
            "seconds": round(time.perf_counter() - self._clock, 3),
            **values,
            "bytes_sent": sum(self._sizes),
            "warnings": self._warnings,
            "run_id": self.run.id,
            "report": str(self._report),
        }
        Artifact(type="result", description="The result as JSON", data=values).create()
        return Result(values, self._publish(sections), self._report, outcome)

    def report_failure(self, error: Exception) -> None:
        if not self._reported:
            with suppress(Exception):  # The run's own error says more, as on a full disk.
                self._publish([Section("The run failed", describe(error))])
        self._tell(Event(note=f"Report: {self._report}"))

    def _publish(self, sections: Sequence[Section]) -> Sequence[Section]:
        if self._warnings:
            sections = [*sections[:1], Section("Warnings", items=self._warnings), *sections[1:]]
        title, byline = _title.get(), f"{self._began:%Y-%m-%d %H:%M} UTC, run {self.run.id}"
        write_private(self._report, as_html(title, byline, sections).encode())
        self._reported = True
        key = "".join(c if c.isascii() and c.isalnum() else "-" for c in title.lower())
        markdown = as_markdown(title, byline, sections)
        MarkdownArtifact(key=key, markdown=markdown, description="The run's report").create()
        return sections

    def _note(self, text: str) -> None:
        self._log.info("%s", text)
        self._tell(Event(note=text))

    def _warn(self, text: str) -> None:
        self._warnings.append(text)
        self._log.warning("%s", text)
        self._tell(Event(warning=text))

    def _progress(self, stage: str, done: int, total: int) -> None:
        self._tell(Event(progress=(stage, done, total)))
        self.monitor.update(stage, done, total)


@contextmanager
def flow_context() -> Iterator[FlowContext]:
    project, run_id = load(Path(os.environ[CONFIG_VARIABLE])), str(flow_run.id)
    coordinator = Node(project, project.role(Kind.COORDINATOR))
    with closing(coordinator) as node, traffic.counting() as sizes:
        token, context = logs.run_id.set(run_id), FlowContext(node, run_id, sizes)
        try:
            liveness.mark_alive(project, run_id)
            liveness.conclude_abandoned(project)
            for report in expired(node.folder, "reports/*.html", project.keep_days):
                report.unlink(missing_ok=True)
            with context.monitor.running(), panics_as_errors():
                yield context
        except Exception as error:
            context.report_failure(error)
            raise
        finally:
            logs.run_id.reset(token)
