"""Draws that only the holder of a secret can repeat, from AES in counter mode.

The state of NumPy's generators can be worked out from their output, and some noise is seen bare.
"""

import hmac
import math

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray


class SecretDraws:
    """The same query gets the same noise, so that it cannot be averaged out.

    Any other gets its own, or it would cancel between two trainings with nearly the same weights.
    """

    def __init__(self, secret: bytes, query: bytes) -> None:
        key = hmac.digest(secret, query, "sha256")
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def integers(self, below: int, size: int) -> NDArray[np.int64]:
        return (self._words(size) % np.uint64(below)).astype(np.int64)

    def standard_normal(self, size: int) -> NDArray[np.float64]:
        """By the Box-Muller transform."""
        uniform = (self._words(2 * math.ceil(size / 2)) + 0.5).reshape(2, -1) / 2**64
        radius, angle = np.sqrt(-2 * np.log(uniform[0])), 2 * np.pi * uniform[1]
        return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:size]

    def _words(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._stream.update(bytes(8 * count)), "<u8")
