import pytest

from infra.roles import Kind
from tests.fl_metrics.mtlf.consumers import listing
from tests.fl_metrics.network import network
from tests.peer import Peer


@pytest.fixture
def peer():
    with Peer().serving() as serving:
        yield serving


@pytest.fixture
def cluster(tmp_path, peer):
    narrow = "[mtlf.consumers.narrow]\nanalytics_ids = ['UE_MOBILITY']"
    with network(tmp_path, listing(peer.address, more=narrow), [Kind.MTLF]) as running:
        yield running
