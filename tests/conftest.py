import os
import shutil
from pathlib import Path

import pytest

from tests import servers

SHARED = Path(__file__).parents[2] / "shared"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime themselves.


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "product")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data sets and 3GPP files in ../shared")
    return SHARED


@pytest.fixture
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture(scope="session")
def postgres():
    if not servers.INITDB:
        pytest.skip("needs PostgreSQL")
    pytest.importorskip("psycopg")
    with servers.postgres() as create:
        yield create
