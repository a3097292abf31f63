import pytest

from fl_metrics.mtlf.client import MtlfClient
from fl_metrics.mtlf.messages import REGISTRATIONS
from infra.roles import Kind
from tests import openapi
from tests.fl_metrics.mtlf.consumers import consumer, listing
from tests.fl_metrics.network import network, publish
from tests.support import until


def test_an_outside_anlf_is_monitored_and_its_report_asks_for_retraining(tmp_path, peer, shared):
    study = "[studies.load]\nkind='horizontal'\ndatasets=['a.d','b.d']\nretrain_on_drift=true\n"
    members = "".join(f"[participants.{name}]\norganisation='operator'\n" for name in "ab")
    peer.answer = lambda call: (201, call.body, {"location": "/monitoring/7"})
    with network(tmp_path, listing(peer.address, more=study + members), [Kind.MTLF]) as cluster:
        entry, client = publish(cluster, 0.8), consumer(cluster)
        use = {"modelId": entry.model_id, "consumerSetId": "set1.nwdafset.5gc.mnc001.mcc001"}
        location = client.call("POST", REGISTRATIONS, json=use).headers["location"]
        monitoring = until(lambda: peer.calls)[0].body
        openapi.validate(monitoring, "nnwdaf-mlmodelmonitor", "MLModelMonitorSub")
        assert monitoring["accuThreshold"] == 75

        def report(accuracy):
            infos = [{"modelId": entry.model_id, "mlModelAcc": accuracy}]
            body = {"notifCorrId": monitoring["notifCorrId"], "modelAccuInfos": infos}
            client.call("POST", monitoring["notificationUri"], json=body)
            return MtlfClient(cluster.coordinator).retraining_requests()

        assert report(75) == []
        assert [request.study for request in report(74)] == ["load"]
        assert len(report(70)) == 1
        client.call("DELETE", location)
        until(lambda: (peer.calls[-1].method, peer.calls[-1].path) == ("DELETE", "/monitoring/7"))


@pytest.mark.parametrize("headers", [{}, {"location": "http://[/7"}])
def test_a_monitoring_subscription_without_an_address_is_made_once(cluster, peer, headers):
    peer.answer = lambda call: (201, call.body, headers)
    client, entries = consumer(cluster), [publish(cluster, 0.8, study=name) for name in "ab"]
    for count, entry in enumerate(entries, 1):
        use = {"modelId": entry.model_id, "consumerSetId": "set"}
        location = client.call("POST", REGISTRATIONS, json=use).headers["location"]
        until(lambda count=count: len(peer.calls) >= count)
        client.call("DELETE", location)
    assert [call.body["modelIds"] for call in peer.calls] == [[e.model_id] for e in entries]
