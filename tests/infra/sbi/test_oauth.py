import base64
import json
import re
import subprocess
import time
import uuid
from urllib.parse import urlencode

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fl_metrics.anlf.client import AnlfClient
from fl_metrics.mtlf.client import MtlfClient
from fl_metrics.mtlf.entries import MODELS
from fl_metrics.mtlf.messages import PROVISION
from infra.roles import Kind
from infra.sbi.oauth.client import TOKENS
from tests import openapi
from tests.cluster import Cluster, routers_of
from tests.fl_metrics.network import card, guest, model, network
from tests.infra.sbi.cores import Free5gcNrf, rsa_key
from tests.product.driver import ENVIRONMENT, examples
from tests.support import free_ports, until

pytestmark = pytest.mark.slow
API, SCOPE = "TS29510_Nnrf_AccessToken.yaml", "nnwdaf-mlmodelprovision"
REQUIRED = """
[anlf]
require_tokens = true
analytics_ids = ["NF_LOAD"]
[mtlf]
require_tokens = true
consumers.narrow.analytics_ids = ["DISPERSION"]
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with network(tmp_path_factory.mktemp("oauth"), REQUIRED) as running:
        running.entry = MtlfClient(running.coordinator).publish(card(0.9), model(50))
        yield running


def call(cluster, server, method, path, who="lab", token=None, **options):
    node = guest(cluster, who)
    tls = node.identity.client_context(node.trust.authority("operator"))
    headers = {"authorization": f"Bearer {token}"} if token else {}
    with httpx.Client(verify=tls, http2=True, trust_env=False, timeout=60) as http:
        url = node.address(cluster.role(server)) + path
        return http.request(method, url, headers=headers, **options)


def ask_for_token(cluster, who="lab", **changes):
    form = {"grant_type": "client_credentials", "nfInstanceId": str(uuid.uuid4())}
    form |= {"targetNfType": "NWDAF", "scope": SCOPE, **changes}
    return call(cluster, Kind.NRF, "POST", TOKENS, who, content=urlencode(form, doseq=True))


def token_of(cluster, who="lab", **changes):
    return ask_for_token(cluster, who, **changes).json()["access_token"]


def request_model(cluster, token, who="lab"):
    body = {
        "notifUri": "http://127.0.0.1:1/unused",
        "eventReq": {"immRep": True, "notifMethod": "ONE_TIME"},
        "mLEventSubscs": [{"mLEvent": "NF_LOAD", "mLEventFilter": {}}],
    }
    return call(cluster, Kind.MTLF, "POST", PROVISION, who, token, json=body)


def signed(node, claims, algorithm="ES256"):
    own = node.identity.credentials
    chain = [base64.b64encode(own.certificate.public_bytes(Encoding.DER)).decode()]
    public = own.certificate.public_key().public_bytes(
        Encoding.X962, PublicFormat.UncompressedPoint
    )
    key = {"ES256": own.key, "HS256": public, "none": None}[algorithm]
    return jwt.encode(claims, key, algorithm, {"x5c": chain})


def of_version_8(token):
    signer = base64.b64decode(jwt.get_unverified_header(token)["x5c"][0])
    changed = signer.replace(bytes.fromhex("a003020102"), bytes.fromhex("a003020107"), 1)
    return jwt.encode({}, None, "none", {"x5c": [base64.b64encode(changed).decode()]})


def test_our_anlf_fetches_its_token_and_adopts_the_model(cluster, shared):
    AnlfClient(cluster.coordinator).outcome(cluster.entry)
    anlf = cluster.role(Kind.ANLF)
    assert {201, 401} <= {
        e.status for e in cluster.traffic if e.caller == anlf and e.path == PROVISION
    }
    assert any(e.caller == anlf and e.response == model(50) for e in cluster.traffic)
    for seen in [e for e in cluster.traffic if e.path == TOKENS and e.caller == anlf]:
        openapi.validate(dict(httpx.QueryParams(seen.request.decode())), API, "AccessTokenReq")


def test_a_token_from_our_nrf_follows_the_standard_and_opens_its_scope(cluster, shared):
    answer = ask_for_token(cluster, analyticsIds=["NF_LOAD", "DISPERSION"])
    openapi.validate(answer.json(), API, "AccessTokenRsp")
    assert answer.headers["cache-control"] == "no-store"
    token = answer.json()["access_token"]
    openapi.validate(
        jwt.decode(token, options={"verify_signature": False}), API, "AccessTokenClaims"
    )
    url = request_model(cluster, token).json()["mLEventNotifs"][0]["mLFileAddr"]["mLModelUrl"]
    file = httpx.URL(url).path
    assert call(cluster, Kind.MTLF, "GET", file, token=token).content == model(50)
    for server, method, path in [
        (Kind.MTLF, "GET", file),
        (Kind.MTLF, "GET", MODELS),
        (Kind.ANLF, "POST", "/nwfed/v1/predictions/load"),
    ]:
        refused = call(cluster, server, method, path)
        assert refused.status_code == 401
        assert refused.headers["www-authenticate"].startswith('Bearer scope="nnwdaf-')


@pytest.mark.parametrize(
    ("fault", "status", "said"),
    [
        ("none", 201, ""),
        ("expired", 401, "has expired"),
        ("endless", 401, "malformed"),
        ("another issuer", 401, "another issuer"),
        ("another audience", 401, "another audience"),
        ("signed by another role", 401, "not signed by the NRF"),
        ("signed by another project's NRF", 401, "not signed by the NRF"),
        ("unsigned", 401, "not signed by the NRF"),
        ("signed with the public key", 401, "not signed by the NRF"),
        ("garbage", 401, "malformed"),
        ("a certificate of no X.509 version", 401, "malformed"),
        ("another's", 401, "issued to another"),
        ("another scope", 403, f"not for {SCOPE}"),
    ],
)
def test_a_faulty_token_is_refused(cluster, tmp_path, fault, status, said):
    nrf, good = cluster.node(Kind.NRF), token_of(cluster)
    claims = jwt.decode(good, options={"verify_signature": False})
    anlf = str(nrf.trust.instance_id(cluster.role(Kind.ANLF)))
    token = {
        "none": lambda: signed(nrf, claims),
        "expired": lambda: signed(nrf, claims | {"exp": int(time.time()) - 60}),
        "endless": lambda: signed(nrf, {k: v for k, v in claims.items() if k != "exp"}),
        "another issuer": lambda: signed(nrf, claims | {"iss": str(uuid.uuid4())}),
        "another audience": lambda: token_of(cluster, targetNfInstanceId=anlf),
        "signed by another role": lambda: signed(guest(cluster), claims),
        "signed by another project's NRF": lambda: signed(
            Cluster(tmp_path, "", {}).node(Kind.NRF), claims
        ),
        "unsigned": lambda: signed(nrf, claims, "none"),
        "signed with the public key": lambda: signed(nrf, claims, "HS256"),
        "garbage": lambda: "e30.e30.",
        "a certificate of no X.509 version": lambda: of_version_8(good),
        "another's": lambda: token_of(cluster, "other"),
        "another scope": lambda: token_of(cluster, scope="nnwdaf-mlmodelmonitor"),
    }[fault]()
    answer = request_model(cluster, token)
    assert (answer.status_code, said in answer.text) == (status, True)
    error = {201: "", 401: "invalid_token", 403: "insufficient_scope"}[status]
    assert error in answer.headers.get("www-authenticate", "")


def test_a_token_narrows_what_the_file_allows_and_never_widens_it(cluster):
    limited = token_of(cluster, analyticsIds='["DISPERSION"]')
    assert request_model(cluster, limited).status_code == 403
    assert call(cluster, Kind.MTLF, "GET", MODELS, token=limited).json() == []
    claims = jwt.decode(token_of(cluster, "narrow"), options={"verify_signature": False})
    assert claims["analyticsIdList"] == ["DISPERSION"]
    wide = signed(cluster.node(Kind.NRF), claims | {"analyticsIdList": ["NF_LOAD"]})
    assert request_model(cluster, wide, "narrow").status_code == 403


@pytest.mark.parametrize(
    ("who", "changes", "error"),
    [
        ("lab", {"grant_type": "password"}, "unsupported_grant_type"),
        ("lab", {"nfInstanceId": "1"}, "invalid_request"),
        ("lab", {"targetNfType": ""}, "invalid_request"),
        ("lab", {"analyticsIds": "[1"}, "invalid_request"),
        ("lab", {"scope": "nudm-sdm"}, "invalid_scope"),
        ("narrow", {"analyticsIds": "NF_LOAD"}, "invalid_scope"),
        ("lab", None, "invalid_client"),
    ],
)
def test_our_nrf_refuses_what_it_may_not_grant(cluster, shared, who, changes, error):
    mtlf, coordinator = cluster.role(Kind.MTLF), cluster.coordinator
    until(lambda: coordinator.nrf.search(SCOPE, {}))
    answer = ask_for_token(
        cluster, who, **changes or {"nfInstanceId": coordinator.trust.instance_id(mtlf)}
    )
    assert (answer.status_code, answer.json()["error"]) == (400, error)
    openapi.validate(answer.json(), API, "AccessTokenErr")


def test_the_tokens_of_free5gc_are_fetched_renewed_and_verified(tmp_path, shared):
    public = rsa_key().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "nrf.pem").write_bytes(public)
    with Free5gcNrf().serving() as nrf:
        config = (
            f'{REQUIRED}[nrf]\naddress = "{nrf.address}"\ntoken_key = "nrf.pem"\ntoken_issuer = ""'
        )
        with Cluster(tmp_path, config, routers_of(Kind.NRF, Kind.MTLF, Kind.ANLF)) as cluster:
            coordinator = cluster.coordinator
            MtlfClient(coordinator).publish(card(0.9), model(50))
            until(lambda: any(e.response == model(50) for e in cluster.traffic))

            def fetches(seconds):
                nrf.token_seconds, node = seconds, guest(cluster, f"lab{seconds}")
                for _ in range(3):
                    node.nrf.look_up(cluster.role(Kind.MTLF))
                key = str(node.trust.instance_id(node.role))
                return sum(c.path == TOKENS and c.body["nfInstanceId"] == key for c in nrf.calls)

            assert (fetches(1000), fetches(0)) == (1, 3)
    for profile in (call.body for call in nrf.calls if call.method == "PUT"):
        openapi.validate(profile, "nnrf-nfm", "NFProfile")


def test_the_manuals_curl_example(tmp_path):
    ports = dict(zip(("8450", "8443"), map(str, free_ports(2)), strict=True))
    config, script = (
        re.sub("8450|8443", lambda found: ports[found[0]], examples("cores.md", language)[number])
        for language, number in [("toml", 1), ("sh", 0)]
    )
    with network(tmp_path, config, kinds=(Kind.NRF, Kind.MTLF)) as running:
        MtlfClient(running.coordinator).publish(card(0.9), model(50))
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=ENVIRONMENT, check=True)
    assert len(json.loads((tmp_path / "models.json").read_text())) == 1
