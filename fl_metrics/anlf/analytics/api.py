"""The routes of Nnwdaf_AnalyticsInfo and Nnwdaf_EventsSubscription."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi import Query as InQuery
from fastapi.responses import JSONResponse
from sqlalchemy import Engine

from fl_metrics.anlf.analytics import messages
from fl_metrics.anlf.analytics.erasures import ErasureFollower
from fl_metrics.anlf.analytics.messages import ANALYTICS, SUBSCRIPTIONS, NnwdafEventsSubscription
from fl_metrics.anlf.analytics.query import Query, require_prediction
from fl_metrics.anlf.analytics.reports import current
from fl_metrics.anlf.analytics.results import Predictor
from fl_metrics.anlf.analytics.subscriptions import Subscriptions
from infra.errors import PeerError, if_invalid
from infra.http.server import Caller, only
from infra.node import Node
from infra.roles import Kind
from infra.runtime.periodic import PeriodicTask
from infra.sbi.features import SupportedFeatures, negotiate
from infra.sbi.message import Message
from infra.sbi.routes import api_root

Parameter = TypeVar("Parameter", bound=Message)


def router(node: Node, engine: Engine, predictor: Predictor) -> APIRouter:
    subscriptions = Subscriptions(node, engine, predictor)
    erasures = PeriodicTask("erasures", ErasureFollower(node, subscriptions).step)

    @asynccontextmanager
    async def lifespan(_app: object) -> AsyncIterator[None]:
        async with subscriptions.worker.running(), erasures.running():
            yield
        subscriptions.close()

    routes = APIRouter(lifespan=lifespan, dependencies=only(node, Kind.CONSUMER))

    @routes.get(ANALYTICS)
    def read_analytics(
        caller: Caller,
        event: Annotated[str, InQuery(alias="event-id")],
        scope: Annotated[str, InQuery(alias="event-filter")] = "{}",
        target: Annotated[str, InQuery(alias="tgt-ue")] = "{}",
        needs: Annotated[str, InQuery(alias="ana-req")] = "{}",
        features: Annotated[SupportedFeatures | None, InQuery(alias="supported-features")] = None,
    ) -> Response:
        requirement = _parsed(messages.EventReportingRequirement, "ana-req", needs)
        query = Query.of_request(
            event,
            _parsed(messages.EventFilter, "event-filter", scope),
            _parsed(messages.TargetUeInformation, "tgt-ue", target),
            requirement,
        )
        if not predictor.outputs(query, caller):
            hint = "the AnLF's file has no [anlf.analytics.NAME] for that event-id"
            raise PeerError(hint, cause="MANDATORY_QUERY_PARAM_INCORRECT")
        require_prediction(requirement)
        if (data := current(node.project, query, predictor.results(query, caller))) is None:
            return Response(status_code=204)
        if features is not None:
            data["suppFeat"] = negotiate(features, messages.REQUEST_FEATURES)
        return JSONResponse(data)

    @routes.post(SUBSCRIPTIONS)
    def subscribe_to_events(
        body: NnwdafEventsSubscription, caller: Caller, request: Request
    ) -> Response:
        key, answer = subscriptions.subscribe(caller, body)
        return JSONResponse(answer, 201, {"location": f"{api_root(request)}{SUBSCRIPTIONS}/{key}"})

    @routes.put(SUBSCRIPTIONS + "/{key}")
    def change_events(key: str, body: NnwdafEventsSubscription, caller: Caller) -> Response:
        return JSONResponse(subscriptions.subscribe(caller, body, key)[1])

    @routes.delete(SUBSCRIPTIONS + "/{key}", status_code=204)
    def unsubscribe_from_events(key: str, caller: Caller) -> None:
        subscriptions.unsubscribe(caller, key)

    return routes


def _parsed(kind: type[Parameter], name: str, text: str) -> Parameter:
    fault = f"{name} must be JSON, in the form of {kind.__name__}"
    with if_invalid(PeerError(fault, cause="OPTIONAL_QUERY_PARAM_INCORRECT")):
        return kind.model_validate_json(text)
