"""An erasure at the vault reaches the subscriptions that name the subscriber."""

import polars as pl
import pytest

from fl_metrics.anlf.analytics import erasures
from idm.client import VaultClient
from idm.messages import Identifier
from infra.errors import NotFoundError
from infra.roles import Kind
from tests.fl_metrics.anlf.test_analytics import CONFIG, UES, adopt, notices, write_rows
from tests.fl_metrics.network import guest, network, subscribe
from tests.peer import Peer
from tests.support import until

EVENT, PHONE, STRANGER = "SERVICE_EXPERIENCE", "msisdn-4915112345678", "imsi-001010000000099"


@pytest.mark.slow
def test_subscriptions_lose_an_erased_subscriber_and_end_with_their_last(tmp_path, monkeypatch):
    monkeypatch.setattr(erasures, "POLL_SECONDS", 0.05)
    write_rows(tmp_path, 62.4, 20)

    def stored():
        return b"".join(file.read_bytes() for file in tmp_path.glob(".nwfed/anlf/decisions.db*"))

    def erase(supi, *traces):
        assert all(trace.encode() in stored() for trace in (supi, *traces))
        vault.erase([Identifier(type="supi", value=supi)])
        until(lambda: not any(trace.encode() in stored() for trace in (supi, *traces)), 60)

    def follow(path, **target):
        event, period = {"event": EVENT, "tgtUe": target}, {"notifMethod": "PERIODIC"}
        return subscribe(cluster, peer.address + path, event, repPeriod=1, **period)

    with Peer().serving() as peer:
        config = f'{CONFIG}callbacks = ["{peer.address}"]\n[idm]'
        with network(tmp_path, config, [Kind.IDM, Kind.MTLF, Kind.ANLF]) as cluster:
            adopt(cluster, EVENT)
            vault = VaultClient(guest(cluster, "admin", Kind.ADMINISTRATOR))
            vault.import_bindings(pl.DataFrame({"supi": UES[:1], "gpsi": [PHONE]}))
            follow("/several", supis=[*UES, STRANGER], gpsis=[PHONE])
            alone = follow("/alone", supis=UES[:1]).headers["location"]

            erase(UES[0], PHONE)
            erase(STRANGER)

            peer.calls.clear()
            reported = until(lambda: notices(peer, "/several"), 60)[-1]["svcExps"]
            assert [each["supis"] for each in reported] == [UES[1:]]
            with pytest.raises(NotFoundError):
                anlf = guest(cluster).sbi(cluster.role(Kind.ANLF))
                anlf.call("DELETE", alone[alone.index("/nnwdaf") :])
