"""Calls to one peer, with bounded retries and answers, and its errors raised again here."""

import json as jsonlib
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import h2.exceptions
import httpx
from h2.errors import ErrorCodes
from pydantic import BaseModel

from infra.errors import InputError, PeerError, UnreachableError, validating
from infra.http import failures
from infra.http.bearer import Bearer
from infra.http.connections import AnswerTooLargeError, Connections
from infra.runtime import traffic
from infra.runtime.logs import RUN_HEADER, run_id

MAX_BODY = 64 * 2**20
MAX_REDIRECTS = 3
STALL_SECONDS = 150.0  # Of silence, so that a link that stalls for two minutes is ridden out.
_FRAME = 2**16
_CONNECT_SECONDS = 10
_IDEMPOTENT = ("GET", "PUT", "DELETE")
_HEADERS = {"user-agent": "NWDAF-nwfed", "accept-encoding": "identity"}

Model = TypeVar("Model", bound=BaseModel)


class Client:
    """`locate` gives the peer's address, and is asked again after a failure.

    With `server_name`, TLS checks that name in place of the address's host. An http:// address
    means h2c. A path may be a whole URL, which the caller must have checked. Redirects are
    followed only to where `allow` says. `Connections` explains `verify_peer` and `key_file`.
    """

    def __init__(
        self,
        peer: str,
        locate: Callable[[], str],
        tls: Callable[[], ssl.SSLContext],
        *,
        server_name: str | None = None,
        verify_peer: Callable[[bytes], object] = lambda certificate: None,
        key_file: Path | None = None,
        http2: bool = False,
        allow: Callable[[str], bool] = lambda url: False,
        headers: Callable[[], Mapping[str, str]] = dict,
        bearer: Bearer | None = None,
        remedies: failures.Remedies = failures.FOR_ROLES,
    ) -> None:
        self.peer = peer
        self._locate = locate
        self._connections = Connections(tls, verify_peer, key_file, http2=http2)
        self._extensions = {"sni_hostname": server_name} if server_name else {}
        self._allow = allow
        self._headers = headers
        self._bearer = bearer
        self._remedies = remedies
        self._address: str | None = None

    def ask(self, answer: type[Model], method: str, path: str, **options: Any) -> Model:
        with validating(self.peer, f"a malformed {answer.__name__}"):
            return answer.model_validate_json(self.call(method, path, **options).content)

    def call(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        content: bytes | memoryview = b"",
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = STALL_SECONDS,
        retry_seconds: float = 10,
        limit: int = MAX_BODY,
    ) -> httpx.Response:
        """Repeat for `retry_seconds`, unless the peer may have acted on a POST or PATCH.

        A peer that is silent, rather than down, has `timeout` seconds to connect and to answer.
        """
        sent = httpx.Headers({**_HEADERS, **self._headers()})
        if json is not None:
            content = _to_json(json)
            sent["content-type"] = "application/json"
        if run := run_id.get():
            sent[RUN_HEADER] = run
        sent.update(headers)
        started, pause = time.monotonic(), 0.05
        while True:
            repeatable = True
            try:
                url = httpx.URL(self._url(path))
                url = url.copy_merge_params(dict(params)) if params else url
                send = partial(self._follow, method, url, sent, _Frames(content), timeout, limit)
                response = self._authorised(send, url.path, sent)
                if response.is_success:
                    return response
                failure = failures.of_answer(self.peer, response)
                status = response.status_code
                repeatable = status in (421, 503) or (status == 429 and failure.retry_after > 0)
                if status == 421:
                    self._address = None
            except UnreachableError as error:  # Not listed yet, or the NRF is down.
                failure = error
            except (httpx.TransportError, h2.exceptions.ProtocolError) as error:
                repeatable = method in _IDEMPOTENT or _was_not_handled(error)
                failure = failures.of_transport(self.peer, url, error, timeout, self._remedies)
                if isinstance(error, httpx.ConnectTimeout):
                    retry_seconds = max(retry_seconds, timeout)
                self._address = None
            except (httpx.InvalidURL, UnicodeError):
                raise InputError(f"the address of {self.peer} is not a valid URL") from None
            except AnswerTooLargeError:
                raise PeerError(f"{self.peer} sent an answer of over {limit:,} bytes") from None
            wait = max(pause, failure.retry_after)
            if not repeatable or time.monotonic() + wait > started + retry_seconds:
                raise failure
            time.sleep(wait)
            pause = min(pause * 2, 1)

    def close(self) -> None:
        self._connections.close()

    def _url(self, path: str) -> str:
        if not path.startswith("/"):
            return path
        address = self._address = self._address or self._locate()
        return address + path

    def _authorised(
        self, send: Callable[[], httpx.Response], path: str, headers: httpx.Headers
    ) -> httpx.Response:
        if self._bearer and (token := self._bearer.current(path)):
            headers["authorization"] = token
        if (response := send()).status_code == 401 and self._bearer:
            headers["authorization"] = self._bearer.renew(path)
            response = send()
        return response

    def _follow(
        self,
        method: str,
        url: httpx.URL,
        headers: httpx.Headers,
        body: "_Frames",
        timeout: float,
        limit: int,
    ) -> httpx.Response:
        if body or method != "GET":
            headers["content-length"] = str(len(body))
        timeouts = httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)).as_dict()
        for _ in range(MAX_REDIRECTS + 1):
            request = httpx.Request(method, url, headers=headers, content=body or None)
            request.extensions = {**self._extensions, "timeout": timeouts}
            response = self._connections.exchange(request, limit)
            traffic.count(len(body) + len(response.content))
            if response.status_code not in (307, 308):
                return response
            url = self._redirection(url, response)
        raise PeerError(f"{self.peer} redirected more than {MAX_REDIRECTS} times")

    def _redirection(self, url: httpx.URL, response: httpx.Response) -> httpx.URL:
        with suppress(KeyError, ValueError, httpx.InvalidURL):
            if self._allow(str(target := url.join(response.headers["location"]))):
                return target
        raise PeerError(f"{self.peer} redirected to an address that is not a known peer")


class _Frames:
    """A body in pieces, since httpcore copies the whole remainder for each HTTP/2 frame.

    It is no generator, because httpcore sends it again after a GOAWAY.
    """

    def __init__(self, content: bytes | memoryview) -> None:
        self._body = memoryview(content if len(content) else b"").cast("B")

    def __len__(self) -> int:
        return len(self._body)

    def __iter__(self) -> Iterator[bytes]:
        return (bytes(self._body[at : at + _FRAME]) for at in range(0, len(self), _FRAME))


def is_at(url: str, address: str) -> bool:
    """Whether it leads to that scheme, host and port, however they are spelt."""
    try:
        return _origin(url) == _origin(address)
    except (httpx.InvalidURL, UnicodeError):
        return False


def _origin(url: str) -> tuple[str, bytes, bytes]:
    # httpx drops a default port only after a scheme in lower case, which its first pass gives.
    parsed = httpx.URL(str(httpx.URL(url)))
    return parsed.scheme, parsed.userinfo, parsed.netloc


def _to_json(message: Any) -> bytes:
    if isinstance(message, BaseModel):
        return message.model_dump_json(by_alias=True, exclude_none=True).encode()
    return jsonlib.dumps(message).encode()


def _was_not_handled(error: Exception) -> bool:
    """It never connected, or HTTP/2 guarantees it (RFC 9113, section 8.7)."""
    event = next(iter(error.__cause__.args), None) if error.__cause__ else None
    return (
        isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        or getattr(event, "error_code", None) == ErrorCodes.REFUSED_STREAM
        or getattr(event, "last_stream_id", None) == 0  # httpcore sees to higher ones.
    )
