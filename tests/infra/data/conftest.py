import os
import secrets

import pytest

from tests import servers

ON_S3 = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("small objects", "large objects")]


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


@pytest.fixture(params=["folder", *ON_S3])
def place(request, tmp_path, monkeypatch):
    """Stores files, and gives the path of their folder as a user would write it."""
    lake = request.param != "folder" and request.getfixturevalue("lake")
    prefix = secrets.token_hex(4)
    if request.param == "large objects":
        monkeypatch.setattr("infra.data.sources.part._SMALL_BYTES", 0)

    def store(files):
        for name, content in files.items():
            encoded = content.encode() if isinstance(content, str) else content
            if lake:
                lake.put(f"{prefix}/{name}", encoded)
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_bytes(encoded)
        return f"s3://lake/{prefix}/" if lake else f"{tmp_path}/"

    return store
