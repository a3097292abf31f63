"""One encrypted file of named entries, written and read as a stream.

The file is a label, a salt for Argon2id, and a libsodium secretstream. Each of its messages stands
behind its length and is compressed with Zstandard. An entry is its description as JSON, its content
in pieces, and an empty message tagged PUSH. An empty one tagged FINAL ends the file.
"""

import json
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import zstandard
from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id

from infra.errors import InputError, NwfedError

PIECE_BYTES = 2**22
_LABEL = b"nwfed backup 1\n"
_PASSES, _MEMORY_BYTES = 3, 2**28
_MORE = sodium.crypto_secretstream_xchacha20poly1305_TAG_MESSAGE
_END_OF_ENTRY = sodium.crypto_secretstream_xchacha20poly1305_TAG_PUSH
_END_OF_FILE = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL

ArchiveEntry = tuple[Any, Iterable[bytes]]


def write(file: BinaryIO, passphrase: str, entries: Iterable[ArchiveEntry]) -> None:
    salt = secrets.token_bytes(argon2id.SALTBYTES)
    state = sodium.crypto_secretstream_xchacha20poly1305_state()
    header = sodium.crypto_secretstream_xchacha20poly1305_init_push(state, _key(passphrase, salt))
    file.write(_LABEL + salt + header)

    def push(content: bytes, tag: int = _MORE) -> None:
        packed = zstandard.compress(content, 1)
        message = sodium.crypto_secretstream_xchacha20poly1305_push(state, packed, None, tag)
        file.writelines([len(message).to_bytes(4), message])

    for description, chunks in entries:
        push(json.dumps(description).encode())
        for piece in _pieces(chunks):
            push(piece)
        push(b"", _END_OF_ENTRY)
    push(b"", _END_OF_FILE)


def read(file: BinaryIO, passphrase: str) -> Iterator[ArchiveEntry]:
    """Use up each entry's content before the next. Only the last shows that none was cut off."""
    if file.read(len(_LABEL)) != _LABEL:
        raise InputError(f"{file.name} is not a file from `nwfed backup`")
    salt = file.read(argon2id.SALTBYTES)
    header = file.read(sodium.crypto_secretstream_xchacha20poly1305_HEADERBYTES)
    state = sodium.crypto_secretstream_xchacha20poly1305_state()
    fault = "needs another passphrase, or is damaged"

    def pull() -> tuple[bytes, int]:
        message = file.read(min(int.from_bytes(file.read(4)), 2 * PIECE_BYTES))
        try:
            packed, tag = sodium.crypto_secretstream_xchacha20poly1305_pull(state, message)
        except CryptoError:
            raise InputError(f"{file.name} {fault}") from None
        return zstandard.decompress(packed), tag

    def content() -> Iterator[bytes]:
        while (message := pull())[1] == _MORE:
            yield message[0]

    try:
        sodium.crypto_secretstream_xchacha20poly1305_init_pull(
            state, header, _key(passphrase, salt)
        )
    except CryptoError:
        raise InputError(f"{file.name} is cut short") from None
    while (message := pull())[1] != _END_OF_FILE:
        fault = "is damaged or cut short; use another backup"
        yield json.loads(message[0]), content()


def _key(passphrase: str, salt: bytes) -> bytes:
    secret = passphrase.encode(errors="surrogateescape")
    try:
        return argon2id.kdf(32, secret, salt, _PASSES, _MEMORY_BYTES)
    except RuntimeError:  # PyNaCl's, when libsodium cannot allocate.
        raise NwfedError(f"a backup's key needs {_MEMORY_BYTES >> 20} MiB of free memory") from None


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= PIECE_BYTES:
            yield bytes(pending[:PIECE_BYTES])
            del pending[:PIECE_BYTES]
    yield bytes(pending)
