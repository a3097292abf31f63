"""Every route of every role, against every caller. A route that is not in RIGHTS fails."""

import re
import ssl

import httpx
import pytest

from flows.services.roles import routers
from infra.roles import GUESTS, Kind, Role
from infra.trust.identity import Identity
from infra.trust.store import Trust
from tests.cluster import Cluster

pytestmark = pytest.mark.slow

CONFIG = """
[idm]
organisation = "operator"
[participants.core]
organisation = "operator"
[participants.core.datasets.d]
source = { kind = "push", name = "guest" }
id = { column = "supi", type = "supi" }
[participants.ran]
organisation = "operator"
datasets.d = { path = "ran.csv", id = { column = "supi", type = "supi" } }
[participants.shop]
organisation = "shop"
[studies.s]
kind = "vertical"
datasets = ["core.d", "ran.d", "shop.d"]
"""
ANYONE = " ".join(Kind)
# The first pattern that is found in "METHOD path" gives the kinds that may call the route.
EVERYWHERE = {"/health|/openapi.json": ANYONE, "/metrics": "administrator auditor"}
RIGHTS = {
    Kind.COORDINATOR: {"POST .*/inbox|/3gpp-vfl-": "participant", "GET .*/inbox": "coordinator"},
    Kind.IDM: {
        "/smf-events": "",
        "/erasures/ue-ids": "anlf",
        "/erasures/latest": "participant anlf",
        "/erasures/": "participant",
        "/audit/erasures": "coordinator administrator auditor",
        "/attempts(/{attempt})?$|/training-requests": "coordinator",
        "/ue-pseudonyms": "participant anlf",
        "/(subscribers|pseudonyms|unheld|attempts|erased|location-key|blind)": "participant",
        "/bindings/refresh": "coordinator administrator participant",
        "POST .*/keys": "coordinator administrator",
        "/(uploads|erasures|keys|master-keys|backups|reveals)": "administrator",
        "/audit/(subject|report)": "administrator auditor",
        "/audit/": "coordinator administrator auditor",
    },
    Kind.PARTICIPANT: {
        "/jobs/": "coordinator participant anlf",
        "/batches/": "source",
        "/smf-events": "",
        "/alignments/|/psi/|/{training}/|/routes$|/scoring$": "participant",
        "/nnwdaf-vfltraining/": "coordinator participant",
        "/nnwdaf-vflinference/": "coordinator anlf consumer",
        "/training-reports|/trainings/|/predictions/|/nnwdaf-mlmodeltraining/": "coordinator",
        "/scorings/": "coordinator",
    },
    Kind.MTLF: {
        "/nnwdaf-|/accuracy-reports": "anlf consumer",
        "PUT .*/model|PUT .*/experiments|DELETE .*/retraining": "coordinator",
        "GET .*/model": "coordinator anlf administrator consumer",
        "GET .*/retraining|GET .*/experiments": "coordinator administrator",
    },
    Kind.ANLF: {
        "/decisions|/review": "coordinator administrator",
        "/rollbacks/|/promotions/": "administrator",
        "/predictions/": "administrator consumer",
        "/outside-model-|/nnwdaf-analyticsinfo/|/nnwdaf-eventssubscription/": "consumer",
        "/model-notifications|/nnwdaf-mlmodelmonitor/": "mtlf",
    },
    Kind.NRF: {
        "GET /nnrf-|/oauth2/": "coordinator idm participant mtlf anlf administrator consumer",
        "/nnrf-nfm/": "participant mtlf anlf consumer",
    },
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    servers = {kind: routers(kind) for kind in RIGHTS}
    with Cluster(tmp_path_factory.mktemp("rights"), CONFIG, servers, record=False) as running:
        running.coordinator.trust.create("shop")
        yield running


def client(cluster, server, identity):
    authority = cluster.coordinator.trust.authority("operator")
    tls = ssl.create_default_context(cadata=authority.decode())
    if identity:
        tls.load_cert_chain(identity.path)
    address = cluster.node(server).address(cluster.role(server))
    return httpx.Client(base_url=address, verify=tls, trust_env=False, timeout=60)


def identity_of(cluster, folder, organisation, kind):
    name = "guest" if kind in GUESTS else "ran" if kind is Kind.PARTICIPANT else kind.value
    trust = Trust(folder / organisation)
    if not trust.folder.exists():
        trust.folder.symlink_to(cluster.coordinator.trust.folder)
    return Identity(trust, Role(organisation, kind, name))


@pytest.mark.parametrize("kind", RIGHTS)
def test_each_route_admits_exactly_its_callers(cluster, tmp_path, kind):
    server = "core" if kind is Kind.PARTICIPANT else kind
    with client(cluster, server, cluster.coordinator.identity) as http:
        paths = http.get("/openapi.json").json()["paths"]
    routes = [(method.upper(), path) for path in paths for method in paths[path]]
    routes += [("GET", "/metrics"), ("GET", "/openapi.json")]

    def statuses(identity):
        with client(cluster, server, identity) as http:
            for method, path in routes:
                filled = path.replace("{study}", "s").replace("{dataset}", "d")
                filled = filled.replace("{af}", "ran")
                try:
                    status = http.request(method, re.sub(r"{\w+}", "1", filled)).status_code
                except httpx.TransportError:
                    status = None
                yield f"{method} {path}", status

    stranger = Identity(Trust(tmp_path / "stranger"), cluster.coordinator.role)
    for outsider in (None, stranger):
        assert {status for _, status in statuses(outsider)} == {None}

    rules, wrong = EVERYWHERE | RIGHTS[kind], []
    for caller in Kind:
        # The shop's CA is pinned, but the file gives the shop none of these roles.
        for organisation in ("operator", "shop"):
            for route, status in statuses(identity_of(cluster, tmp_path, organisation, caller)):
                (allowed, *_) = (kinds for rule, kinds in rules.items() if re.search(rule, route))
                admitted = organisation == "operator" and caller in allowed.split()
                if status is None or admitted == (status == 403):
                    wrong.append((route, organisation, caller.value, status))
    assert wrong == []
