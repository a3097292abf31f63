import hashlib
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from urllib.parse import urlsplit

import h2.connection
import h2.events
import pytest

from fl_metrics.model.card import Step, Vertical
from fl_metrics.mtlf.client import MtlfClient
from fl_metrics.mtlf.consumers import Callbacks
from fl_metrics.mtlf.entries import Entry
from fl_metrics.mtlf.messages import PROVISION, NwdafMLModelProvSubsc
from fl_metrics.mtlf.offers import Subscription
from infra.config.project import Project
from infra.errors import ForbiddenError, NotFoundError, NwfedError, PeerError
from infra.roles import Kind
from tests import openapi
from tests.fl_metrics.mtlf.consumers import consumer, listing
from tests.fl_metrics.network import (
    EVENT,
    STUDY,
    VENDOR,
    card,
    guest,
    model,
    network,
    publish,
    subscription,
)
from tests.peer import Peer
from tests.support import free_ports, until

ONE_TIME = {"immRep": True, "notifMethod": "ONE_TIME"}
VERTICAL = Vertical(vfl_corr_id="c", label_holder="shop", encryption="bfv", gain_shares={})


def test_a_model_is_offered_exactly_when_it_is_better_and_is_never_rounded_up():
    chance, project = random.Random(52), Project()
    for _ in range(1000):
        rows = chance.choice([100, 1000, 99_991])
        right = chance.randint(1, rows - 1)
        ours = Fraction(right, rows)
        base = Fraction(right + chance.randint(-1, 1), rows)
        whole = int(base * 100)
        entry = Entry(card=card(float(ours)), model_id=1, version=1, published=0)
        for condition, expected in [
            ({"mlAccuracyThreshold": whole, VENDOR: {"accuracy": float(base)}}, ours > base),
            ({"mlAccuracyThreshold": whole}, ours * 100 > whole),
        ]:
            body = NwdafMLModelProvSubsc(**subscription("u", condition))
            subscriber = Subscription("id", None, "", body)
            assert subscriber.wants(project, entry) == expected
        assert subscriber.notices(project, [entry])[0].addModelInfo[0].accMLModel == int(ours * 100)


def test_the_registry_keeps_every_version_and_a_run_publishes_once(cluster):
    registry = MtlfClient(cluster.coordinator)
    assert registry.latest("load") is None
    first = card(0.8, history=[Step(number=1, training=card(0.7).training)])
    with ThreadPoolExecutor(4) as pool:
        repeats = list(pool.map(lambda _: registry.publish(first, model(1)), range(4)))
    retrained, redesigned = publish(cluster, 0.7), publish(cluster, 0.7, model="mlp")

    assert all(entry == repeats[0] and entry.card == first for entry in repeats)
    assert retrained.key == (repeats[0].model_id, 2)
    assert redesigned.model_id != retrained.model_id and redesigned.version == 3
    assert [e.key for e in registry.entries()] == [repeats[0].key, retrained.key, redesigned.key]
    assert registry.latest("load") == redesigned
    assert registry.file(repeats[0]) == model(1)
    with pytest.raises(PeerError, match="with its file"):
        registry.publish(card(0.5), None)


def test_a_new_design_goes_on_counting_versions_but_is_no_update(cluster):
    publish(cluster, 0.8)
    publish(cluster, 0.8, model="mlp")
    answer = consumer(cluster).call("POST", PROVISION, json=subscription("u", eventReq=ONE_TIME))
    models = [notice["addModelInfo"][0] for notice in answer.json()["mLEventNotifs"]]
    assert [(m[VENDOR]["version"], m["modelUpdateInd"]) for m in models] == [(1, False), (2, False)]


def test_a_consumer_sees_neither_experiments_nor_settings(tmp_path):
    with network(tmp_path, STUDY, [Kind.MTLF]) as cluster:
        registry, lab = MtlfClient(cluster.coordinator), MtlfClient(guest(cluster))
        entry, run = publish(cluster, 0.8), card(0.9)
        first, repeat = (registry.record_experiment(run, model(7)) for _ in range(2))

        assert registry.experiments() == [first] and first.number == repeat.number == 1
        assert registry.file(first) == model(7)
        assert entry.settings["datasets"] == ["north.cells", "south.cells"]
        body = subscription("u", eventReq=ONE_TIME)
        told = consumer(cluster).call("POST", PROVISION, json=body)
        assert len(told.json()["mLEventNotifs"]) == 1 and "north.cells" not in told.text
        assert [known.settings for known in lab.entries()] == [{}]
        with pytest.raises(NotFoundError):
            lab.file(first)
        with pytest.raises(ForbiddenError):
            lab.experiments()


def test_a_subscriber_hears_of_better_models_until_it_leaves(cluster, peer, shared):
    client = consumer(cluster)
    body = subscription(f"{peer.address}/a?k=1", {"mlAccuracyThreshold": 80}, notifCorreId="c")
    location = client.call("POST", PROVISION, json=body).headers["location"]
    client.call("POST", PROVISION, json=subscription(f"{peer.address}/all"))
    for accuracy in (0.79, 0.8, 0.8099):
        publish(cluster, accuracy)
    publish(cluster, 0.99, analytics_id="UE_MOBILITY")
    (heard,) = until(lambda: peer.models("/a"))
    client.call("DELETE", location)
    publish(cluster, 0.9)
    until(lambda: len(peer.models("/all")) == 4)

    assert peer.models("/a") == [heard]
    assert (heard["accMLModel"], heard["modelUpdateInd"]) == (80, True)
    assert (heard[VENDOR]["training_accuracy"], heard[VENDOR]["format"]) == (0.8099, "ONNX")
    file = client.call("GET", heard["mLFileAddr"]["mLModelUrl"]).content
    assert hashlib.sha256(file).hexdigest() == heard[VENDOR]["sha256"]
    (call,) = (call for call in peer.calls if call.path == "/a")
    assert (call.http_version, call.query) == ("2", "k=1")
    assert call.body[0]["eventNotifs"][0]["notifCorreId"] == "c"
    openapi.validate(call.body[0], "nnwdaf-mlmodelprovision", "NwdafMLModelProvNotif")


def test_only_what_the_common_features_permit_is_sent(cluster):
    publish(cluster, 0.8)

    def request(features):
        body = subscription("u", eventReq=ONE_TIME, suppFeats=features)
        return consumer(cluster).call("POST", PROVISION, json=body).json()

    bare, extended = request("FF02"), request("8")
    assert bare["suppFeats"] == "0"
    assert set(bare["mLEventNotifs"][0]) == {"event", "mLFileAddr", VENDOR}
    assert "modelUpdateInd" not in extended["mLEventNotifs"][0]["addModelInfo"][0]


def test_a_request_fails_in_part_or_whole_with_the_standard_causes(cluster, shared):
    publish(cluster, 0.8)
    vertical = card(0.9, study="v", kind="vertical", analytics_id="DISPERSION", vertical=VERTICAL)
    MtlfClient(cluster.coordinator).publish(vertical, None)

    def request(*events):
        items = [{"mLEvent": event, "mLEventFilter": {}} for event in events]
        body = subscription("u", eventReq=ONE_TIME, mLEventSubscs=items)
        return consumer(cluster).call("POST", PROVISION, json=body).json()

    failures = request(EVENT, "DISPERSION", "UE_MOBILITY")["failEventReports"]
    assert [f["failureCode"] for f in failures] == ["VFL_MODEL_TO_BE_USED", "UNAVAILABLE_ML_MODEL"]
    for event, expected in [
        ("DISPERSION", (403, "VFL_MODEL_TO_BE_USED_FOR_ALL_EVENTS")),
        ("UE_MOBILITY", (500, "UNAVAILABLE_ML_MODEL_FOR_ALLEVENTS")),
    ]:
        with pytest.raises(NwfedError) as caught:
            request(event)
        assert (caught.value.status, caught.value.cause) == expected
    assert openapi.validate_traffic(cluster.traffic)


def test_wrong_subscriptions_are_refused_with_a_cause(cluster, peer):
    uri, client = f"{peer.address}/a", consumer(cluster)
    disagreeing = {"mlAccuracyThreshold": 70, VENDOR: {"accuracy": 0.9}}
    for body, status, cause in [
        ({"notifUri": uri}, 400, "MANDATORY_IE_MISSING"),
        (subscription(uri, {"mlAccuracyThreshold": 150}), 400, "IE_INCORRECT"),
        (subscription(uri, {"mlAccuracyThreshold": 0.93}), 400, "IE_INCORRECT"),
        (subscription(uri, disagreeing), 400, "OPTIONAL_IE_INCORRECT"),
        (subscription(uri, **{VENDOR: "x" * 70_000}), 413, "PAYLOAD_TOO_LARGE"),
        (subscription(uri, **{VENDOR: "\ud800"}), 400, "INVALID_MSG_FORMAT"),
    ]:
        with pytest.raises(NwfedError) as caught:
            client.call("POST", PROVISION, json=body)
        assert caught.value.status == status and caught.value.cause.endswith(cause)


def test_callbacks_files_and_subscriptions_are_only_for_those_entitled(cluster, peer):
    entry, lab, narrow = publish(cluster, 0.8), consumer(cluster), consumer(cluster, "narrow")
    location = lab.call("POST", PROVISION, json=subscription(f"{peer.address}/a")).headers[
        "location"
    ]
    with Peer().serving() as other:
        for uri in (f"{other.address}/a", f"{peer.address}@{other.address[7:]}/a", peer.address):
            with pytest.raises(ForbiddenError, match=r"\[mtlf.consumers.lab\]"):
                lab.call("POST", PROVISION, json=subscription(uri))
    with pytest.raises(ForbiddenError, match="callback"):
        consumer(cluster, "unlisted").call(
            "POST", PROVISION, json=subscription(f"{peer.address}/a")
        )
    with pytest.raises(ForbiddenError, match="analytics_ids"):
        narrow.call("GET", f"/nwfed/v1/model-files/{entry.sha256}")
    with pytest.raises(ForbiddenError, match="analytics_ids"):
        narrow.call("POST", PROVISION, json=subscription("u", eventReq=ONE_TIME))
    assert narrow.call("GET", "/nwfed/v1/models").json() == []
    with pytest.raises(ForbiddenError):
        MtlfClient(guest(cluster, "smf", Kind.SOURCE)).file(entry)
    with pytest.raises(NotFoundError) as caught:
        narrow.call("DELETE", location)
    assert caught.value.cause == "SUBSCRIPTION_NOT_FOUND"


def test_a_subscription_ends_when_used_up_or_expired(cluster, peer):
    client = consumer(cluster)
    reporting = {
        "once": {"notifMethod": "ONE_TIME"},
        "twice": {"maxReportNbr": 2},
        "expired": {"monDur": "2020-01-01T00:00:00Z"},
        "all": {},
    }
    for name, request in reporting.items():
        client.call(
            "POST", PROVISION, json=subscription(f"{peer.address}/{name}", eventReq=request)
        )
    for count in (1, 2, 3, 4):
        publish(cluster, 0.8)
        until(lambda count=count: len(peer.models("/all")) == count)
    until(lambda: [len(peer.models(f"/{name}")) for name in reporting] == [1, 2, 0, 4])


def test_a_subscriber_that_disowns_its_subscription_ends_it(cluster, peer):
    peer.answer = lambda call: (404, {"cause": "SUBSCRIPTION_NOT_FOUND"}, {})
    client, body = consumer(cluster), subscription(f"{peer.address}/a")
    location = client.call("POST", PROVISION, json=body).headers["location"]
    publish(cluster, 0.8)
    with pytest.raises(NotFoundError):
        until(lambda: not client.call("PUT", location, json=body))


def test_a_callback_is_redirected_only_among_the_listed_addresses(tmp_path, peer):
    with Peer().serving() as stranger, Peer().serving() as front:
        targets = {"/307": peer, "/308": peer, "/astray": stranger}
        front.answer = lambda call: (
            308 if call.path == "/308" else 307,
            None,
            {"location": targets[call.path].address + call.path},
        )
        with network(tmp_path, listing(front.address, peer.address), [Kind.MTLF]) as cluster:
            for path in targets:
                consumer(cluster).call("POST", PROVISION, json=subscription(front.address + path))
            publish(cluster, 0.8)
            until(lambda: peer.models("/307") and peer.models("/308"))
            until(lambda: len(front.models("/astray")) > 1)
        assert stranger.calls == []


def test_a_tls_callback_must_be_the_consumer_itself(tmp_path):
    port = free_ports(1)[0]
    address = f"https://127.0.0.1:{port}"
    with network(tmp_path, listing(address), [Kind.MTLF]) as cluster:
        consumer(cluster).call("POST", PROVISION, json=subscription(f"{address}/a"))
        callbacks = Callbacks(cluster.node(Kind.MTLF))
        with Peer().serving(port, guest(cluster, "other").identity.path) as impostor:
            publish(cluster, 0.8)
            with pytest.raises(NwfedError, match="is not who answers"):
                callbacks.reach(guest(cluster).role, f"{address}/a")[0].call(
                    "GET", "/", retry_seconds=0
                )
        with Peer().serving(port, guest(cluster).identity.path) as rightful:
            until(lambda: rightful.models("/a"))
    assert impostor.calls == []


@pytest.mark.slow
def test_dead_subscribers_delay_no_other(tmp_path, peer, monkeypatch):
    # The silent ones never time out, so the others can only be served beside them.
    monkeypatch.setattr("fl_metrics.mtlf.consumers._ANSWER_SECONDS", 600)
    peer.answer = lambda call: None if call.path == "/silent" else (204, None, {})
    with (
        Peer(lambda call: None).serving() as silent,
        Peer(lambda call: (500, None, {})).serving() as broken,
        network(tmp_path, listing(peer.address, silent.address, broken.address), [Kind.MTLF]) as c,
    ):
        client = consumer(c)
        dead = [silent.address] * 50 + [broken.address] * 5 + [peer.address] * 5
        for uri in [*(f"{address}/silent" for address in dead), f"{peer.address}/alive"]:
            client.call("POST", PROVISION, json=subscription(uri))
        for version in (1, 2):
            publish(c, 0.8)
            until(lambda version=version: len(peer.models("/alive")) == version)
        assert silent.calls and broken.calls


@pytest.mark.slow
def test_a_thousand_subscribers_are_all_notified_once(cluster, peer):
    client = consumer(cluster)
    for number in range(1000):
        client.call("POST", PROVISION, json=subscription(f"{peer.address}/{number}"))
    publish(cluster, 0.8)
    until(lambda: len(peer.calls) >= 1000)
    assert sorted(int(call.path[1:]) for call in peer.calls) == list(range(1000))


def statuses_on_one_connection(cluster, body, count):
    """With as many streams at once as the server allows, which httpx cannot do."""
    node, statuses = guest(cluster), []
    tls = node.identity.client_context(node.trust.authority("operator"))
    tls.set_alpn_protocols(["h2"])
    url = urlsplit(node.address(cluster.role(Kind.MTLF)))
    headers = {":method": "POST", ":scheme": "https", ":authority": url.netloc, ":path": PROVISION}
    headers["content-type"] = "application/json"
    http, unsent = h2.connection.H2Connection(), count
    http.initiate_connection()
    plain = socket.create_connection((url.hostname, url.port), timeout=120)
    with tls.wrap_socket(plain, server_hostname=url.hostname) as line:
        while len(statuses) < count:
            line.sendall(http.data_to_send())
            data = line.recv(2**16)
            assert data, "the server hung up"
            for event in http.receive_data(data):
                assert not isinstance(event, h2.events.StreamReset)
                if isinstance(event, h2.events.ResponseReceived):
                    statuses.append(dict(event.headers)[b":status"])
                elif isinstance(event, h2.events.DataReceived):
                    http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            while (
                unsent
                and http.open_outbound_streams < http.remote_settings.max_concurrent_streams
                and http.outbound_flow_control_window > len(body)
            ):
                http.send_headers(stream := http.get_next_available_stream_id(), headers.items())
                http.send_data(stream, body, end_stream=True)
                unsent -= 1
    return statuses


@pytest.mark.long
def test_five_thousand_requests_share_one_connection(tmp_path):
    body = json.dumps(subscription("u", eventReq=ONE_TIME)).encode()
    with network(tmp_path, "", [Kind.MTLF], record=False) as cluster:
        publish(cluster, 0.8)
        assert statuses_on_one_connection(cluster, body, 5000) == [b"201"] * 5000


def test_a_subscriber_gets_the_pause_that_it_asks_for(cluster, peer):
    peer.answer = lambda call: (503, None, {"retry-after": "600"} if call.path == "/busy" else {})
    for path in ("/busy", "/broken"):
        consumer(cluster).call("POST", PROVISION, json=subscription(peer.address + path))
    publish(cluster, 0.8)
    until(lambda: len(peer.models("/broken")) >= 3)
    assert len(peer.models("/busy")) == 1
