import numba
import pytest

from infra.crypto.kernels import kernel
from infra.errors import InputError


def test_an_account_that_can_write_no_cache_is_told_what_to_set(monkeypatch):
    """As a service account without a home, in an installation that belongs to root."""
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "/dev/null/cache")
    with pytest.raises(InputError, match="set NUMBA_CACHE_DIR"):
        kernel("int64")(lambda number: number)
