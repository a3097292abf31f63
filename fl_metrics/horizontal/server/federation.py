"""Secure sums over the participants of a study, as they fail, lag and return.

A sum is tried with the groups that are present in full. When a member fails, the attempt is given
up and all take new keys. The next attempt waits for it a while, then goes on without its group.
"""

import math
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Self, TypeVar

from fl_metrics.horizontal.messages import (
    AggregationAttempt,
    EventSubscription,
    Failure,
    Report,
    ReportInfo,
    TrainingTerms,
    TrainSubscription,
)
from fl_metrics.horizontal.queries import Opened, Query
from fl_metrics.horizontal.roster import groups_of
from fl_metrics.horizontal.server.member import Member
from fl_metrics.secure_sum.encoding import Sum
from fl_metrics.secure_sum.groups import MIN_ROWS, Participation, names
from fl_metrics.secure_sum.masking import SignedKey
from infra.errors import (
    CancelledError,
    InputError,
    NotFoundError,
    NwfedError,
    ParticipationDiffersError,
    UnreachableError,
)
from infra.http.failures import parse_problem
from infra.node import Node
from infra.roles import Role
from infra.runtime import traffic
from infra.runtime.inbox import Inbox
from infra.runtime.runs import Run
from infra.runtime.threads import ThreadPool

PROBE_SECONDS = 2.0
MAX_FAILURES = 3  # In one sum, before the member sits that sum out.
MAX_DELAYS = 2  # In one run, before the member sits out the rest of it.
# A member learns that it has no rows only in its first sum, which then counts as a small failure.
_MISSTATED = 0.25
_LEAST_TIMEOUT = 10
_RETRY_SECONDS = 0.2
_GONE = (UnreachableError, NotFoundError)  # Down, or restarted without the subscription.
# The last two come from a link between members. Whoever broke it is found by asking each.
_PASSING = (ParticipationDiffersError, UnreachableError, CancelledError)

Result = TypeVar("Result")


class _AbandonedError(Exception):
    def __init__(self, roles: Collection[Role], *, failures: float = 1, late: bool = False) -> None:
        self.roles, self.failures, self.late = roles, failures, late


def _problem(failures: dict[Role, Failure]) -> NwfedError:
    """A member that differs from the rest makes them all fail, but only it fails in its way."""
    alike = Counter(failure.detail for failure in failures.values())
    role, failure = min(failures.items(), key=lambda each: (alike[each[1].detail], each[0]))
    return _error(role, failure)


def _error(role: Role, failure: Failure) -> NwfedError:
    place = f" (in {failure.file})" if failure.file else ""
    return parse_problem(str(role), failure.status, failure.cause, failure.detail + place)


class Federation:
    """Leaving the context ends every subscription, whatever the reason."""

    def __init__(self, node: Node, study: str, training: str, run: Run) -> None:
        self._settings = settings = node.project.horizontal(study)
        self._groups = groups_of(node.project, study)
        self._run, self._organisation = run, node.role.organisation
        self._inbox = Inbox(node, self._groups.members)
        roles = self._groups.members
        request = TrainSubscription(
            mLEventSubscs=[EventSubscription(mLEvent=settings.analytics_id, mLEventFilter={})],
            notifUri=self._inbox.uri,
            notifCorreId=secrets.token_hex(16),
            mlCorreId=training,
            mLAccChkFlg=True,
            mLTrainRepInfo=ReportInfo(maxResTime=math.ceil(settings.round_timeout)),
        ).with_vendor(
            node.project, TrainingTerms(study=study, settings=settings, groups=self._groups.groups)
        )
        timeout = max(settings.dropout_wait, _LEAST_TIMEOUT)
        self._members = {role: Member(node, role, request, timeout) for role in roles}
        self._pool = ThreadPool(2 * len(roles))
        self._keys: dict[Role, SignedKey] = {}  # Not yet used.
        self._joining: dict[Role, Future[SignedKey]] = {}
        self._absent: dict[Role, str] = {}  # With the reason. Nobody waits for these again.
        self._delays: Counter[Role] = Counter()
        self._roster = roles
        self._empty: set[Role] = set()
        self._number = 0
        self._announced = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        cause = "FL_SUSPENDED" if error else "FL_FINISHED"
        wait([f for role, f in self._joining.items() if role not in self._absent], PROBE_SECONDS)
        partings = {r: self._pool.submit(m.unsubscribe, cause) for r, m in self._members.items()}
        wait([parting for role, parting in partings.items() if role not in self._absent])
        self._pool.shutdown(wait=False)

    def total(self, query: Query, among: Collection[Role] = ()) -> Opened:
        content = query.model_dump_json().encode()
        self._number = getattr(query, "number", self._number)
        failures = defaultdict[Role, float](float)
        while True:
            barred = {role for role, count in failures.items() if count >= MAX_FAILURES}
            barred |= {role for role, count in self._delays.items() if count >= MAX_DELAYS}
            self._gather_roster(barred | (self._members.keys() - among if among else set()))
            try:
                return self._attempt(query, content)
            except _AbandonedError as abandoned:
                self._keys.clear()
                for role in abandoned.roles:
                    failures[role] += abandoned.failures
                    self._delays[role] += abandoned.late
                    if abandoned.late:
                        self._absent[role] = f"{role} took over round_timeout"
                    elif failures[role] >= MAX_FAILURES:
                        self._absent[role] = f"{role} keeps failing"

    def _gather_roster(self, barred: set[Role]) -> None:
        """Get a key from all who answer, and settle the roster."""
        started, reasons = time.monotonic(), dict[Role, str]()
        while True:
            self._take_keys(reasons)
            missing = self._members.keys() - self._keys.keys() - barred
            for role in missing - self._joining.keys():
                self._joining[role] = self._pool.submit(self._members[role].subscribe)
            present = {role: key.standing for role, key in self._keys.items() if role not in barred}
            roster = self._groups.roster(present)
            awaited = missing - self._absent.keys() if roster else missing
            waited = time.monotonic() - started
            # A call in progress is not yet a failure; it has its own time-out.
            overdue = waited > self._settings.dropout_wait and awaited <= reasons.keys()
            if not awaited or overdue:
                break
            self._announce(awaited, waited)
            wait([self._joining[role] for role in awaited], PROBE_SECONDS)
            if any(self._joining[r].done() and self._joining[r].exception() for r in awaited):
                time.sleep(_RETRY_SECONDS)
        self._absent |= {role: reasons[role] for role in awaited}
        why = "; ".join([*self._absent.values(), *self._groups.obstacles(present)])
        if not roster and not self._absent:
            raise InputError(f"no sum is private: {why}. Run again when there are rows")
        if not roster:
            raise UnreachableError(
                f"too few participants remain for a private sum ({why}). The groups, which are in "
                f"or out together, are {self._groups.describe()}. Run again to resume"
            )
        if left := set(self._roster) - set(roster):
            self._run.warn(f"going on without {names(left)}: {why}")
        if returned := set(roster) - set(self._roster):
            self._run.note(f"{names(returned)} take part again")
        self._roster = roster
        empty = {role for role in roster if present[role] is Participation.EMPTY}
        if empty - self._empty:
            self._empty |= empty
            self._run.warn(f"no rows of {names(empty)} are used: under {MIN_ROWS} have a label")

    def _take_keys(self, reasons: dict[Role, str]) -> None:
        for role in [role for role, joining in self._joining.items() if joining.done()]:
            try:
                self._keys[role] = self._joining.pop(role).result()
                self._absent.pop(role, None)
            except UnreachableError as error:
                reasons[role] = str(error)

    def _attempt(self, query: Query, content: bytes) -> Opened:
        roster, started = self._roster, time.monotonic()
        attempt = AggregationAttempt(
            attempt=secrets.token_hex(16), keys=[*map(self._keys.pop, roster)]
        )
        list(self._each(roster, lambda member: member.query(content, self._number, attempt)))
        awaited, failures = set(roster), dict[Role, Failure]()
        kinds: dict[Role, type[NwfedError]] = {}
        while awaited:
            remaining = self._settings.round_timeout - (time.monotonic() - started)
            for role, report in self._reports(awaited, min(remaining, PROBE_SECONDS)):
                if report is None or report.attempt != attempt.attempt or role not in awaited:
                    continue
                if not isinstance(outcome := report.outcome, Failure):
                    self._keys[role] = outcome
                else:
                    failures[role], kinds[role] = outcome, type(_error(role, outcome))
                awaited.remove(role)
                traffic.count(report.bytes_sent)
            fatal = {r: f for r, f in failures.items() if kinds[r] not in _PASSING}
            if fatal and (not awaited or time.monotonic() - started > PROBE_SECONDS):
                raise _problem(fatal)
            if awaited and remaining <= 0:
                raise _AbandonedError(awaited, failures=MAX_FAILURES, late=True)
            self._announce(awaited, time.monotonic() - started)
        if failures:
            misstated = [role for role in failures if kinds[role] is ParticipationDiffersError]
            raise _AbandonedError(misstated or failures, failures=_MISSTATED if misstated else 1)
        summed = Sum(query.layout, [role.name for role in roster])
        # Our organisation could open a sum that lacks only its own parts. The next attempt would
        # then show the same figures under fresh noise, so its parts must be in before any other.
        own = [role for role in roster if role.organisation == self._organisation]
        for roles in (own, [role for role in roster if role not in own]):
            for role, part in self._each(roles, Member.part):
                summed.add(role.name, part)
        return Opened(summed.open(), roster)

    def _reports(self, awaited: set[Role], timeout: float) -> list[tuple[Role, Report | None]]:
        if letters := self._inbox.receive(timeout):
            return [
                (role, self._members[role].read(body)) for role, body in letters if role in awaited
            ]
        return list(self._each(awaited, Member.ask_for_report))

    def _each(
        self, roles: Collection[Role], call: Callable[[Member], Result]
    ) -> Iterator[tuple[Role, Result]]:
        """Call all at once. An attempt is given up only when no call of it is in flight."""
        started, gone = time.monotonic(), []
        calls = {self._pool.submit(call, self._members[role]): role for role in roles}
        while calls:
            for done in wait(calls, PROBE_SECONDS, FIRST_COMPLETED).done:
                role = calls.pop(done)
                if isinstance(done.exception(), _GONE):
                    gone.append(role)
                else:
                    yield role, done.result()
            self._announce(calls.values(), time.monotonic() - started)
        if gone:
            raise _AbandonedError(gone)

    def _announce(self, awaited: Collection[Role], waited: float) -> None:
        text = f"round {self._number + 1} waits for {names(awaited)}"
        if awaited and waited >= PROBE_SECONDS and text != self._announced:
            self._announced = text
            self._run.note(text)
