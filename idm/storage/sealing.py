"""Authenticated encryption of all that is stored, bound to the place where it belongs."""

import secrets

import polars as pl
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from idm.messages import pack
from infra.errors import NwfedError

_VERSION = b"\x01"
_NONCE_END = 13


class DamagedError(NwfedError):
    cause = "VAULT_DAMAGED"


def nonce_of(sealed: bytes) -> str:
    return sealed[1:_NONCE_END].hex()


class Sealer:
    """Seals with its first key, and opens with any."""

    def __init__(self, *keys: bytes) -> None:
        self.use(*keys)

    def use(self, *keys: bytes) -> None:
        self._ciphers = [AESGCM(key) for key in keys]

    def seal(self, place: str, content: bytes) -> bytes:
        nonce, bound = secrets.token_bytes(_NONCE_END - 1), _VERSION + place.encode()
        return _VERSION + nonce + self._ciphers[0].encrypt(nonce, content, bound)

    def open(self, place: str, sealed: bytes) -> bytes:
        nonce, bound = sealed[1:_NONCE_END], sealed[:1] + place.encode()
        for cipher in self._ciphers:
            try:
                return cipher.decrypt(nonce, memoryview(sealed)[_NONCE_END:], bound)
            except (InvalidTag, ValueError):
                continue
        raise DamagedError(f"{place} is damaged, or belongs to another vault")

    def opens(self, place: str, sealed: bytes) -> bool:
        try:
            self.open(place, sealed)
        except DamagedError:
            return False
        return True

    def reseal(self, place: str, sealed: bytes) -> bytes:
        return self.seal(place, self.open(place, sealed))

    def seal_frame(self, place: str, frame: pl.DataFrame) -> bytes:
        return self.seal(place, pack(frame, "lz4"))

    def open_frame(self, place: str, sealed: bytes) -> pl.DataFrame:
        return pl.read_ipc_stream(self.open(place, sealed))
