"""A role's server against callers that are slow, gone or not entitled."""

import asyncio
import http.client
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from unittest.mock import Mock
from urllib.parse import urlsplit

import pytest
from fastapi import APIRouter, Response
from opentelemetry import trace

from flows.check import probes
from infra.errors import ForbiddenError, PeerError, UnreachableError
from infra.findings import Finding
from infra.http import gate
from infra.http.client import MAX_BODY
from infra.http.server import Body, Caller, only
from infra.roles import Kind, Role
from infra.runtime.health import checking_health
from infra.runtime.runs import Run
from infra.trust import certificates
from tests.cluster import Cluster, reissue
from tests.infra.http.test_http import CONFIG
from tests.peer import Peer
from tests.support import until


@pytest.fixture
def cluster(tmp_path):
    def routes(node):
        router, coordinator = APIRouter(), only(node, Kind.COORDINATOR)

        @router.post("/bytes", dependencies=coordinator)
        def take_bytes(body: Body):
            return len(body)

        @router.post("/json", dependencies=coordinator)
        def take_json(body: list[int]):
            return len(body)

        @router.post("/checked-late")
        def check_late(body: Body, caller: Caller):
            node.require(caller, Kind.PARTICIPANT)

        @router.api_route("/held", methods=["GET", "POST"])
        def hold():
            running.held.append(None)
            running.release.wait(120)
            return Response(bytes(200_000))

        @router.get("/tasks")
        async def count_tasks():
            return len(asyncio.all_tasks())

        return router

    running = Cluster(tmp_path, CONFIG, {Kind.PARTICIPANT: [routes]}, record=False)
    running.roles = [running.role("shop")]
    running.held, running.release = [], threading.Event()
    with running:
        yield running
        running.release.set()


def begin(cluster, node, method, path, headers, start=b""):
    """The answer of the shop to a request whose body goes no further than `start`."""
    address = urlsplit(node.address(cluster.role("shop")))
    tls = node.identity.client_context(node.trust.authority("shop"))
    with closing(http.client.HTTPSConnection(address.netloc, context=tls, timeout=30)) as line:
        line.request(method, path, start, headers)
        return line.getresponse().status


@pytest.mark.parametrize(
    ("name", "path"), [("core", "/bytes"), ("core", "/json"), ("unlisted", "/checked-late")]
)
@pytest.mark.parametrize("declared", [True, False])
def test_a_caller_without_the_right_is_refused_before_its_body(cluster, name, path, declared):
    node = cluster.node(Role("operator", Kind.PARTICIPANT, name))
    headers = {"content-length": MAX_BODY} if declared else {"transfer-encoding": "chunked"}
    start = b"" if declared else b"20000\r\n" + bytes(0x20000)
    assert begin(cluster, node, "POST", path, headers, start) == 403


@pytest.mark.parametrize("way", ["client", "sbi"])
def test_the_refusal_reaches_a_caller_that_writes_before_it_reads(cluster, way):
    client = getattr(cluster.node("core"), way)(cluster.role("shop"))
    with pytest.raises(ForbiddenError):
        client.call("POST", "/json", content=bytes(2**21))
    assert client.call("GET", "/health", retry_seconds=0).is_success


def test_a_long_poll_takes_no_large_body(cluster):
    headers, start = {"transfer-encoding": "chunked"}, b"20000\r\n" + bytes(0x20000)
    assert begin(cluster, cluster.coordinator, "GET", "/held", headers, start) == 413


@pytest.mark.parametrize("path", ["/bytes", "/json"])
def test_a_body_that_stalls_is_given_up(cluster, monkeypatch, path):
    monkeypatch.setattr(gate, "STALL_SECONDS", 0.05, raising=False)
    assert begin(cluster, cluster.coordinator, "POST", path, {"content-length": 9}, b"[") == 408


@pytest.mark.parametrize("way", ["client", "sbi"])
def test_a_caller_that_leaves_leaves_nothing_behind(cluster, way):
    shop = cluster.role("shop")
    observer, client = cluster.coordinator.client(shop), getattr(cluster.node("core"), way)(shop)
    at_rest = observer.call("GET", "/tasks").json()
    client.call("GET", "/health")
    with pytest.raises(UnreachableError, match="did not answer"):
        client.call("POST", "/held", timeout=0.2)
    until(lambda: cluster.held)
    cluster.release.set()
    until(lambda: observer.call("GET", "/tasks").json() <= at_rest, seconds=30)


@pytest.mark.parametrize("way", ["client", "sbi"])
def test_a_request_under_way_is_answered_before_the_server_stops(cluster, way):
    client = getattr(cluster.coordinator, way)(cluster.role("shop"))
    cluster.stop("shop")
    cluster.start("shop", grace=60)
    address = urlsplit(cluster.coordinator.address(cluster.role("shop")))

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex((address.hostname, address.port))

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.call, "POST", "/held")
        until(lambda: cluster.held)
        pool.submit(cluster.stop, "shop")
        until(is_closed)
        cluster.release.set()
        assert len(answer.result().content) == 200_000


def test_more_routes_may_wait_than_anyio_allows_by_default(cluster):
    client = cluster.coordinator.client(cluster.role("shop"))
    with ThreadPoolExecutor(45) as pool:
        answers = [pool.submit(client.call, "POST", "/held") for _ in range(45)]
        until(lambda: len(cluster.held) == 45)
        cluster.release.set()
    assert all(answer.result().is_success for answer in answers)


@pytest.mark.parametrize("end", [Kind.COORDINATOR, "shop"])
def test_an_open_connection_gives_way_to_a_certificate_that_replaces_a_revoked_one(cluster, end):
    client = cluster.coordinator.sbi(cluster.role("shop"))
    client.call("POST", "/bytes")
    cluster.coordinator.trust.revoke(cluster.role(end))
    reissue(cluster.node(end))
    assert client.call("POST", "/bytes").is_success


def test_a_server_whose_certificate_has_expired_is_named_as_such(cluster, monkeypatch):
    monkeypatch.setattr(certificates, "ROLE_LIFE", timedelta(minutes=-1))
    reissue(cluster.node("shop"))
    with pytest.raises(UnreachableError, match="out of date"):
        cluster.coordinator.client(cluster.role("shop")).call("GET", "/health", retry_seconds=0)


def test_fastapi_reports_nothing_to_opentelemetry(cluster, monkeypatch):
    provider = Mock(wraps=trace.NoOpTracerProvider())
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    assert cluster.coordinator.client(cluster.role("shop")).call("GET", "/health").is_success
    assert provider.method_calls == []


def test_a_peer_of_the_first_release_is_named_as_too_old(cluster, monkeypatch):
    node, shop = cluster.coordinator, cluster.role("shop")

    def said():
        warnings, finding = [], Finding("shop")
        run = Run("", warn=warnings.append)
        with pytest.raises(PeerError) as failure, checking_health(node, [shop], run):
            raise PeerError("malformed")
        probes._peer(shop, node, finding)
        return [str(failure.value), *warnings, *finding.problems]

    assert said() == ["malformed"]
    old = Peer(lambda call: (200, {"status": "up", "role": shop.label}, {}))
    with old.serving(), closing(node.foreign("shop", old.address)) as client:
        monkeypatch.setattr(node, "client", lambda role: client)
        assert ["0.1.0, which is too old" in text for text in said()] == [True] * 3
