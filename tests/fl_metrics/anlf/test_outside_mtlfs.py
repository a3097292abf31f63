"""Step 0: MTLFs of other vendors, found through the NRF."""

import uuid
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import polars as pl
import pytest
from onnx import TensorProto, helper, numpy_helper

from fl_metrics.anlf.client import AnlfClient
from fl_metrics.anlf.outside_model import load_outside
from fl_metrics.mtlf.messages import PROVISION
from fl_metrics.scoring import as_table
from flows.commands import models as commands
from flows.reports.registry import listing
from infra.errors import PeerError
from infra.roles import Kind
from infra.sbi.nrf.messages import INSTANCES
from tests import openapi
from tests.fl_metrics.network import (
    EVENT,
    STUDY,
    guest,
    model,
    network,
    outcome,
    predict,
    publish,
    write_live,
)
from tests.peer import Peer
from tests.support import free_ports, until

API = "nnwdaf-mlmodelprovision"
tensor = helper.make_tensor_value_info


def onnx_file(nodes, inputs, outputs, constants=()):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "theirs", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def classifier(boundary):
    """In the form that scikit-learn's converter gives: a matrix in, and a map a row out."""
    ml = {"domain": "ai.onnx.ml"}
    linear = helper.make_node(
        "LinearClassifier",
        ["X"],
        ["label", "scores"],
        coefficients=[-1.0, 1.0],
        intercepts=[boundary - 0.5, 0.5 - boundary],
        classlabels_ints=[0, 1],
        post_transform="LOGISTIC",
        **ml,
    )
    zipped = helper.make_node("ZipMap", ["scores"], ["shares"], classlabels_int64s=[0, 1], **ml)
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, number))
    outputs = [tensor("label", TensorProto.INT64, [None]), helper.make_value_info("shares", maps)]
    return onnx_file([linear, zipped], [tensor("X", TensorProto.FLOAT, [None, 1])], outputs)


class OtherMtlf(Peer):
    def __init__(self, file):
        super().__init__(self._answer)
        self.file, self.url, self.forgetful = file, None, False

    async def __call__(self, scope, receive, send):
        async def send_file(message):
            await send({**message, "body": self.file} if "body" in message else message)

        await super().__call__(scope, receive, send_file if scope["method"] == "GET" else send)

    def notice(self):
        address = {"mLModelUrl": self.url or f"{self.address}/model.onnx"}
        return {"event": EVENT, "modelUniqueId": 7, "mLFileAddr": address}

    def _answer(self, call):
        if call.method == "GET":
            return 200, None, {}
        if call.method == "PUT":
            return (404, {}, {}) if self.forgetful else (204, None, {})
        self.forgetful = False
        answer = {**call.body, "mLEventNotifs": [self.notice()]}
        return 201, answer, {"location": f"{self.address}{PROVISION}/1"}

    def asked(self, method):
        return [call for call in list(self.calls) if call.method == method]

    def notify(self, **changes):
        wanted = self.asked("POST")[-1].body
        notice = {**self.notice(), "notifCorreId": wanted["notifCorreId"], **changes}
        body = [{"subscriptionId": "1", "eventNotifs": [notice]}]
        openapi.validate(body[0], API, "NwdafMLModelProvNotif")
        with httpx.Client(http1=False, http2=True, trust_env=False) as h2c:
            return h2c.post(wanted["notifUri"], json=body).status_code

    def register(self, cluster, event=EVENT):
        service = {
            "serviceInstanceId": "1",
            "serviceName": API,
            "versions": [{"apiVersionInUri": "v1", "apiFullVersion": "1.2.0"}],
            "scheme": "http",
            "nfServiceStatus": "REGISTERED",
            "ipEndPoints": [{"ipv4Address": "127.0.0.1", "port": httpx.URL(self.address).port}],
        }
        profile = {
            "nfInstanceId": str(uuid.uuid4()),
            "nfType": "NWDAF",
            "nfStatus": "REGISTERED",
            "heartBeatTimer": 600,
            "ipv4Addresses": ["127.0.0.1"],
            "nfServices": [service],
            "nwdafInfo": {"mlAnalyticsList": [{"mlAnalyticsIds": [event]}]},
        }
        nrf = guest(cluster).sbi(cluster.role(Kind.NRF))
        nrf.call("PUT", f"{INSTANCES}/{profile['nfInstanceId']}", json=profile)


@contextmanager
def trusting(folder, live='live.load = "live.csv"', **mtlfs):
    write_live(folder / "live.csv")
    with ExitStack() as stack:
        config = (
            f'{STUDY}[anlf]\ncheck_seconds = 0.2\nh2c_listen = "127.0.0.1:{free_ports(1)[0]}"\n'
        )
        config += live
        for name, mtlf in mtlfs.items():
            stack.enter_context(mtlf.serving())
            config += f'\n[anlf.mtlfs.{name}]\naddresses = ["{mtlf.address}"]\n'
            config += f'models.{EVENT} = {{ label = "y", classes = ["0", "1"], inputs = ["x"] }}'
        yield stack.enter_context(network(folder, config))


def status(cluster):
    return AnlfClient(cluster.coordinator).status()


def decided(cluster, name, version=1):
    def found():
        wanted = (name, version)
        known = (d for d in status(cluster).decisions if d.reason != "it has not been tried yet")
        return next((d for d in known if (d.entry.card.study, d.entry.version) == wanted), None)

    return until(found)


@pytest.mark.slow
def test_the_best_model_of_several_mtlfs_serves_and_our_own_can_beat_it(
    tmp_path, shared, monkeypatch
):
    alpha, beta, gamma = OtherMtlf(classifier(70)), OtherMtlf(model(60)), OtherMtlf(classifier(50))
    with (
        trusting(tmp_path, alpha=alpha, beta=beta, gamma=gamma) as cluster,
        OtherMtlf(classifier(50)).serving() as untrusted,
    ):
        untrusted.register(cluster)
        gamma.register(cluster, "UE_MOBILITY")
        alpha.register(cluster)
        assert decided(cluster, "alpha").verdict == "adopted"
        assert predict(cluster, [{"x": 69}, {"x": 70}])["predictions"] == ["0", "1"]
        beta.register(cluster)
        assert "90.00% against 80.00% for model 7 v1 from alpha" in decided(cluster, "beta").reason

        assert (alpha.notify(), alpha.notify(notifCorreId="guess")) == (204, 404)
        until(lambda: len(alpha.asked("GET")) == 2)
        alpha.file = classifier(53)
        alpha.notify(modelUpdateInd=True)
        assert decided(cluster, "alpha", 2).verdict == "adopted"
        assert outcome(cluster, publish(cluster, 0.99, boundary=75)).verdict == "declined"
        assert outcome(cluster, publish(cluster, 0.99, boundary=50)).verdict == "adopted"

        monkeypatch.setattr(commands, "running", lambda *_: ExitStack())
        assert commands.roll_back(cluster.project, "load").study == "alpha"
        shown = commands.list_models(cluster.project)
        assert [(m.study, m.version) for m in shown.models if m.in_use] == [("alpha", 2)]
        assert "(gamma) keeps failing: the NRF lists none" in listing(shown)[-1].items[0]
        assert "GET nnrf-disc/nf-instances" in openapi.validate_traffic(cluster.traffic)
    assert untrusted.calls == gamma.calls == []
    for call in alpha.asked("POST") + alpha.asked("PUT")[:1]:
        openapi.validate(call.body, API, "NwdafMLModelProvSubsc")


@pytest.mark.slow
def test_a_subscription_is_made_once_and_again_only_if_the_mtlf_loses_it(tmp_path):
    alpha = OtherMtlf(classifier(70))
    with trusting(tmp_path, live="", alpha=alpha) as cluster:
        alpha.register(cluster)
        waiting = decided(cluster, "alpha")
        assert waiting.verdict == "pending" and "add live.NF_LOAD" in waiting.reason
        cluster.stop(Kind.ANLF)
        renewals = len(alpha.asked("PUT"))
        cluster.start(Kind.ANLF)
        until(lambda: len(alpha.asked("PUT")) > renewals)
        assert len(alpha.asked("POST")) == 1
        alpha.forgetful = True
        until(lambda: len(alpha.asked("POST")) == len(alpha.asked("GET")) == 2)
        assert len(status(cluster).decisions) == 1


@pytest.mark.slow
def test_an_unlisted_address_is_not_called_and_an_unfit_file_is_declined(tmp_path):
    alpha, beta = OtherMtlf(b""), OtherMtlf(b"junk")
    with trusting(tmp_path, alpha=alpha, beta=beta) as cluster, Peer().serving() as elsewhere:
        alpha.url = f"{elsewhere.address}/model.onnx"
        for mtlf in (alpha, beta):
            mtlf.register(cluster)
        assert "not a valid ONNX" in decided(cluster, "beta").reason
        until(lambda: any("addresses of [anlf.mtlfs.alpha]" in f for f in status(cluster).faults))
        assert elsewhere.calls == [] and status(cluster).in_use == []


def adder(rows):
    inputs = [tensor("a", TensorProto.DOUBLE, [rows]), tensor("b", TensorProto.DOUBLE, [rows])]
    node = helper.make_node("Add", ["a", "b"], ["sum"])
    return onnx_file([node], inputs, [tensor("sum", TensorProto.DOUBLE, [rows])])


@pytest.mark.parametrize("rows", [None, 1])
def test_inputs_that_are_columns_need_no_list(rows):
    table = as_table(pl.DataFrame({"A": ["0,25", "0,5"], "b": [0.0, 0.25]}))
    assert load_outside(adder(rows), [], []).predict_table(table).values.to_list() == [0.25, 0.75]
    second_alone = load_outside(adder(rows), [], ["low", "high"]).predict_table(table)
    assert second_alone.values.to_list() == ["low", "high"]


def test_a_forest_whose_votes_round_to_just_over_one_is_served():
    """Ten tenths add up to 1.0000001 in single precision, leaving -1e-7 for the other class."""
    zeros = ("nodeids", "featureids", "truenodeids", "falsenodeids")
    forest = helper.make_node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "shares"],
        domain="ai.onnx.ml",
        classlabels_int64s=[0, 1],
        nodes_treeids=range(10),
        nodes_modes=["LEAF"] * 10,
        nodes_values=[0.0] * 10,
        class_treeids=range(10),
        class_nodeids=[0] * 10,
        class_ids=[0] * 10,
        class_weights=[0.1] * 10,
        **{f"nodes_{name}": [0] * 10 for name in zeros},
    )
    x, shares = (tensor(name, TensorProto.FLOAT, [None, None]) for name in ("x", "shares"))
    theirs = load_outside(onnx_file([forest], [x], [shares]), [], ["0", "1"])
    predicted = theirs.predict_table(as_table(pl.DataFrame({"x": [1.0]})))
    assert predicted.probabilities.tolist() == [[0, 1]]


def test_a_model_that_does_not_fit_its_description_is_refused():
    table = as_table(pl.DataFrame({"a": [5.0], "b": [1.0], "x": [1.0]}))
    for file, inputs, classes, cause in [
        (classifier(1), ["a", "b"], ["0", "1"], r"widths \[1\]"),
        (adder(None), ["a", "b"], [], "single matrix"),
        (classifier(1), ["x"], [], "name its `classes`"),
        (classifier(1), ["x"], ["a", "b", "c"], "probabilities of 3 classes"),
        (adder(None), [], ["0", "1"], "probabilities of 2 classes"),
        (model(1), [], ["1", "0"], "its file has classes"),
    ]:
        with pytest.raises(PeerError, match=cause):
            load_outside(file, inputs, classes).predict_table(table)


def test_a_model_cannot_take_a_local_file_as_its_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret").write_bytes(np.array([42.0]).tobytes())
    weights = numpy_helper.from_array(np.zeros(1), "b")
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="secret")
    inputs, outputs = ([tensor(name, TensorProto.DOUBLE, [None])] for name in ("a", "sum"))
    file = onnx_file([helper.make_node("Add", ["a", "b"], ["sum"])], inputs, outputs, [weights])
    with pytest.raises(PeerError, match="not a valid ONNX"):
        load_outside(file, [], [])
