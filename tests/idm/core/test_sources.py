"""Bindings that the vault takes from a core, and whom rows then go to."""

import pickle
import random
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from flows.check.probes import probe
from idm.client import VaultClient
from idm.core.sightings import Notified
from infra.data.identifiers import normalise
from infra.roles import Kind
from infra.runtime.health import warn_of_faults
from infra.runtime.runs import Run
from infra.sbi.smf.messages import EventNotification
from tests import openapi
from tests.infra.sbi.cores import Free5gcNrf
from tests.infra.sbi.smfs import Free5gcInfo, OaiSmf, Open5gsInfo, StandardSmf
from tests.support import free_ports, until
from tests.vfl.alignment.world import CONFIG, World, gpsi, supi, write_network

pytestmark = pytest.mark.slow
SMF_API = "TS29508_Nsmf_EventExposure.yaml"


@contextmanager
def vault_with(folder, monkeypatch, source, more=""):
    """No file of bindings, and no poll but those that a mapping asks for."""
    monkeypatch.setattr("idm.core.sources.FRESH_SECONDS", 0)
    monkeypatch.setattr("idm.core.sources.DELIVERY_SECONDS", 0)
    keys = f'sources.lab = {{ {source} }}\nh2c_listen = "127.0.0.1:{free_ports(1)[0]}"'
    write_network(folder)
    with World(folder, CONFIG.replace('bindings = ["subscribers.csv"]', keys) + more) as running:
        yield running


def whose(running, kind, value, when=None, scope=None, people=(1, 2, 3, 150)):
    """A person's number, or why there is none."""
    vault = VaultClient(running.node("core"))
    known = vault.map("churn", "supi", normalise("supi", pl.Series(map(supi, people))))
    ids = normalise(kind, pl.Series([value])).with_columns(
        **({"time": when} if when else {}), **({"scope": pl.lit(scope)} if scope else {})
    )
    pseudonym, reason = vault.map("churn", kind, ids).row(0)
    return reason or people[known["pseudonym"].index_of(pseudonym)]


def after_a_poll(running):
    running.vault.refresh_bindings()
    return datetime.now(UTC)


@pytest.mark.parametrize("core", ["open5gs", "free5gc"])
def test_a_poll_binds_only_between_sightings(tmp_path, monkeypatch, core):
    info = {"open5gs": Open5gsInfo, "free5gc": Free5gcInfo}[core](supi)
    with info.serving(), Free5gcNrf().serving() as nrf:
        source = (
            f'kind = "{core}", amf = "{info.address}", smf = "{info.address}", poll_seconds = 3600'
        )
        with vault_with(
            tmp_path, monkeypatch, source, f'[nrf]\naddress = "{nrf.address}"'
        ) as running:
            before = after_a_poll(running)
            info.attached = {1: 7, 3: 9}
            first = after_a_poll(running)
            gap = after_a_poll(running)
            info.attached = {2: 7, 3: 9}
            second, after = after_a_poll(running), after_a_poll(running)

            times = (before, first, gap, second, after)
            for kind, value in [("ipv4", "10.45.0.7"), ("guti", "5g-guti-00101030080c0000007")]:
                found = [whose(running, kind, value, when) for when in times]
                assert found == ["expired", 1, "ambiguous", 2, "expired"]
            assert whose(running, "ipv4", "10.45.0.9", gap) == 3
            assert whose(running, "ipv4", "10.45.0.7") == "ambiguous"
            assert (
                next(f for f in probe(running.project) if f.subject == "source lab")
                .lines[0]
                .startswith("2 subscribers now, with ")
            )

            running.stop(Kind.IDM)
            unseen = datetime.now(UTC)
            running.start(Kind.IDM)
            running.vault.refresh_bindings()
            assert [whose(running, "ipv4", "10.45.0.9", t) for t in (gap, unseen)] == [3, "expired"]
            assert whose(running, "ipv4", "10.45.0.7", gap) == "ambiguous"


def test_open5gs_alone_is_enough_to_align_and_erasure_holds(tmp_path, monkeypatch):
    with Open5gsInfo(supi).serving() as info:
        info.attached = {person: person for person in range(1, 220)}
        source = (
            f'kind = "open5gs", amf = "{info.address}", smf = "{info.address}", poll_seconds = 3600'
        )
        with vault_with(tmp_path, monkeypatch, source) as running:
            running.align()
            assert running.people() == list(range(60, 100))
            when, _ = after_a_poll(running), after_a_poll(running)
            assert whose(running, "ipv6", "2001:db8:cafe:150:1:2:3:4", when) == 150
            assert whose(running, "guti", "00101-030080-CC0000096", when) == 150
            assert whose(running, "amf_ue_ngap_id", "150", when) == 150
            assert whose(running, "ran_ue_ngap_id", "1150", when, scope="100") == 150
            assert whose(running, "pei", "imeisv-4370816125816151") == "unknown"

            running.erase(supi(70))
            running.align()
            assert running.people() == [*range(60, 70), *range(71, 100)]

            info.answer = lambda call: (503, None, {})
            running.vault.refresh_bindings()
            warnings = []
            warn_of_faults(
                running.coordinator, [running.role(Kind.IDM)], Run("", warn=warnings.append)
            )
            assert warnings == [
                "idm: a source of bindings (lab) keeps failing: the AMF of lab: HTTP status 503"
            ]


def at(seconds_ago):
    return datetime.now(UTC) - timedelta(seconds=seconds_ago)


def test_events_start_change_and_end_a_binding(tmp_path, monkeypatch, shared):
    def send(name, person, ago, **members):
        stamp = {"timeStamp": at(ago).isoformat(), "pduSeId": 1, "supi": supi(person)}
        openapi.validate(event := {"event": name, **stamp, **members}, SMF_API, "EventNotification")
        assert smf.notify(event).status_code == 204

    with (
        StandardSmf().serving() as smf,
        vault_with(tmp_path, monkeypatch, f'kind = "smf", smf = "{smf.address}"') as running,
    ):
        openapi.validate(until(lambda: smf.posts)[0].body, SMF_API, "NsmfEventExposure")
        send("PDU_SES_EST", 1, 9000, ipv4Addr="10.0.0.1", dnn="internet", gpsi=gpsi(1))
        running.vault.refresh_bindings()
        assert whose(running, "gpsi", gpsi(1)) == whose(running, "ipv4", "10.0.0.1", at(8500)) == 1
        send("PDU_SES_EST", 2, 8000, ipv4Addr="10.0.0.2", dnn="internet")
        send("UE_IP_CH", 2, 6000, adIpv4Addr="10.0.0.3", reIpv4Addr="10.0.0.2")
        send("PDU_SES_REL", 2, 4000)
        send("PDU_SES_EST", 3, 2000, ipv4Addr="10.0.0.3", dnn="internet", gpsi=gpsi(1))
        running.vault.refresh_bindings()

        def history(address):
            return [whose(running, "ipv4", address, at(ago)) for ago in (7000, 5000, 3000, 1000)]

        assert history("10.0.0.1") == [1, 1, 1, 1]
        assert history("10.0.0.2") == [2, "expired", "expired", "expired"]
        assert history("10.0.0.3") == ["expired", 2, "expired", 3]
        assert whose(running, "gpsi", gpsi(1)) == 3
        assert whose(running, "gpsi", gpsi(1), at(5000)) == "expired"

        smf.subscriptions.clear()  # It restarted, and its sessions ended without a word.
        later = after_a_poll(running)
        running.vault.refresh_bindings()
        assert whose(running, "ipv4", "10.0.0.1", later) == "expired"
        smf.subscriptions["forged"] = {**smf.posts[-1].body, "notifId": "guessed"}
        assert smf.notify(OaiSmf.event("PDU_SES_REL", supi(1))).status_code == 404
    assert list(smf.subscriptions) == ["forged"]


@pytest.mark.parametrize("by_dnn", [False, True])
def test_oai_events_bind_and_overlapping_pools_are_never_guessed(tmp_path, monkeypatch, by_dnn):
    with OaiSmf().serving() as smf:
        source = f'kind = "smf", smf = "{smf.address}", scope_by_dnn = {str(by_dnn).lower()}'
        with vault_with(tmp_path, monkeypatch, source) as running:
            until(lambda: smf.posts)
            for person, dnn, last in [(1, "oai", 2), (2, "ims", 2), (3, "oai", 3)]:
                smf.notify(
                    smf.event("UE_IP_CH", supi(person), 600, adIpv4Addr=f"12.1.1.{last}", dnn=dnn)
                )
            running.vault.refresh_bindings()
            scope = "oai" if by_dnn else None
            assert whose(running, "ipv4", "12.1.1.3", at(300), scope) == 3
            assert whose(running, "ipv4", "12.1.1.2", at(300), scope) == (
                1 if by_dnn else "unknown"
            )
            assert len(smf.posts) == 1


@pytest.mark.parametrize("seed", range(20))
def test_repeated_and_late_events_never_bind_a_moment_to_someone_else(seed):
    rng, holders, truth, events = random.Random(seed), {}, {}, []
    start = int(time.time()) - 1000
    for second in range(start, start + 200):
        person, free = rng.randrange(6), sorted({0, 1, 2} - set(holders.values()))
        event = {"timeStamp": second, "supi": supi(person), "pduSeId": 1, "dnn": "internet"}
        if person in holders:
            del holders[person]
            events.append({"event": "PDU_SES_REL", **event})
        elif free:
            holders[person] = rng.choice(free)
            events.append({"event": "PDU_SES_EST", "ipv4Addr": str(holders[person]), **event})
        truth |= {(str(address), second): supi(who) for who, address in holders.items()}
    sightings, delayed = Notified(), [*events, *rng.sample(events, 20)]
    for event in sorted(delayed, key=lambda event: event["timeStamp"] + rng.uniform(0, 2)):
        sightings.record(EventNotification.model_validate(event))
    sightings.confirm((start + 199) * 10**6)
    claimed = [
        (truth.get((value, second)), who)
        for _, value, who, _, since, until_ in sightings.take()
        for second in range(since // 10**6, until_ // 10**6)
    ]
    assert all(real in (who, None) for real, who in claimed)
    assert sum(real == who for real, who in claimed) > 0.8 * len(truth)


def test_sessions_that_are_over_leave_the_memory():
    sightings, sizes = Notified(), []
    for day in range(10, 30):
        session = {"supi": supi(day), "pduSeId": 1, "ipv4Addr": f"10.0.0.{day}"}
        for event, hour in (("PDU_SES_EST", 10), ("PDU_SES_REL", 11)):
            stamp = f"2026-03-{day}T{hour}:00:00Z"
            sightings.record(EventNotification(event=event, timeStamp=stamp, **session))
        assert len(sightings.take()) == 1
        sizes.append(len(pickle.dumps(sightings)))
    assert sizes[-1] == sizes[2]
