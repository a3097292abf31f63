"""Sums of encrypted numbers: BFV with coefficient packing.

The idea of summing picked coefficients is that of Squirrel (eprint.iacr.org/2023/527). Squirrel
packs its sums by key switching and leaves them secret-shared; here they are opened.

The owner of the `Key` learns the sums. The `Adder` learns how many numbers there are. Both are
assumed to follow the protocol.

Numbers sit `stride` coefficients apart, with zeros between. Multiplying a ciphertext by a power of
X rotates one of them to any of the first `stride` places and leaves zeros in the others, so adding
up such rotations gives `stride` sums in one ciphertext.

That ciphertext would still show which rotations made it. So the adder adds a fresh encryption of
zero, keeps back all coefficients of b beyond the sums, and floods the rest with uniform noise of
53 bits. No coefficient of the numbers' noise enters a sum twice, and there are at most 2^23 of
them, so the noise that depends on the adder's choices has a deviation under 2^14. That leaves a
statistical distance under 2^-39 for each sum, which adds up over the sums of a run. Ring-LWE
hides the choices in a.
"""

import math
import secrets
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from tenseal import sealapi

from infra.errors import PeerError
from vfl.trees.arrays import Integers, read
from vfl.trees.seal import DEGREE, PLAIN_MODULUS, PRIMES, SEEDED_BYTES, context, porter

SCHEME = "BFV (Microsoft SEAL), degree 4096, 109-bit modulus, 128-bit security, noise-flooded"
PIECE = 128  # Ciphertexts in one message.

_MAX_CIPHERTEXTS = 2048  # An adder holds 200 kB for each.
_STRIDES = [1 << power for power in range(1, 10)]
# All the room that decryption leaves, less more than the true noise can ever reach.
_FLOOD = math.prod(PRIMES) // PLAIN_MODULUS // 2 - 2**36
_MODULI = np.array(PRIMES)[:, None]


def choose_stride(numbers: int, sums: int) -> int:
    """A wider stride takes more ciphertexts for the numbers and fewer for the sums."""
    allowed = [stride for stride in _STRIDES if _ciphertexts(numbers, stride) <= _MAX_CIPHERTEXTS]
    return min(allowed, key=lambda stride: _ciphertexts(numbers, stride) + sums / stride)


def _ciphertexts(numbers: int, stride: int) -> int:
    return -(-numbers * stride // DEGREE)


class Key:
    """Fresh for each run, and never stored. Numbers and sums are signed and below 2^55 in size."""

    scheme = SCHEME

    def __init__(self) -> None:
        generator, public = sealapi.KeyGenerator(context()), sealapi.PublicKey()
        generator.create_public_key(public)
        self._encryptor = sealapi.Encryptor(context(), generator.secret_key())
        self._decryptor = sealapi.Decryptor(context(), generator.secret_key())
        with porter() as files:
            self.public = files.save_key(public)

    def encrypt(self, numbers: Integers, stride: int) -> list[bytes]:
        powers = [f"x^{power}" for power in range(stride - 1, DEGREE, stride)]
        saved = []
        with porter() as files:
            for start in range(0, len(numbers), len(powers)):
                block = (numbers[start : start + len(powers)] % PLAIN_MODULUS).tolist()
                terms = [f"{number:X}{power}" for number, power in zip(block, powers, strict=False)]
                plain = sealapi.Plaintext(" + ".join(reversed(terms)))
                saved.append(files.save_seeded(self._encryptor.encrypt_symmetric(plain)))
        return [b"".join(saved[start : start + PIECE]) for start in range(0, len(saved), PIECE)]

    def decrypt(self, piece: bytes, stride: int, count: int) -> Integers:
        shape = (-(-count // stride), len(PRIMES), stride + DEGREE)
        polynomials = np.zeros((2, len(PRIMES), DEGREE), np.int64)
        plain = sealapi.Plaintext()
        sums: list[int] = []
        with porter() as files:
            for sent in read(piece, "<i8", math.prod(shape)).reshape(shape):
                polynomials[0, :, :stride], polynomials[1] = sent[:, :stride], sent[:, stride:]
                self._decryptor.decrypt(files.from_array(polynomials), plain)
                plain.resize(DEGREE)
                sums += map(plain.data, range(stride))
        half = PLAIN_MODULUS // 2
        return (np.array(sums[:count], np.int64) + half) % PLAIN_MODULUS - half


class Adder:
    def __init__(self, public_key: bytes) -> None:
        with porter() as files:
            self._encryptor = sealapi.Encryptor(context(), files.load_key(public_key))
        self._forget()

    def load(self, pieces: Iterable[bytes], numbers: int, stride: int) -> None:
        """Lay each polynomial out with its negation behind it: a rotation is then a window."""
        self._forget()
        count = _ciphertexts(numbers, stride)
        if stride not in _STRIDES or count > _MAX_CIPHERTEXTS:
            raise PeerError("the gradients are packed with a stride that is not allowed")
        all_b = np.empty((len(PRIMES), count, DEGREE + stride), np.int64)
        all_a = np.empty((len(PRIMES), count, 2 * DEGREE), np.int64)
        loaded = 0
        with porter() as files:
            for piece in pieces:
                if len(piece) % SEEDED_BYTES or loaded + len(piece) // SEEDED_BYTES > count:
                    raise PeerError("a message of ciphertexts has the wrong length")
                for start in range(0, len(piece), SEEDED_BYTES):
                    b, a = files.load_seeded(piece[start : start + SEEDED_BYTES])
                    all_b[:, loaded] = np.hstack([b, -b[:, :stride]])
                    all_a[:, loaded, :DEGREE], all_a[:, loaded, DEGREE:] = a, -a
                    loaded += 1
        if loaded != count:
            raise PeerError("the gradients do not match the sampled rows")
        # Only now, or a sum could carry unwritten memory to the owner of the key.
        self._b, self._a, self._numbers, self._stride = all_b, all_a, numbers, stride

    def _forget(self) -> None:
        self._numbers = self._stride = 0
        self._b = self._a = np.empty((len(PRIMES), 0, 0), np.int64)

    def add(self, numbers: Integers, targets: Integers, count: int) -> bytes:
        """`count` sums, in which number `numbers[i]` is a term of sum `targets[i]`."""
        from vfl.trees.windows import add_windows  # Loads Numba, which only adders need.

        if numbers.max() >= self._numbers:  # The compiled loop checks no bounds.
            raise PeerError("the gradients of this tree have not arrived")
        stride = self._stride
        outputs, places = np.divmod(targets, stride)
        order = np.argsort(outputs.astype(np.uint8), kind="stable")
        ends = np.bincount(outputs, minlength=-(-count // stride)).cumsum()
        blocks, starts = np.divmod(((numbers + 1) * stride - 1 - places)[order], DEGREE)
        sums = np.zeros((len(ends), len(PRIMES), stride + DEGREE), np.int64)

        def fill(output: int) -> None:
            terms = slice(ends[output - 1] if output else 0, ends[output])
            for source, part in (self._b, slice(stride)), (self._a, slice(stride, None)):
                windows = blocks[terms] * source.shape[2] + starts[terms]
                for limb, prime in enumerate(PRIMES):
                    add_windows(source[limb].ravel(), windows, prime, sums[output, limb, part])

        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            filling = pool.map(fill, range(len(sums)))
            masks = self._masks(len(sums))
            list(filling)
        sums += masks
        sums -= _MODULI * (sums >= _MODULI)
        return sums.astype("<i8", copy=False).tobytes()

    def _masks(self, count: int) -> Integers:
        """Fresh encryptions of zero, flooded."""
        stride, zero = self._stride, sealapi.Ciphertext()
        masks = np.empty((count, len(PRIMES), stride + DEGREE), np.int64)
        with porter() as files:
            for mask in masks:
                self._encryptor.encrypt_zero(zero)
                b, mask[:, stride:] = files.to_array(zero)
                noise = [secrets.randbelow(2 * _FLOOD) - _FLOOD for _ in range(stride)]
                mask[:, :stride] = (b[:, :stride] + noise) % _MODULI
        return masks
