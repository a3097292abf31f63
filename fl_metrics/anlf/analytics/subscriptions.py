"""Nnwdaf_EventsSubscription: keeps the subscriptions, and reports by period or by threshold.

Each consumer has threads of its own, so one that is dead or slow holds up only itself. A crossing
is repeated until it is delivered. A periodic report is not, as the next one replaces it.
"""

import logging
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from threading import Lock
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Engine

from fl_metrics.anlf.analytics.messages import (
    SUBSCRIPTION_FEATURES,
    EventSubscription,
    NnwdafEventsSubscription,
    Reporting,
)
from fl_metrics.anlf.analytics.query import Query, require_prediction
from fl_metrics.anlf.analytics.reports import current, report
from fl_metrics.anlf.analytics.results import Predictor
from fl_metrics.anlf.analytics.targets import named_ues, without_ues
from fl_metrics.anlf.analytics.thresholds import Reached, crossed, direction, thresholds
from fl_metrics.anlf.record_store import RecordStore
from fl_metrics.mtlf.consumers import Callbacks
from infra.errors import NwfedError, PeerError, describe
from infra.node import Node
from infra.roles import Role
from infra.runtime.periodic import PeriodicTask
from infra.runtime.threads import ThreadPool
from infra.sbi.features import negotiate
from infra.sbi.routes import checked_size, no_subscription

MAX_SUBSCRIPTIONS = 1000  # Of one consumer.
_THREADS_A_CONSUMER = 8
_log = logging.getLogger(__name__)


class _Stored(BaseModel):
    owner: Role
    body: NnwdafEventsSubscription
    reports_left: int | None = None


@dataclass(slots=True)
class _Watch:
    """One event of a subscription. After a restart, its thresholds are judged afresh."""

    event: EventSubscription
    period: float | None  # None for thresholds.
    due: float
    reached: dict[str, Reached] = field(default_factory=dict, repr=False)


class Subscriptions:
    def __init__(self, node: Node, engine: Engine, predictor: Predictor) -> None:
        self.worker = PeriodicTask("analytics reports", self._dispatch)
        self._node = node
        self._predictor = predictor
        self._callbacks = Callbacks(node)
        self._stored = RecordStore(engine, "analytics_subscriptions", _Stored)
        self._watches = {key: _watches(each.body) for key, each in self._stored.records.items()}
        self._pools: dict[Role, ThreadPool] = defaultdict(
            lambda: ThreadPool(_THREADS_A_CONSUMER, "analytics")
        )
        self._under_way: set[str] = set()
        self._lock = Lock()

    def subscribe(
        self, caller: Role, body: NnwdafEventsSubscription, key: str | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Create a subscription, or with `key` replace one. Returns its id and the answer."""
        checked_size(body)
        if key:
            self._require_own(key, caller)
        body, failures = self._accepted(caller, body)
        answer, reporting = body.wire(), body.reporting
        answer |= {"failEventReports": failures} if failures else {}
        most = 1 if reporting.notifMethod == "ONE_TIME" else reporting.maxReportNbr
        if reporting.immRep:
            reports = filter(None, (self._current(caller, e) for e in body.eventSubscriptions))
            answer |= {"eventNotifications": now} if (now := list(reports)) else {}
        left = most - ("eventNotifications" in answer) if most else None
        with self._lock:
            self._require_own(key, caller) if key else self._require_room(caller)
            key = key or uuid.uuid4().hex
            self._watches[key] = _watches(body)
            self._keep(key, _Stored(owner=caller, body=body, reports_left=left))
        self.worker.wake()
        return key, answer

    def unsubscribe(self, caller: Role, key: str) -> None:
        with self._lock:
            self._require_own(key, caller)
            self._end(key)

    def named_ues(self) -> set[str]:
        return {ue for stored in self._stored.records.values() for ue in named_ues(stored.body)}

    def forget(self, ues: set[str]) -> None:
        with self._lock:
            for key, stored in self._stored.records.items():
                if (body := without_ues(stored.body, ues)) is None:
                    self._end(key)
                elif body != stored.body:
                    self._watches[key] = _watches(body)
                    self._keep(key, stored.model_copy(update={"body": body}))
        self._stored.purge()

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.shutdown(wait=False, cancel_futures=True)
        self._callbacks.close()

    def _accepted(
        self, caller: Role, body: NnwdafEventsSubscription
    ) -> tuple[NnwdafEventsSubscription, list[dict[str, str]]]:
        self._callbacks.check(caller, body.notificationURI)
        project, events, failures = self._node.project, [], []
        for event in body.eventSubscriptions:
            require_prediction(event.extraReportReq)
            outputs = self._predictor.outputs(Query.of_event(event), caller).values()
            if not outputs:
                failures.append({"event": event.event, "failureCode": "UNAVAILABLE_DATA"})
                continue
            served = {output.value_field(event.event) for output in outputs}
            bounded = {threshold.value for threshold in thresholds(project, event)}
            if _period(body.reporting, event) is None and not bounded & {None, *served}:
                fields = " or ".join(sorted(filter(None, served))) or "its level"
                hint = f"an event needs a threshold on {fields}, or the method PERIODIC"
                raise PeerError(hint, cause="MANDATORY_IE_MISSING")
            events.append(event)
        if not events:
            hint = "the AnLF's file has an [anlf.analytics.NAME] for none of these events"
            raise PeerError(hint, cause="MANDATORY_IE_INCORRECT")
        changes: dict[str, Any] = {"eventSubscriptions": events}
        if body.supportedFeatures is not None:
            changes["supportedFeatures"] = negotiate(body.supportedFeatures, SUBSCRIPTION_FEATURES)
        if named_ues(body.model_copy(update=changes)):
            # It holds identifiers, so it is kept no longer than anything else that does.
            latest = datetime.now(UTC) + timedelta(days=project.keep_days)
            end = min(body.reporting.monDur or latest, latest)
            changes["evtReq"] = body.reporting.model_copy(update={"monDur": end})
        return body.model_copy(update=changes), failures

    def _require_own(self, key: str, caller: Role) -> None:
        if key not in self._stored.records or self._stored.records[key].owner != caller:
            raise no_subscription()

    def _require_room(self, caller: Role) -> None:
        if sum(each.owner == caller for each in self._stored.records.values()) >= MAX_SUBSCRIPTIONS:
            limit = f"a consumer may hold at most {MAX_SUBSCRIPTIONS:,} subscriptions"
            raise NwfedError(limit, status=429, cause="NF_CONGESTION_RISK")

    def _keep(self, key: str, stored: _Stored) -> None:
        self._end(key) if stored.reports_left == 0 else self._stored.put(key, stored)

    def _end(self, key: str) -> None:
        self._stored.remove(key)
        self._watches.pop(key, None)

    def _current(self, owner: Role, event: EventSubscription) -> dict[str, Any] | None:
        query = Query.of_event(event)
        members = current(self._node.project, query, self._predictor.results(query, owner))
        return members and {"event": event.event, **members}

    def _dispatch(self) -> float:
        now, check = time.monotonic(), self._node.project.anlf.check_seconds
        with self._lock:
            for key, stored in self._stored.records.items():
                if (end := stored.body.reporting.monDur) and end <= datetime.now(UTC):
                    self._end(key)
                due = [watch for watch in self._watches.get(key, []) if watch.due <= now]
                # One notification at a time, so that they arrive in order and maxReportNbr holds.
                if due and key not in self._under_way:
                    for watch in due:
                        watch.due = now + (watch.period or check)
                    self._under_way.add(key)
                    self._pools[stored.owner].submit(self._serve, key, stored, due)
            dues = [watch.due - now for watches in self._watches.values() for watch in watches]
        return max(0.05, min([*dues, check]))

    def _serve(self, key: str, stored: _Stored, watches: list[_Watch]) -> None:
        recording = self._node.faults.recording("a report of analytics", str(stored.owner))
        try:
            with recording:
                found = [self._notice(stored.owner, watch) for watch in watches]
                if notices := [notice for notice, _ in found if notice]:
                    self._deliver(key, stored, notices)
            for watch, (_, reached) in zip(watches, found, strict=True):
                watch.reached = reached
        except Exception as error:  # noqa: BLE001 - The next report may succeed.
            _log.info("no analytics report for %s: %s", stored.owner, describe(error))
        finally:
            self._under_way.discard(key)

    def _notice(
        self, owner: Role, watch: _Watch
    ) -> tuple[dict[str, Any] | None, dict[str, Reached]]:
        event, project = watch.event, self._node.project
        if watch.period is not None:
            return self._current(owner, event), {}
        query, limits, found, reached = Query.of_event(event), thresholds(project, event), [], {}
        for results in self._predictor.results(query, owner):
            before = watch.reached.get(results.name, {})
            changed, reached[results.name] = crossed(results, limits, direction(event), before)
            found.append(changed)
        members = report(project, query, found)
        return members and {"event": event.event, **members}, reached

    def _deliver(self, key: str, stored: _Stored, notices: list[dict[str, Any]]) -> None:
        body = stored.body
        notification: dict[str, Any] = {"subscriptionId": key, "eventNotifications": notices}
        notification |= {"notifCorrId": body.notifCorrId} if body.notifCorrId else {}
        wanted = self._callbacks.notify(stored.owner, body.notificationURI, [notification])
        with self._lock:
            if self._stored.records.get(key) is stored:  # Else it was replaced or ended meanwhile.
                if not wanted:
                    self._end(key)
                elif stored.reports_left:
                    left = stored.reports_left - 1
                    self._keep(key, stored.model_copy(update={"reports_left": left}))


def _period(reporting: Reporting, event: EventSubscription) -> float | None:
    """The subscription's method overrides the event's. A one-time report has the period 0."""
    method = reporting.notifMethod or event.notificationMethod
    if method != "PERIODIC":
        return 0 if method == "ONE_TIME" else None
    if (period := reporting.repPeriod or event.repetitionPeriod) is None:
        raise PeerError(
            "PERIODIC needs repPeriod or repetitionPeriod", cause="MANDATORY_IE_MISSING"
        )
    return period


def _watches(body: NnwdafEventsSubscription) -> list[_Watch]:
    now = time.monotonic()
    periods = ((event, _period(body.reporting, event)) for event in body.eventSubscriptions)
    return [_Watch(event, period, now + (period or 0)) for event, period in periods]
