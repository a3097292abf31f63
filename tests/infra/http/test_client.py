"""The client against servers that are not ours."""

import socket
import ssl
import threading
import time
from contextlib import closing, contextmanager, suppress

import h2.config
import h2.connection
import h2.errors
import h2.events
import pytest
from cryptography.hazmat.primitives import serialization
from pydantic import RootModel

from infra.errors import InputError, NwfedError, PeerError, UnreachableError
from infra.http.client import Client, is_at
from infra.http.foreign import foreign_client
from infra.http.problems import from_error
from infra.roles import Kind, Role
from infra.trust import certificates
from infra.trust.store import Trust
from tests.peer import Peer

DONE = (204, None, {})


def client_of(address, http2=True):
    def tls():
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    return closing(Client("peer", lambda: address, tls, http2=http2, allow=lambda url: True))


@contextmanager
def answering(*answers, http2=True):
    """A peer that gives these answers in turn, and a client of it."""
    queue = list(answers)
    with (
        Peer(lambda call: queue.pop(0)).serving() as peer,
        client_of(peer.address, http2) as client,
    ):
        yield peer, client


@contextmanager
def framing(*steps):
    """An h2c server that meets each request with the next `step(connection, stream, send)`."""
    queue = list(steps)

    def converse(line):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        while data := line.recv(2**16):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.StreamEnded):
                    queue.pop(0)(connection, event.stream_id, line)
            line.sendall(connection.data_to_send())

    def serve():
        while queue:
            with suppress(OSError, h2.exceptions.ProtocolError), listener.accept()[0] as line:
                converse(line)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                yield queue, client
        finally:
            queue.clear()


def answer(connection, stream, line):
    connection.send_headers(stream, [(":status", "204")], end_stream=True)


def refuse(connection, stream, line):
    connection.reset_stream(stream, h2.errors.ErrorCodes.REFUSED_STREAM)


def go_away_before(connection, stream, line):
    connection.close_connection(last_stream_id=max(stream - 2, 0))


def go_away_after(connection, stream, line):
    connection.close_connection(last_stream_id=stream)


def break_off(connection, stream, line):
    connection.reset_stream(stream, h2.errors.ErrorCodes.INTERNAL_ERROR)


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("refusal", [refuse, go_away_before])
def test_a_post_that_was_provably_not_handled_is_repeated(refusal, earlier):
    with framing(*[answer] * earlier, refusal, answer) as (left, client):
        for _ in range(earlier + 1):
            assert client.call("POST", "/", json={}).status_code == 204
        assert left == []


@pytest.mark.parametrize("fault", [break_off, go_away_after])
def test_a_post_that_may_have_been_handled_is_not_repeated_but_a_put_is(fault):
    with framing(fault, fault, answer) as (left, client):
        with pytest.raises(UnreachableError):
            client.call("POST", "/", json={})
        assert left == [fault, answer]
        assert client.call("PUT", "/", json={}).status_code == 204


def test_a_body_that_breaks_http2_is_the_peers_fault():
    def too_long(connection, stream, line):
        connection.send_headers(stream, [(":status", "200"), ("content-length", "100000")])
        for size in [15_000] * 7:
            connection.send_data(stream, bytes(size))

    with framing(too_long) as (_, client), pytest.raises(NwfedError, match="peer"):
        client.call("POST", "/")


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed_within_the_callers_patience(status, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    soon, late = ((status, None, {"retry-after": seconds}) for seconds in ("7", "3600"))
    with answering(soon, DONE, late) as (peer, client):
        assert client.call("POST", "/", retry_seconds=600).status_code == 204
        with pytest.raises(PeerError, match=str(status)):
            client.call("POST", "/", retry_seconds=600)
    assert (pauses, len(peer.calls)) == ([7], 3)


@pytest.mark.parametrize("location", [None, "http://127.0.0.1:port/", "http://[::1/"])
def test_a_redirect_to_nowhere_is_the_peers_fault(location):
    with answering((307, None, {"location": location} if location else {})) as (peer, client):
        with pytest.raises(PeerError, match="redirected"):
            client.call("POST", "/")
        assert len(peer.calls) == 1


@pytest.mark.parametrize("address", ["http://127.0.0.1:port", "http://127.0.0.1..:1"])
def test_a_malformed_address_is_named_as_such(address):
    with client_of(address) as client, pytest.raises(NwfedError, match="address of peer"):
        client.call("GET", "/")


def test_a_connection_that_was_closed_beside_a_redirect_is_not_used_again():
    with Peer().serving() as target:
        front = Peer(lambda call: (307, None, {"location": f"{target.address}/b"}))
        with front.serving(), client_of(front.address) as client:
            client.call("POST", "/a")
            front.hang_up()
            assert client.call("POST", "/a").status_code == 204


@pytest.mark.parametrize("status", [303, 304, 499, 503])
def test_a_peers_odd_status_is_an_error_that_a_route_can_pass_on(status):
    with answering((status, None, {})) as (_, client), pytest.raises(PeerError) as caught:
        client.call("POST", "/", retry_seconds=0)
    assert from_error(caught.value).status_code == (503 if status == 503 else 502)


@pytest.mark.parametrize("http2", [False, True])
def test_answers_are_asked_for_plain_and_the_environment_is_ignored(http2, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ada password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    packed = (200, [1], {"content-encoding": "gzip"})
    with Peer().serving() as proxy, answering(packed, DONE, http2=http2) as (peer, client):
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.address)
        assert client.call("GET", "/").content == b"[1]"  # Never inflated.
        with pytest.raises(PeerError, match="malformed"):
            client.ask(RootModel[list[int]], "GET", "/")
    assert proxy.calls == [] and "authorization" not in peer.calls[0].headers
    assert peer.calls[0].headers["accept-encoding"] == "identity"


def test_an_address_is_recognised_in_any_spelling_and_in_no_disguise():
    address = "https://MTLF.example:443"
    assert is_at("https://mtlf.example/file", address)
    assert is_at("HTTPS://mtlf.example:443/file", address)
    for url in ("http://mtlf.example/", "https://mtlf.example:1/", f"{address}@other.example/"):
        assert not is_at(url, address)


def test_a_refused_connection_names_the_address_that_was_tried():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"
        with client_of(f"http://{place}") as client, pytest.raises(UnreachableError, match=place):
            client.call("GET", "/", retry_seconds=0)


def test_a_key_with_a_passphrase_is_refused_without_a_prompt(tmp_path, capfd):
    key, file = certificates.new_key(), tmp_path / "client.pem"
    locked = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"secret"),
    )
    file.write_bytes(locked + certificates.pem(certificates.new_authority("core", key)))
    with Peer().serving() as peer, pytest.raises(InputError) as refusal:
        foreign_client("nrf", peer.address, file, file).call("GET", "/")
    assert capfd.readouterr().err == ""
    assert "without a passphrase" in str(refusal.value)


@pytest.mark.parametrize(("issuer", "host"), [("other", "127.0.0.1"), ("core", "127.0.0.2")])
def test_a_foreign_server_that_cannot_be_verified_points_to_its_ca(tmp_path, issuer, host):
    trust, ca, key_file = Trust(tmp_path / "trust"), tmp_path / "ca.pem", tmp_path / "nrf.pem"
    trust.create("core")
    trust.create("other")
    ca.write_bytes(trust.authority("core"))
    key_file.write_bytes(trust.issue(Role(issuer, Kind.NRF, "nrf"), [host]))
    with Peer().serving(certificate=key_file) as peer, pytest.raises(UnreachableError) as refusal:
        foreign_client("nrf", peer.address, ca, key_file).call("GET", "/", retry_seconds=0)
    assert "must name that host, and come from the CA given as `ca`" in str(refusal.value)
