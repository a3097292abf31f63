"""Objects in an S3-compatible store.

Keys come from the environment only. Without them the client libraries would ask the machine's
metadata service, so nothing is sent at all. Their errors may quote a key, and are never shown.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from infra.errors import InputError

if TYPE_CHECKING:
    from obstore.store import S3Store

_BUFFER_BYTES = 2**20


class Listed(NamedTuple):
    version: str
    size: int


def options(url: str) -> dict[str, Any]:
    key, secret = os.getenv("AWS_ACCESS_KEY_ID"), os.getenv("AWS_SECRET_ACCESS_KEY")
    if not key or not secret:
        raise InputError(f"{url}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    settings = {
        "aws_access_key_id": key,
        "aws_secret_access_key": secret,
        "aws_session_token": os.getenv("AWS_SESSION_TOKEN"),
        "aws_region": os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION") or "us-east-1",
        "aws_endpoint": endpoint,
        "aws_allow_http": "true" if endpoint and endpoint.startswith("http://") else None,
    }
    return {name: value for name, value in settings.items() if value}


def find(url: str) -> Listed | None:
    """The object with exactly that name, if there is one."""
    with _store(url) as (store, key), suppress(FileNotFoundError):
        return _listed(store.head(key)) if key and not url.endswith("/") else None
    return None


def objects(folder: str) -> dict[str, Listed]:
    """Each object below it, by the rest of its name."""
    with _store(folder) as (store, key):
        found = store.list(key or None).collect()
    return {each["path"][len(key) :].lstrip("/"): _listed(each) for each in found if each["size"]}


def download(url: str) -> bytes:
    with _store(url) as (store, key):
        return bytes(store.get(key).bytes())


def reader(url: str) -> BinaryIO:
    return io.BufferedReader(_Object(url), _BUFFER_BYTES)


def cause(error: Exception) -> str:
    """Of an error from obstore or from Polars, which share a client."""
    text = str(error)
    if "403 Forbidden" in text or "401 Unauthorized" in text:
        return "access is refused; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    if "404 Not Found" in text:
        return "there is no such bucket or object"
    return "the store cannot be reached; check AWS_ENDPOINT_URL and AWS_REGION"


class _Object(io.RawIOBase):
    """Reads ranges of one version of an object."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        with _store(url) as (self._store, self._key):
            self._meta = self._store.head(self._key)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = max((0, self._position, self._meta["size"])[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        start, end = self._position, min(self._position + len(buffer), self._meta["size"])
        if end <= start:
            return 0
        wanted: Any = {"range": (start, end), "if_match": self._meta["e_tag"]}
        with _translated(self._url):
            buffer[: end - start] = self._store.get(self._key, options=wanted).bytes()
        self._position = end
        return end - start


def _listed(meta: Any) -> Listed:
    return Listed(f"{meta['size']} {meta['e_tag']} {meta['last_modified']}", meta["size"])


@contextmanager
def _store(url: str) -> Iterator[tuple["S3Store", str]]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    settings = options(url)
    with _translated(url):
        yield _client(bucket, **settings), key.strip("/")


@lru_cache(maxsize=8)  # It keeps its connections.
def _client(bucket: str, aws_allow_http: str = "", **settings: Any) -> "S3Store":
    from obstore.store import S3Store

    # By default a whole download must end within 30 s, which fails on a slow link.
    patience = {"read_timeout": timedelta(seconds=30), "timeout": timedelta(hours=1)}
    client: Any = {"allow_http": bool(aws_allow_http), **patience}
    retries: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
    return S3Store(bucket, client_options=client, retry_config=retries, **settings)


@contextmanager
def _translated(url: str) -> Iterator[None]:
    from obstore.exceptions import BaseError, PreconditionError

    try:
        yield
    except PreconditionError:
        raise InputError(f"{url} was replaced while it was read; try again") from None
    except (BaseError, OSError, ValueError) as error:
        raise InputError(f"{url}: {cause(error)}") from None
