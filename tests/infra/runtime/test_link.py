import os
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from infra.errors import CancelledError, InputError, NwfedError, PeerError, UnreachableError
from infra.roles import Kind
from infra.runtime import link as links
from infra.runtime.threads import ThreadPool, gather
from tests.cluster import Cluster
from tests.support import until

CONFIG = "".join(
    f'[participants.{name}]\norganisation = "{name}"\ndatasets.rows.path = "rows.csv"\n'
    for name in "abc"
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("links"), CONFIG, {Kind.PARTICIPANT: []}) as running:
        yield running


def converse(cluster, at_a, at_b, **options):
    """What each party returned or raised."""
    session = os.urandom(8).hex()

    def party(name, peer, work, **options):
        try:
            with cluster.node(name).links.open(session, [cluster.role(peer)], **options) as opened:
                return work(opened[peer])
        except (NwfedError, KeyError) as error:
            return error

    with ThreadPool(1) as pool:
        other = pool.submit(party, "b", "a", at_b)
        return party("a", "b", at_a, **options), other.result()


def test_both_may_send_first_and_everything_arrives_in_order(cluster):
    messages = [b"", os.urandom(12 * 2**20), np.arange(6).reshape(2, 3).data, b"last"]

    def exchange(link):
        for message in messages:
            link.send(message)
        return [link.receive() for _ in messages]

    assert converse(cluster, exchange, exchange) == ([*map(bytes, messages)],) * 2


def test_what_was_sent_before_leaving_is_still_read(cluster):
    first, ending = converse(
        cluster, lambda link: [link.receive(), link.receive()], lambda link: link.send(b"one")
    )
    assert (str(first), ending) == ("participant b: it ended the session too early", None)


@pytest.mark.parametrize(
    ("failure", "told"),
    [(InputError("no such column"), "no such column"), (KeyError("imsi"), "unexpected KeyError")],
)
def test_a_party_that_fails_says_why_but_quotes_no_data(cluster, failure, told):
    def fail(link):
        raise failure

    error, _ = converse(cluster, lambda link: link.receive(), fail)
    assert isinstance(error, CancelledError)
    assert str(error).startswith(f"participant b: {told}") and "imsi" not in str(error)


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda socket: socket.close(), UnreachableError, "closed the connection"),
        (lambda socket: socket.sendall(b"\7\0\0\0\0"), PeerError, "sent a malformed message"),
        (lambda socket: socket.sendall(b"\0\xff\xff\xff\xff"), PeerError, "sent a malformed"),
        (lambda socket: socket.sendall(b"\0\5\0\0\0ab"), UnreachableError, "has stalled for"),
    ],
)
def test_a_peer_that_dies_stalls_or_garbles_is_named(cluster, fault, kind, message):
    faulted = threading.Event()

    def misbehave(link):
        fault(link._socket)
        faulted.set()
        link.receive()

    def wait(link):
        faulted.wait()
        link.receive()

    error, _ = converse(cluster, wait, misbehave, stall_seconds=0.1 if "stall" in message else 60)
    assert isinstance(error, kind) and str(error).startswith(f"participant b {message}")


def test_a_party_waits_for_as_long_as_two_others_get_on(cluster, monkeypatch):
    now, pulses = [0.0], threading.Semaphore(0)
    monkeypatch.setattr(links, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(links, "_CHECK_SECONDS", 0.005)
    waiting = {}

    def party(name):
        peers = [cluster.role(other) for other in "abc" if other != name]
        check = pulses.release if name == "c" else lambda: None
        with cluster.node(name).links.open(
            "long", peers, check, 1e9 if name == "b" else links.LINK_STALL_SECONDS
        ) as opened:
            if name == "c":
                waiting.update(opened)
            if name != "a":
                return [opened["a"].receive() for _ in range(3 if name == "b" else 1)]
            until(lambda: waiting)
            for _ in range(3):
                now[0] += 0.6 * links.LINK_STALL_SECONDS
                opened["b"].send(b"work")
                until(lambda: waiting["a"]._heard_at == now[0])
                while pulses.acquire(blocking=False):
                    pass
                assert pulses.acquire(timeout=30) and pulses.acquire(timeout=30)  # It has looked.
            return opened["c"].send(b"done")

    assert gather([partial(party, name) for name in "abc"])[2] == [b"done"]


@pytest.mark.parametrize("fails", [True, False])
def test_a_party_that_fails_ends_the_wait_for_another_and_one_that_is_done_does_not(cluster, fails):
    session, waited = os.urandom(8).hex(), threading.Event()

    def party(name):
        peers = [cluster.role(other) for other in "abc" if other != name]
        try:
            with cluster.node(name).links.open(session, peers, stall_seconds=1) as opened:
                if name == "a":
                    opened["b"].receive()
                elif name == "b":
                    waited.wait(30)
                elif fails:
                    raise InputError("no such column")
        except NwfedError as error:
            return str(error)
        finally:
            if name == "a":
                waited.set()

    expected = "participant c: no such column" if fails else "participant b has stalled for 1 s"
    assert gather([partial(party, name) for name in "abc"])[0] == expected


def test_a_cancelled_party_stops_waiting(cluster):
    def cancelled():
        raise CancelledError("the run was cancelled")

    errors = converse(cluster, links.Link.receive, links.Link.receive, check=cancelled)
    assert [*map(str, errors)] == ["the run was cancelled", "participant a: the run was cancelled"]


def test_only_the_awaited_peer_joins_a_session(cluster, monkeypatch):
    monkeypatch.setattr(links, "LINK_STALL_SECONDS", 0.5)
    awaited = cluster.node("a").links._awaited
    awaited[cluster.role("b"), b"s\n"] = links.Link(cluster.role("b"), lambda: None, 1)
    with (
        pytest.raises(UnreachableError, match="participant a did not join"),
        cluster.node("c").links.open("s", [cluster.role("a")]),
    ):
        pass
    assert awaited.pop((cluster.role("b"), b"s\n"))
