"""The vault following a core's sessions, at a size and at ten times it.

    python -m benchmarks.core --size 1000

The vault is a process of its own. The core's functions are the tests' stand-ins and run in this
one, so the times include theirs.
"""

import argparse
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from ipaddress import IPv4Address
from pathlib import Path

import httpx
import polars as pl

from benchmarks.measure import Measurement, measured, print_table
from benchmarks.vault import CONFIG, look_up, serving, site
from idm.client import VaultClient
from idm.core.sources import DELIVERY_SECONDS, FRESH_SECONDS
from infra.config.project import load
from tests.infra.sbi.smfs import Open5gsInfo, StandardSmf
from tests.support import free_ports, until

FIRST = secrets.randbelow(10**9)
EVENTS_A_REQUEST = 100


def supi(person: int) -> str:
    return f"imsi-00101{FIRST + person:010}"


def address(person: int) -> str:
    return str(IPv4Address("10.0.0.1") + person)


@contextmanager
def vault_with(source: str) -> Iterator[tuple[VaultClient, VaultClient]]:
    keys = f'sources.lab = {{ {source} }}\nh2c_listen = "127.0.0.1:{free_ports(1)[0]}"'
    with site() as project:
        Path(project.path).write_text(CONFIG.replace('bindings = ["bindings/*.csv"]', keys))
        with serving(load(project.path)) as clients:
            yield clients


def require_bound(core: VaultClient, people: int, moment: datetime) -> None:
    look_up(core, "ipv4", pl.DataFrame({"value": map(address, range(people)), "time": moment}))


def events(people: int) -> Iterator[tuple[str, Measurement]]:
    with (
        StandardSmf().serving() as smf,
        vault_with(f'kind = "smf", smf = "{smf.address}"') as (coordinator, core),
        httpx.Client(http1=False, http2=True, trust_env=False) as h2c,
    ):
        subscription, began = until(lambda: smf.posts)[0].body, datetime.now(UTC)
        start = {"event": "PDU_SES_EST", "timeStamp": began.isoformat(), "pduSeId": 1}
        sessions = [{**start, "supi": supi(n), "ipv4Addr": address(n)} for n in range(people)]
        for each in (EVENTS_A_REQUEST, 1):
            with measured() as cost:
                for first in range(0, people, each):
                    batch = sessions[first : first + each]
                    body = {"notifId": subscription["notifId"], "eventNotifs": batch}
                    h2c.post(subscription["notifUri"], json=body).raise_for_status()
            yield f"An SMF's events, {each} a request", cost
        time.sleep(DELIVERY_SECONDS + FRESH_SECONDS)
        with measured() as cost:
            coordinator.refresh_bindings()
        require_bound(core, people, began)
        yield "Store those before an alignment", cost


def polls(people: int) -> Iterator[tuple[str, Measurement]]:
    with Open5gsInfo(supi, address).serving() as info:
        source = f'kind = "open5gs", amf = "{info.address}", smf = "{info.address}"'
        with vault_with(f"{source}, poll_seconds = 3600") as (coordinator, core):
            info.attached = {person: person for person in range(people)}
            for title in ("Poll Open5GS and store, the first time", "And again"):
                time.sleep(FRESH_SECONDS)
                between = datetime.now(UTC)
                with measured() as cost:
                    coordinator.refresh_bindings()
                yield title, cost
            require_bound(core, people, between)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="sessions")
    size = parser.parse_args().size
    small, large = ({**dict(events(n)), **dict(polls(n))} for n in (size, 10 * size))
    print_table(
        ("Task", f"Seconds, {size:,} sessions", f"{10 * size:,}", "GB there"),
        [(task, small[task].seconds, cost.seconds, cost.peak_gb) for task, cost in large.items()],
    )


if __name__ == "__main__":
    main()
