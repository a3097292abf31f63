import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from idm.client import connection
from idm.client import mapping as client
from idm.messages import PREFIX
from infra.crypto import blocks
from infra.errors import ForbiddenError, InputError, NotFoundError, PeerError
from infra.roles import Kind
from tests.idm.site import PHONE, SECOND_PHONE, SUPI_A, SUPI_B, SUPI_C, at, ids


def test_every_layer_leads_to_one_pseudonym_also_after_a_restart(site):
    layers = {
        "supi": (SUPI_A, SUPI_A),
        "gpsi": ("+49 151 12345678", PHONE),
        "pei": ("490154203237518", "imei-49015420323751"),
        "mac": ("02:AA:00:00:00:01", "02aa00000001"),
        "app": ("user7", "user7"),
        "guti": ("5g-guti-00101CAFE0000000001", "5g-guti-00101cafe0000000001"),
        "s_tmsi": ("0x00AB00000001", "00ab00000001"),
        "amf_ue_ngap_id": ("7", "7"),
        "ran_ue_ngap_id": ("7", "7"),
        "c_rnti": ("0x4601", "17921"),
        "ipv4": ("10.0.0.1", "10.0.0.1"),
        "ipv6": ("2001:db8::/64", "20010db8000000000000000000000001"),
    }
    site.load(f"{','.join(layers)}\n{','.join(typed for typed, _ in layers.values())}")

    def pseudonyms():
        return {site.look(kind, normal)[0] for kind, (_, normal) in layers.items()}

    (pseudonym,) = pseudonyms()
    site.restart()
    assert len(pseudonym) == 32
    assert pseudonyms() == {pseudonym}
    assert site.look("supi", SUPI_A, study="radio") != [pseudonym]


def test_a_reused_c_rnti_goes_to_whoever_held_it_in_that_cell_then(site):
    site.load(f"""
        supi,c_rnti,scope,valid_from,valid_to
        {SUPI_A},17,A1,2026-03-01 10:00:00,2026-03-01 10:05:00
        {SUPI_B},17,A1,2026-03-01 10:05:00,2026-03-01 10:06:00
        {SUPI_C},17,B2,2026-03-01 10:00:00,
        {SUPI_A},17,A1,2026-03-01 10:06:20,2026-03-01 10:07:00""")
    of_a, of_b, of_c = site.look("supi", SUPI_A, SUPI_B, SUPI_C)

    def holder(cell, clock, tolerance=0):
        time = pl.Series([clock and at(clock)], dtype=pl.Datetime("us", "UTC"))
        return site.look("c_rnti", "17", scope=[cell], time=time, tolerance=tolerance)[0]

    assert [holder("a1", c) for c in ("10:00", "10:04:59", "10:05", "10:06:30")] == [
        of_a,
        of_a,
        of_b,
        of_a,
    ]
    assert [holder("b2", "23:00"), holder("c3", "10:01")] == [of_c, "unknown"]
    assert [holder("a1", "09:59:58"), holder("a1", "10:06")] == ["expired", "expired"]
    assert [holder("a1", "09:59:58", 5), holder("a1", "10:06:02", 5)] == [of_a, of_b]
    assert holder("a1", "10:06:10", 15) == "ambiguous"
    assert [holder(None, "10:01"), holder("a1", None)] == ["missing", "missing"]
    assert site.look("c_rnti", "17", "17", scope=["a1", "b2"]) == ["ambiguous", of_c]


def test_a_recycled_number_is_its_holders_and_a_stale_file_does_not_undo_that(lite):
    stale = f"supi,gpsi\n{SUPI_A},{PHONE}"
    lite.load(stale)
    lite.load(f"""
        supi,gpsi,valid_from,valid_to
        {SUPI_A},{PHONE},,2026-03-01 09:00
        {SUPI_B},{PHONE},2026-03-01 12:00,9999-12-31""")
    assert lite.load(stale).bindings == 0
    lite.restart()

    of_a, of_b = lite.look("supi", SUPI_A, SUPI_B)
    assert lite.look("gpsi", PHONE, PHONE, time=[at("08:00"), at("13:00")]) == [of_a, of_b]
    assert lite.look("gpsi", PHONE) == [of_b]


def test_an_ipv6_address_goes_to_the_longest_prefix_that_holds_it(lite):
    lite.load(
        f"supi,ipv6\n{SUPI_A},2001:db8:0:4::/62\n{SUPI_B},2001:db8:0:5::/64\n{SUPI_C},2001:db8:0:5::9"
    )
    lite.restart()
    of_a, of_b, of_c = lite.look("supi", SUPI_A, SUPI_B, SUPI_C)
    addresses = [
        f"20010db80000000{net}{host:016}" for net, host in [(7, 1), (5, 1), (5, 9), (8, 1)]
    ]
    prefix = f"20010db800000006{0:016}/64"
    assert lite.look("ipv6", *addresses, prefix) == [of_a, of_b, of_c, "unknown", of_a]


def test_namespaces_keep_app_identifiers_apart(lite):
    lite.load(f"supi,app\n{SUPI_A},user1", namespace="Games")
    lite.load(f"supi,app\n{SUPI_B},user1")
    of_a, of_b = lite.look("supi", SUPI_A, SUPI_B)
    assert lite.look("app", "user1", "user1", scope=["games", "video"]) == [of_a, "unknown"]
    assert lite.look("app", "user1") == [of_b]


def test_conflicts_name_their_rows_and_nothing_is_imported(site):
    with pytest.raises(InputError, match=r"bindings\.csv, rows 2 and 4") as caught:
        site.load(f"supi,gpsi\n{SUPI_A},{PHONE}\n{SUPI_C},{SECOND_PHONE}\n{SUPI_B},{PHONE}")
    assert PHONE[7:] not in str(caught.value)
    assert site.look("supi", SUPI_A, SUPI_C) == ["unknown", "unknown"]

    site.load(f"supi,ipv4,valid_from\n{SUPI_A},10.0.0.1,2026-03-01 10:00")
    with pytest.raises(InputError, match="row 2 against a binding imported earlier"):
        site.load(f"supi,ipv4,valid_from\n{SUPI_B},10.0.0.1,2026-03-01 11:00")
    assert [r["action"] for r in site.records(outcome="refused")] == ["import-bindings"] * 2


def test_replace_withdraws_only_what_the_new_rows_conflict_with(lite):
    lite.core.enrol("churn", "gpsi", ids(SECOND_PHONE))
    enrolled, header = lite.look("gpsi", SECOND_PHONE), "supi,gpsi,ipv4,valid_from,valid_to"
    lite.load(f"""{header}
        {SUPI_A},{PHONE},10.0.0.1,2026-03-01 10:00,2026-03-01 11:00
        {SUPI_A},,10.0.0.1,2026-03-01 12:00,2026-03-01 13:00""")
    corrected = f"""{header}
        {SUPI_B},{PHONE},10.0.0.1,2026-03-01 10:30,2026-03-01 12:00
        {SUPI_B},{SECOND_PHONE},,,"""
    imported = lite.load(corrected, replace=True)
    lite.restart()

    of_a, of_b = lite.look("supi", SUPI_A, SUPI_B)
    assert imported.withdrawn == 2
    assert lite.look("gpsi", PHONE) == [of_b] == enrolled
    times = [at("10:15"), at("10:45"), at("12:30")]
    assert lite.look("ipv4", *["10.0.0.1"] * 3, time=times) == ["expired", of_b, of_a]
    with pytest.raises(ForbiddenError):
        lite.coordinator.refresh_bindings(replace=True)


def test_a_faulty_file_is_refused_with_its_place_and_no_value(lite):
    faults = [
        (
            f"supi,gpsi\n{SUPI_A},{PHONE}\n{SUPI_B},0151 1234567",
            "row 3: gpsi: a phone number in national",
        ),
        (f"supi,ipv4\n{SUPI_A},10.0.0.1\n,10.0.0.2", "row 3: supi is empty"),
        (f"supi,valid_from,valid_to\n{SUPI_A},2026-03-02,2026-03-01", "row 2: valid_to is before"),
        (f"supi,valid_from\n{SUPI_A},soon", "row 2: the column 'valid_from' holds no time"),
        (f"supi,valid_to\n{SUPI_A},\n{SUPI_B},#VALUE!", "row 3: valid_to is a spreadsheet's error"),
        (f"supi,valid_form\n{SUPI_A},2026-03-01", "column 2 is none of"),
        ("ipv4\n10.0.0.1", "needs a column of one of supi"),
    ]
    for text, complaint in faults:
        with pytest.raises(InputError, match=complaint) as caught:
            lite.load(text)
        assert "1234567" not in str(caught.value)


def test_a_binding_merges_two_enrolled_subscribers_and_says_so(site):
    site.core.enrol("churn", "supi", ids(SUPI_A))
    assert site.core.enrol("churn", "gpsi", ids(PHONE, PHONE, None)) == 1
    of_a, absorbed = site.look("supi", SUPI_A)[0], site.core.pseudonyms("churn", "gpsi", ids(PHONE))

    assert site.load(f"supi,gpsi\n{SUPI_A},{PHONE}").merged == 1
    site.restart()

    assert site.look("gpsi", PHONE) == [of_a]
    assert '"merged":1' in site.records(action="import-bindings")[0]["counts"]
    attempt = site.coordinator.open_attempt("churn").id
    tokens = site.core.tokens_of("churn", attempt, 1, absorbed.values).values
    assert (tokens == site.core.tokens("churn", attempt, "supi", ids(SUPI_A)).values).all()


def test_an_enrolled_number_joins_only_its_latest_holder(lite):
    lite.core.enrol("churn", "gpsi", ids(PHONE))
    (enrolled,) = lite.look("gpsi", PHONE)
    lite.load(f"""
        supi,gpsi,valid_from,valid_to
        {SUPI_A},{PHONE},2020-01-01,2023-01-01
        {SUPI_B},{PHONE},2024-01-01,""")
    of_a, of_b = lite.look("supi", SUPI_A, SUPI_B)
    assert of_b == enrolled != of_a


def test_a_shared_device_does_not_merge_two_numbers(lite):
    with pytest.raises(InputError, match="rows 2 and 3"):
        lite.load(f"gpsi,pei\n{PHONE},490154203237518\n{SECOND_PHONE},490154203237518")


def test_a_shared_device_does_not_give_a_second_sims_number_to_the_first(lite):
    device = "490154203237518"
    lite.core.enrol("churn", "pei", ids("imei-49015420323751"))
    assert lite.load(f"gpsi,pei\n{SECOND_PHONE},{device}").merged == 0  # It adopts the device.
    first_sim = f"supi,gpsi,pei\n{SUPI_A},{PHONE},{device}"
    with pytest.raises(InputError, match="pei bindings would belong to two"):
        lite.load(first_sim)
    assert lite.load(first_sim, replace=True).withdrawn == 1
    of_a, other = lite.look("gpsi", PHONE, SECOND_PHONE)
    assert lite.look("pei", "imei-49015420323751") == [of_a] != [other]


def test_listed_files_are_imported_when_they_change_and_only_then(site):
    site.configure(f'{site.settings}\nbindings = ["numbers/*.csv"]')
    (site.folder / "numbers").mkdir()
    first, second = site.folder / "numbers/a.csv", site.folder / "numbers/b.csv"
    first.write_text(f"supi,gpsi\n{SUPI_A},{PHONE}\n")
    second.write_text(f"supi,gpsi\n{SUPI_C},\n{SUPI_B},{PHONE}\n")
    with pytest.raises(InputError, match=r"a\.csv, row 2 against .*b\.csv, row 3"):
        site.coordinator.refresh_bindings()

    second.write_text(f"supi,gpsi\n{SUPI_B},{SECOND_PHONE}\n")
    assert site.coordinator.refresh_bindings().subscribers == 2
    assert site.coordinator.refresh_bindings().files == 0
    before = site.look("gpsi", PHONE, SECOND_PHONE)
    os.utime(first, (0, 0))
    again = site.coordinator.refresh_bindings()
    assert (again.files, again.subscribers, again.bindings) == (1, 0, 0)
    assert site.look("supi", SUPI_A, SUPI_B) == before


def test_only_the_agreed_intersection_gets_stable_pseudonyms(lite, monkeypatch):
    for module in (client, connection):
        monkeypatch.setattr(module, "PIECE_ROWS", 2)
    everyone = ids(*(f"imsi-0010100000000{n:02}" for n in range(7)))
    lite.core.enrol("churn", "supi", everyone)
    attempts = [lite.coordinator.open_attempt("churn").id for _ in range(2)]
    first, second = (lite.core.tokens("churn", a, "supi", everyone).values for a in attempts)
    assert not set(blocks.to_hex(first)) & set(blocks.to_hex(second))
    lite.coordinator.rotate("churn")  # An attempt keeps the version that it began with.

    with ThreadPoolExecutor() as pool:
        members = (lite.core, lite.shop)
        settled = list(pool.map(lambda m: m.settle("churn", attempts[0], first[:5]), members))
    stable = lite.core.pseudonyms("churn", "supi", everyone, key_version=1).values
    assert all((each.values == stable[:5]).all() for each in settled)

    path = f"{PREFIX}/studies/churn/attempts/{attempts[0]}/intersection"
    shop = lite.cluster.node("shop").client(lite.cluster.role(Kind.IDM))
    with pytest.raises(ForbiddenError, match="not the intersection"):
        shop.call("POST", path, content=first[5:].tobytes())
    with ThreadPoolExecutor() as pool:
        greedy = pool.submit(lite.shop.settle, "churn", attempts[1], second)
        honest = pool.submit(lite.core.settle, "churn", attempts[1], second[:5])
    assert "different intersections" in str(greedy.exception()) + str(honest.exception())
    assert greedy.exception() is not None


def test_an_attempt_ends_with_the_vault_rather_than_change_its_key(lite):
    attempt = lite.coordinator.open_attempt("churn").id
    lite.restart()
    with pytest.raises(NotFoundError, match="align again"):
        lite.core.tokens("churn", attempt, "supi", ids(SUPI_A))


def test_no_rows_map_to_no_rows(lite):
    assert lite.core.enrol("churn", "supi", ids()) == 0
    assert lite.look("supi") == []
    assert len(lite.shop.erased("churn", 1, np.empty((0, 2), np.uint64))) == 0


def test_members_get_equal_location_tokens_and_the_vault_no_location(lite):
    cells = pl.Series("cell", ["00101-00000abcd", None, "00101-00000abce", "00101-00000abcd"])
    ours, theirs = (member.locations("churn", "ncgi", cells) for member in (lite.core, lite.shop))
    assert ours.equals(theirs)
    assert ours[0] == ours[3] != ours[2]
    assert ours[1] is None
    assert lite.core.locations("radio", "ncgi", cells)[0] != ours[0]

    points = [{"lat": 52.52001, "lon": 13.405}, {"lat": 52.52002, "lon": 13.405}, None]
    points += [{"lat": 48.1, "lon": 11.5}, {"lat": None, "lon": 11.5}]
    near, nearer, none, far, half = lite.shop.locations("churn", "coordinates", pl.Series(points))
    assert near == nearer != far
    assert none is half is None
    assert not any(exchange.request for exchange in lite.cluster.traffic)


def test_supis_and_gpsis_may_be_mixed_in_one_json_request(lite):
    lite.load(f"supi,gpsi\n{SUPI_A},{PHONE}\n{SUPI_B},")
    anlf = lite.cluster.node(Kind.ANLF).client(lite.cluster.role(Kind.IDM))
    asked = {"ue_ids": [PHONE, SUPI_B, "nonsense", SECOND_PHONE, SUPI_A]}
    answer = anlf.call("POST", f"{PREFIX}/studies/churn/ue-pseudonyms", json=asked).json()
    of_a, of_b = lite.look("supi", SUPI_A, SUPI_B)
    assert answer == {"key_version": 1, "pseudonyms": [of_a, of_b, None, None, of_a]}


def test_malformed_bodies_are_refused_and_the_api_describes_itself(lite):
    http = lite.cluster.node("core").client(lite.cluster.role(Kind.IDM))
    path = f"{PREFIX}/studies/churn/pseudonyms"
    with pytest.raises(PeerError, match="not an Arrow"):
        http.call("POST", path, params={"type": "supi"}, content=SUPI_A.encode())
    with pytest.raises(PeerError, match="query type"):
        http.call("POST", path, params={"type": "shoe"})
    with pytest.raises(InputError, match="normal form"):
        lite.core.enrol("churn", "supi", ids("001019876543210"))
    assert len(lite.records(outcome="refused")) == 3
    described = http.call("GET", "/openapi.json").json()["paths"]
    assert "requestBody" in described[f"{PREFIX}/studies/{{study}}/pseudonyms"]["post"]
