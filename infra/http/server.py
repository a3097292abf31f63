"""A role's application: its routers, behind the gate, with health and metrics."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from infra.http import problems
from infra.http.gate import Admit, Gate
from infra.node import Node
from infra.roles import Kind, Role
from infra.trust.expiry import validities

_ENDS, _DUE = "nwfed_certificate_expiry_timestamp_seconds", "nwfed_certificate_warning"
_SYSTEMS = (Kind.CONSUMER, Kind.SOURCE)


async def _caller(request: Request) -> Role:
    role: Role = request.state.caller
    return role


async def _body(request: Request) -> bytes:
    return await request.body()


Caller = Annotated[Role, Depends(_caller)]
Body = Annotated[bytes, Depends(_body)]


def only(node: Node, *kinds: Kind, small: bool = False) -> list[Any]:
    """A route's `dependencies`, which check the caller before a large body is read.

    A `small` route takes no large body from anyone.
    """
    return [Depends(Admit(node, kinds, small))]


def create_app(node: Node, routers: Iterable[APIRouter]) -> FastAPI:
    app = FastAPI(
        title=f"nwfed {node.role.kind}",
        version=version("nwfed"),
        openapi_url=None,  # Its documentation pages would have the browser load outside scripts.
        redirect_slashes=False,
        # Wherever OpenTelemetry is set up, it would export addresses and exceptions' own text.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Gate, node=node)
    problems.install(app)

    @app.get("/health")
    async def health(caller: Caller) -> dict[str, object]:
        node.require(caller, *Kind)
        is_ours = caller.organisation == node.role.organisation and caller.kind not in _SYSTEMS
        faults = node.faults.texts(in_detail=is_ours)
        warnings = {"warnings": faults} if faults else {}
        return {"status": "up", "role": node.role.label, "version": app.version, **warnings}

    @app.get("/metrics", include_in_schema=False)
    def metrics(caller: Caller) -> Response:
        # Byte counts hint at the size of a dataset, so they stay within the organisation.
        node.require(caller, Kind.ADMINISTRATOR, Kind.AUDITOR)
        own = CollectorRegistry()
        ends = Gauge(_ENDS, "When a certificate expires", ["certificate"], registry=own)
        due = Gauge(
            _DUE,
            "1 if it needs renewing by hand within 30 days, or a clock is wrong",
            ["certificate"],
            registry=own,
        )
        for validity in validities(node.project, [node.role]):
            ends.labels(validity.subject).set(validity.end.timestamp())
            due.labels(validity.subject).set(validity.warning is not None)
        return Response(generate_latest() + generate_latest(own), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json", include_in_schema=False)
    def description(caller: Caller) -> dict[str, object]:
        node.require(caller, *Kind)
        return app.openapi()

    for router in routers:
        app.include_router(router)
    return app
