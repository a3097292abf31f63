"""Microsoft SEAL with our parameters, and its ciphertexts as bytes and as arrays.

SEAL's file format nests compressed objects, which it inflates without limit. So only coefficients
and seeds travel, at fixed sizes, and the receiver puts its own framing around them.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import zstandard
from tenseal import sealapi

from infra.errors import PeerError
from vfl.trees.arrays import Integers, read

DEGREE = 4096
# 54 and 55 bits: together SEAL's limit for 128-bit security.
PRIMES = (18014398509309953, 36028797018652673)
# Larger than the first prime, so SEAL sets no prime aside for key switching, which is not used.
PLAIN_MODULUS = 2**56

_SHAPE = (2, len(PRIMES), DEGREE)  # The polynomials b and a, by prime; b + a·s is the message.
_POLYNOMIAL_BYTES = 8 * len(PRIMES) * DEGREE
_PAIR_BYTES = 2 * _POLYNOMIAL_BYTES
_SEED_BYTES = 64
_HEADER = struct.Struct("<5sB2sQ")  # Magic and version, compression, reserved, size.
_SEED_RECORD_BYTES = _HEADER.size + 1 + _SEED_BYTES  # The one byte names the generator.

SEEDED_BYTES = _POLYNOMIAL_BYTES + _SEED_BYTES  # b, and the seed from which a is drawn.


@cache
def context() -> Any:
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus([sealapi.Modulus(prime) for prime in PRIMES])
    parameters.set_plain_modulus(PLAIN_MODULUS)
    return sealapi.SEALContext(parameters, False, sealapi.SEC_LEVEL_TYPE.TC128)


class Porter:
    """SEAL's binding reads and writes only files. Nothing secret is ever put in this one.

    It is removed after each use: ext4 sends a file that is overwritten to the disk at once.
    """

    def __init__(self, file: Path) -> None:
        self._file = file

    def save_key(self, public: Any) -> bytes:
        return self.file_of(public)[-_PAIR_BYTES:]

    def load_key(self, content: bytes) -> Any:
        pair = read(content, np.uint8, _PAIR_BYTES).tobytes()
        return self._load(sealapi.PublicKey(), _samples().key[:-_PAIR_BYTES] + pair)

    def save_seeded(self, ciphertext: Any) -> bytes:
        saved = self.file_of(ciphertext)
        return saved[:-_SEED_RECORD_BYTES][-_POLYNOMIAL_BYTES:] + saved[-_SEED_BYTES:]

    def load_seeded(self, content: bytes) -> Integers:
        sample = _samples().seeded
        head = sample[: -_SEED_RECORD_BYTES - _POLYNOMIAL_BYTES]
        joint = sample[-_SEED_RECORD_BYTES:-_SEED_BYTES]
        whole = head + content[:-_SEED_BYTES] + joint + content[-_SEED_BYTES:]
        return self.to_array(self._load(sealapi.Ciphertext(), whole))

    def to_array(self, ciphertext: Any) -> Integers:
        return np.frombuffer(self.file_of(ciphertext)[-_PAIR_BYTES:], "<i8").reshape(_SHAPE)

    def from_array(self, polynomials: Integers) -> Any:
        head = _samples().ciphertext[:-_PAIR_BYTES]
        return self._load(sealapi.Ciphertext(), head + polynomials.astype("<i8").tobytes())

    def file_of(self, item: Any) -> bytes:
        """Uncompressed."""
        item.save(str(self._file))
        saved = self._file.read_bytes()
        self._file.unlink()
        magic, _, reserved, _ = _HEADER.unpack_from(saved)
        body = zstandard.decompress(saved[_HEADER.size :], max_output_size=2 * _PAIR_BYTES)
        return _HEADER.pack(magic, 0, reserved, _HEADER.size + len(body)) + body

    def _load(self, item: Any, content: bytes) -> Any:
        self._file.write_bytes(content)
        try:
            item.load(context(), str(self._file))
        except (RuntimeError, ValueError):
            raise PeerError("a key or ciphertext is malformed") from None
        self._file.unlink()
        return item


@contextmanager
def porter() -> Iterator[Porter]:
    with TemporaryDirectory(prefix="nwfed-") as folder:
        yield Porter(Path(folder, "item"))


class _Samples(NamedTuple):
    key: bytes
    seeded: bytes
    ciphertext: bytes


@cache
def _samples() -> _Samples:
    """A file of each kind, for its framing, under a key that is thrown away."""
    generator, public = sealapi.KeyGenerator(context()), sealapi.PublicKey()
    generator.create_public_key(public)
    encryptor, blank = sealapi.Encryptor(context(), generator.secret_key()), sealapi.Ciphertext()
    seeded = encryptor.encrypt_symmetric(sealapi.Plaintext("1"))
    blank.resize(context(), 2)
    with porter() as files:
        return _Samples(*map(files.file_of, (public, seeded, blank)))
