from unittest.mock import Mock

import pytest

from infra.errors import NwfedError
from infra.storage import archive


def test_a_lack_of_memory_is_not_blamed_on_the_backup(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_MEMORY_BYTES", 2**16)
    with (tmp_path / "backup").open("wb") as file:
        archive.write(file, "passphrase", [])
    # libsodium's whole answer when it cannot allocate.
    monkeypatch.setattr("nacl.bindings.crypto_pwhash.lib", Mock(crypto_pwhash=lambda *_: -1))
    with (tmp_path / "backup").open("rb") as file, pytest.raises(NwfedError, match="free memory"):
        list(archive.read(file, "passphrase"))
