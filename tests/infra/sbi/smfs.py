"""Stand-ins for the SMFs and information APIs of the open cores, after their source."""

import time
from urllib.parse import parse_qs

import httpx

from infra.sbi.smf.subscription import SUBSCRIPTIONS
from tests.infra.sbi.cores import lacks_token
from tests.peer import Peer


class StandardSmf(Peer):
    def __init__(self):
        super().__init__(self.respond)
        self.subscriptions = {}

    @property
    def posts(self):
        return [call for call in self.calls if call.method == "POST"]

    def respond(self, call):
        if (call.method, call.path) == ("POST", SUBSCRIPTIONS):
            self.subscriptions[key := str(len(self.calls))] = call.body
            return 201, call.body, {"location": self.location(key)}
        return self.one(call, call.path.removeprefix(f"{SUBSCRIPTIONS}/"))

    def location(self, key):
        return f"{self.address}{SUBSCRIPTIONS}/{key}"

    def one(self, call, key):
        if key not in self.subscriptions:
            return 404, {"status": 404}, {}
        if call.method == "DELETE":
            del self.subscriptions[key]
        return 204, None, {}

    def notify(self, *events):
        subscription = [*self.subscriptions.values()][-1]
        body = {"notifId": subscription["notifId"], "eventNotifs": events}
        with httpx.Client(
            http1=False, http2=True, verify=False, trust_env=False, timeout=60
        ) as h2c:
            return h2c.post(subscription["notifUri"], json=body)


class OaiSmf(StandardSmf):
    """smf-http2-server.cpp has no route for one subscription, and puts no / before its id."""

    def location(self, key):
        return f"127.0.0.1{SUBSCRIPTIONS}{key}"

    def one(self, call, key):
        return 404, None, {}

    @staticmethod
    def event(name, supi, ago=0, **members):
        """As in smf_sbi.cpp: NTP seconds as text and, in older versions, the IMSI as a number."""
        stamp = str(int(time.time() - ago) + 2_208_988_800)
        number = str(int(supi.removeprefix("imsi-")))
        return {"event": name, "timeStamp": stamp, "supi": number, "pduSeId": 1, **members}


def free5gc_smf(call):
    """api_eventexposure.go, under the prefix of pkg/factory/config.go."""
    return (501, {}, {}) if call.path.startswith("/nsmf_event-exposure/v1/") else (404, None, {})


def open5gs_smf(call):
    """src/smf/smf-sm.c."""
    return 400, {"status": 400, "title": "Invalid API name", "detail": "nsmf-event-exposure"}, {}


class Open5gsInfo(Peer):
    """src/amf/ue-info.c and src/smf/pdu-info.c. `attached` maps a person to their last octet."""

    def __init__(self, supi, ipv4="10.45.0.{}".format):
        super().__init__(self.respond)
        self.supi, self.ipv4, self.attached = supi, ipv4, {}

    def respond(self, call):
        assert call.http_version == "1.1"
        describe = {"/ue-info": self._ue, "/pdu-info": self._pdu}[call.path]
        page, everyone = int(parse_qs(call.query)["page"][0]), [*self.attached.items()]
        items = [describe(*ue) for ue in everyone[100 * page : 100 * page + 100]]
        pager = {"page": page, "page_size": 100, "count": len(items)}
        if len(everyone) > 100 * page + 100:
            pager["next"] = f"{call.path}?page={page + 1}"
        return 200, {"items": items, "pager": pager}, {}

    def _ue(self, person, octet):
        return {
            "supi": self.supi(person),
            "pei": "imeisv-4370816125816151",  # Simulated UEs often share one.
            "guti": f"00101-030080-C{0xC0000000 + octet:08X}",
            "gnb": {"amf_ue_ngap_id": octet, "ran_ue_ngap_id": 1000 + octet, "gnb_id": 100},
            "msisdn": [f"4915{person:09}"],
        }

    def _pdu(self, person, octet):
        addresses = {"ipv4": self.ipv4(octet), "ipv6": f"2001:db8:cafe:{octet}::{octet}"}
        return {"supi": self.supi(person), "pdu": [{"psi": 1, "dnn": "internet", **addresses}]}


class Free5gcInfo(Peer):
    """processor/oam.go of the AMF and of the SMF, with `oauth: true`."""

    def __init__(self, supi):
        super().__init__(self.respond)
        self.supi, self.attached = supi, {}

    def respond(self, call):
        if lacks_token(call, call.path.split("/")[1]):
            return 401, {"error": "verify OAuth Authorization header invalid"}, {}
        if call.path == "/namf-oam/v1/registered-ue-context":
            return 200, [self._ue(*ue) for ue in list(self.attached.items())] or b"null", {}
        person = int(call.path.removeprefix("/nsmf-oam/v1/ue-pdu-session-info/urn:uuid:"))
        if person not in self.attached:
            return 404, b"null", {}
        address = f"10.45.0.{self.attached[person]}"
        return 200, {"Supi": self.supi(person), "Dnn": "internet", "PDUAddress": address}, {}

    def _ue(self, person, octet):
        sessions = [{"SmContextRef": f"urn:uuid:{ref}", "Dnn": "internet"} for ref in (person, -1)]
        guti = f"00101030080{0xC0000000 + octet:08x}"
        return {"Supi": self.supi(person), "Guti": guti, "PduSessions": sessions}
