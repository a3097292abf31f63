"""What every request passes before a route: who calls, how large it is, and for which run."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass

from fastapi import Request
from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from infra.errors import NwfedError, panics_as_errors
from infra.http.client import MAX_BODY, STALL_SECONDS
from infra.http.problems import from_error
from infra.node import Node
from infra.roles import Kind, Role
from infra.runtime.logs import RUN_HEADER, run_id
from infra.sbi.oauth.claims import granted_analytics
from infra.sbi.oauth.verification import authorise

SMALL_BODY = 2**16  # What is read before the caller's rights are known, and all that a GET gets.
_DRAIN_SECONDS = 3
_REQUESTS = Counter("nwfed_requests", "Requests answered", ["handler", "status"])
_SECONDS = Histogram("nwfed_request_seconds", "Time to answer a request", ["handler"])
_RECEIVED = Counter("nwfed_received_bytes", "Bytes in request bodies")


@dataclass(frozen=True, eq=False)
class Admit:
    """A route's dependency, which the gate also applies before it reads a large body."""

    node: Node
    kinds: tuple[Kind, ...]
    small: bool

    async def __call__(self, request: Request) -> None:
        self.node.require(request.state.caller, *self.kinds)


class Gate:
    def __init__(self, app: ASGIApp, node: Node) -> None:
        self._app = app
        self._node = node

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        started, exchange = time.perf_counter(), _Exchange(self._node, scope, receive, send)
        headers = Headers(scope=scope)
        run = headers.get(RUN_HEADER, "")
        run_id.set(run if re.fullmatch(r"[\w-]{1,64}", run, re.ASCII) else None)
        try:
            certificate = scope["state"]["certificate"]
            caller = scope["state"]["caller"] = self._caller(certificate)
            self._node.state_id.refuse_copy(headers)
            granted_analytics.set(
                authorise(self._node, caller, certificate, scope["path"], headers)
            )
            await exchange.begin()
            with panics_as_errors():
                await self._app(scope, exchange.receive, exchange.send)
        except Exception as error:
            if exchange.status:
                raise
            await from_error(error)(scope, exchange.receive, exchange.send)
        handler = getattr(scope.get("endpoint"), "__name__", "none")
        _REQUESTS.labels(handler, exchange.status).inc()
        _SECONDS.labels(handler).observe(time.perf_counter() - started)
        _RECEIVED.inc(exchange.size)

    def _caller(self, certificate: bytes | None) -> Role:
        if certificate is None:  # Only a cleartext listener that the file asked for has none.
            return Role(self._node.role.organisation, Kind.CONSUMER, "h2c")
        return self._node.trust.identify(certificate)


class _Exchange:
    """One request and its answer. The body is read only when the route asks for it."""

    def __init__(self, node: Node, scope: Scope, receive: Receive, send: Send) -> None:
        self.status = 0
        self.size = 0
        self._node, self._scope, self._receive, self._send = node, scope, receive, send
        self._declared = int(Headers(scope=scope).get("content-length", 0))
        self._limit = SMALL_BODY if scope["method"] == "GET" else MAX_BODY
        self._arriving = True
        self._handed_over = False

    async def begin(self) -> None:
        self._check_size()
        if self._scope["method"] == "GET":  # Hypercorn would pile up what a long poll is sent.
            await self._read()

    async def receive(self) -> Message:
        if self._handed_over:
            return await self._receive()
        self._handed_over = True
        return {"type": "http.request", "body": await self._read()}

    async def send(self, message: Message) -> None:
        self.status = message.get("status", self.status)
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if is_last and self._arriving:
            # Many clients write before they read, and Hypercorn drops the connection of one that
            # writes after the answer has ended.
            await self._send({**message, "more_body": True})
            with suppress(NwfedError):
                while self._arriving and self.size <= 2 * MAX_BODY:
                    await self._next(_DRAIN_SECONDS)
            message = {"type": "http.response.body"}
        await self._send(message)

    async def _read(self) -> bytes:
        parts, admitted = [], False
        while self._arriving:
            if not admitted and max(self.size, self._declared) > SMALL_BODY:
                await self._admit()
                admitted = True
            parts.append(await self._next(STALL_SECONDS))
            self._check_size()
        return b"".join(parts)

    async def _admit(self) -> None:
        """FastAPI reads and parses a JSON body before it runs any dependency."""
        self._node.require(self._scope["state"]["caller"], *Kind)
        for depends in getattr(self._scope.get("route"), "dependencies", []):
            if isinstance(depends.dependency, Admit):
                await depends.dependency(Request(self._scope))
                self._limit = SMALL_BODY if depends.dependency.small else self._limit
        self._check_size()

    async def _next(self, seconds: float) -> bytes:
        try:
            async with asyncio.timeout(seconds):
                message = await self._receive()
        except TimeoutError:
            self._arriving = False
            stall = f"no more of the body came for {seconds:g} s"
            raise NwfedError(stall, status=408, cause="TIMED_OUT_REQUEST") from None
        self._arriving = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise NwfedError("the caller left mid-request", status=400, cause="INVALID_MSG_FORMAT")
        part: bytes = message["body"]
        self.size += len(part)
        return part

    def _check_size(self) -> None:
        if max(self.size, self._declared) > self._limit:
            limit = "64 KiB" if self._limit == SMALL_BODY else f"{MAX_BODY // 2**20} MiB"
            raise NwfedError(
                f"this body may hold at most {limit}", status=413, cause="PAYLOAD_TOO_LARGE"
            )
