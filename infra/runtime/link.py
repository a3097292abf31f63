"""Ordered messages between two parties, for protocols of hundreds of small round trips.

Each party opens one TLS connection to the other's usual port, picks this protocol by ALPN, names
the session, and then only writes. The other's server reads all the while, so both may send first.
A link is never reconnected: the protocols on it cannot repeat a step.
"""

import asyncio
import queue
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from enum import IntEnum
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from infra.errors import CancelledError, NwfedError, PeerError, UnreachableError, describe
from infra.http.connections import peer_certificate
from infra.http.failures import parse_problem
from infra.node import Node
from infra.roles import Kind, Role
from infra.runtime import traffic
from infra.runtime.threads import gather
from infra.trust.certificates import server_name
from infra.trust.identity import LINK_PROTOCOL

MAX_MESSAGE = 2**28  # Also what may lie unread before the sender has to wait.
LINK_STALL_SECONDS = 300.0
CONNECT_SECONDS = 150.0
_CHECK_SECONDS = 0.2
_POLL_SECONDS = 0.005
_HEAD = struct.Struct("<BI")  # The kind of frame and its length.

Given = TypeVar("Given")
Result = TypeVar("Result")


class _Frame(IntEnum):
    MESSAGE = 0
    END = 1  # Its text is empty, or says why the sender gave up.
    PROGRESS = 2  # The sender is exchanging messages with another party of the session.


class Link:
    """For one thread at a time. `check` raises once the work has been cancelled."""

    def __init__(self, peer: Role, check: Callable[[], None], stall_seconds: float) -> None:
        self.peer = peer
        self.session: Sequence[Link] = [self]
        self._sent_at = self._heard_at = time.monotonic()
        self._check, self._stall_seconds = check, stall_seconds
        self._socket: ssl.SSLSocket | None = None
        self._arrived: queue.SimpleQueue[bytes | NwfedError] = queue.SimpleQueue()
        self._ending: NwfedError | None = None
        self._has_finished = False  # The peer left without a fault.
        self._bytes_arrived = self._bytes_read = 0  # Each has one writer, so they need no lock.
        self._joined = threading.Event()
        self._closed = False

    def send(self, message: bytes | memoryview) -> None:
        self._check()
        body = memoryview(message if len(message) else b"").cast("B")
        if len(body) > MAX_MESSAGE:
            raise NwfedError(f"a message to {self.peer} would exceed {MAX_MESSAGE:,} bytes")
        self._write(_HEAD.pack(_Frame.MESSAGE, len(body)) + body)
        self._report_progress()

    def receive(self) -> bytes:
        since = time.monotonic()
        while True:
            try:
                message = self._arrived.get(timeout=_CHECK_SECONDS)
            except queue.Empty:
                self._require_life(since)
                continue
            if isinstance(message, NwfedError):
                self._arrived.put(message)
                raise message
            self._bytes_read += len(message)
            self._report_progress()
            return message

    def connect(self, node: Node, session: str) -> None:
        address = urlsplit(node.address(self.peer))
        tls = node.identity.client_context(node.trust.authority(self.peer.organisation))
        tls.set_alpn_protocols([LINK_PROTOCOL])
        try:
            place = address.hostname or "", address.port or 443
            with socket.create_connection(place, CONNECT_SECONDS) as plain:
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._socket = tls.wrap_socket(plain, server_hostname=server_name(self.peer))
            node.trust.identify(peer_certificate(self._socket))
            if self._socket.selected_alpn_protocol() != LINK_PROTOCOL:
                raise PeerError(f"{self.peer} runs an older nwfed, or a proxy ends TLS before it")
            self._socket.sendall(f"{session}\n".encode())
            self._socket.settimeout(_CHECK_SECONDS)
            if not self._retry_on_timeout(self._socket.recv, 1):
                raise ConnectionError
        except OSError:
            raise UnreachableError(f"{self.peer} did not join the session; is it up?") from None
        since = time.monotonic()
        while not self._joined.wait(_CHECK_SECONDS):
            self._require_life(since)

    def close(self, reason: str = "") -> None:
        self._closed = True
        if self._socket:
            with self._socket, suppress(OSError):
                self._socket.settimeout(_CHECK_SECONDS if reason else CONNECT_SECONDS)
                self._socket.sendall(_HEAD.pack(_Frame.END, len(text := reason.encode())) + text)
                self._socket.recv(1)  # The peer hangs up once it has read everything.

    async def fill(self, reader: asyncio.StreamReader) -> None:
        """Run by the server, on the connection that the peer opened."""
        self._joined.set()
        ending: NwfedError = self._lost()
        try:
            while not self._closed:
                if self._bytes_arrived - self._bytes_read > MAX_MESSAGE:
                    await asyncio.sleep(_POLL_SECONDS)
                    continue
                kind, length = _HEAD.unpack(await reader.readexactly(_HEAD.size))
                if kind > max(_Frame) or length > MAX_MESSAGE:
                    ending = PeerError(f"{self.peer} sent a malformed message")
                    return
                body = await reader.readexactly(length)
                if kind == _Frame.END:
                    self._has_finished = not body
                    reason = body.decode(errors="replace") or "it ended the session too early"
                    ending = parse_problem(str(self.peer), 409, CancelledError.cause, reason)
                    return
                self._heard_at = time.monotonic()
                if kind == _Frame.MESSAGE:
                    self._bytes_arrived += length
                    self._arrived.put(body)
        finally:
            self._ending = ending
            self._arrived.put(ending)

    def _write(self, frame: bytes) -> None:
        assert self._socket
        traffic.count(len(rest := memoryview(frame)))
        try:
            while rest:
                rest = rest[self._retry_on_timeout(self._socket.send, rest[: 2**20]) :]
        except OSError:
            raise self._ending or self._lost() from None
        self._sent_at = time.monotonic()

    def _report_progress(self) -> None:
        """A party may wait long for two others. Only messages count, so a deadlock still ends."""
        for link in self.session:
            if time.monotonic() - link._sent_at > self._stall_seconds / 10:
                with suppress(NwfedError):  # It may have finished its part.
                    link._write(_HEAD.pack(_Frame.PROGRESS, 0))

    def _retry_on_timeout(self, call: Callable[[Given], Result], given: Given) -> Result:
        since = time.monotonic()
        while True:
            with suppress(TimeoutError):
                return call(given)
            self._require_life(since)

    def _require_life(self, since: float) -> None:
        self._check()
        for link in self.session:  # Our peer may be waiting for one that has failed.
            if link is not self and link._ending and not link._has_finished:
                raise link._ending
        since = max(since, *(link._heard_at for link in self.session))
        if time.monotonic() - since > self._stall_seconds:
            raise UnreachableError(f"{self.peer} has stalled for {self._stall_seconds:g} s")

    def _lost(self) -> NwfedError:
        return UnreachableError(f"{self.peer} closed the connection: it stopped, or is cut off")


class Links:
    """A party's open links. Only a peer that a session awaits gets to send anything."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._awaited: dict[tuple[Role, bytes], Link] = {}

    @contextmanager
    def open(
        self,
        session: str,
        peers: Sequence[Role],
        check: Callable[[], None] = lambda: None,
        stall_seconds: float = LINK_STALL_SECONDS,
    ) -> Iterator[dict[str, Link]]:
        """By the peers' names. If the block fails, they are told why."""
        links = [Link(peer, check, stall_seconds) for peer in peers]
        for link in links:
            link.session = links
        keys = [(peer, f"{session}\n".encode()) for peer in peers]
        self._awaited.update(zip(keys, links, strict=True))
        reason = ""
        with ExitStack() as cleanup:
            for key, link in zip(keys, links, strict=True):
                cleanup.callback(self._awaited.pop, key, None)
                cleanup.callback(lambda link: link.close(reason), link)
            try:
                gather([partial(link.connect, self._node, session) for link in links])
                yield {link.peer.name: link for link in links}
            except BaseException as error:
                reason = describe(error)
                raise

    async def accept(
        self, certificate: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(NwfedError, EOFError, ValueError, OSError):
            caller = self._node.trust.identify(certificate)
            self._node.require(caller, Kind.PARTICIPANT)
            async with asyncio.timeout(LINK_STALL_SECONDS):
                key = caller, await reader.readline()
                while not (link := self._awaited.pop(key, None)):  # The peer may be ready first.
                    if reader.at_eof():
                        return
                    await asyncio.sleep(_POLL_SECONDS)
            writer.write(b"\n")
            await link.fill(reader)
