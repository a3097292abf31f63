"""Compiles inner loops with Numba, once for an installation."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from infra.errors import InputError

Loop = TypeVar("Loop", bound=Callable[..., Any])
READ = "Array(uint64, 2, 'C', readonly=True)"
WRITE = "uint64[:, ::1]"


def kernel(*arguments: str) -> Callable[[Loop], Loop]:
    """Compile on import, for each list of argument types.

    Numba numbers its cache files in the order of compiling. With types inferred at each call, roles
    that start together on one machine could file different code under the same number.

    Only a change to the loop's own file renews the cache, not one to a constant that it imports.
    """
    library: Any = numba
    signatures = [f"({types},)" for types in arguments]

    def compiled(loop: Loop) -> Loop:
        try:
            return cast(Loop, library.njit(signatures, cache=True, nogil=True)(loop))
        except RuntimeError:
            raise InputError(
                "compiled code can be kept neither in the installation nor under this account's "
                "home; set NUMBA_CACHE_DIR to a folder that it can write"
            ) from None

    return compiled
