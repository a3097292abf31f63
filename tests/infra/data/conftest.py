import os

import pytest

from tests import servers


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not servers.MINIO:
        pytest.skip("needs MinIO")
    with servers.minio(tmp_path_factory.mktemp("minio")) as variables:
        yield variables


@pytest.fixture
def lake(minio, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in minio.items():
        monkeypatch.setenv(name, value)
    return servers.bucket(minio)
