"""Mistakes that are found before anything runs."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from flows.cli.export import export
from infra.config.alignment import Window
from infra.config.project import load
from infra.crypto import blocks
from infra.crypto.blocks import sorting
from infra.errors import InputError
from tests.vfl.alignment.world import CONFIG, config
from tests.vfl.psi.parties import configuration
from vfl.alignment.causes import too_few_common
from vfl.alignment.export import check_target, local_member
from vfl.alignment.preflight.check import check
from vfl.alignment.steps import PartyCounts

PUSH = 'source = { kind = "push", name = "probe" }'
SMF = 'source = { kind = "smf", name = "smf", address = "%s://127.0.0.1:1" }'
IDM = '\n[idm]\norganisation = "operator"'
LIVE = '[anlf]\nlive.churn = "live.csv"\n'
CROWD = "".join(f'[participants.p{n}]\norganisation = "o"\n' for n in range(9))


def project(folder, text):
    (folder / "nwfed.toml").write_text(text)
    return load(folder / "nwfed.toml")


def test_check_says_how_each_party_is_mapped(tmp_path):
    assert check(project(tmp_path, CONFIG), "churn") == [
        "core: its supi is mapped directly",
        "shop: its gpsi is mapped blindly",
    ]


@pytest.mark.parametrize(
    "text, cause",
    [
        (CONFIG.replace('"gpsi"', '"ipv4", time = "ts"'), r"customers.id.type: .*blindly.*stable"),
        (CONFIG.replace('id = { column = "imsi", type = "supi" }', ""), "usage: .* needs id"),
        (
            CONFIG.replace('core]\norganisation = "operator"', 'core]\norganisation = "shop"'),
            "link",
        ),
        (config(shop="enrol = true"), "cannot add subscribers"),
        (CONFIG.replace('path = "customers.csv"', PUSH), "collect them in files"),
        (CONFIG.replace('path = "usage.csv"', SMF % "https"), 'time = "timeStamp"'),
        (CONFIG.replace('path = "usage.csv"', SMF % "http"), "add h2c_listen"),
        (config(study='window = "7d"'), "no dataset has times"),
        (config(study='window = "a week"'), 'such as "30d"'),
        (config(study="window = { start = 2026-02-01, end = 2026-01-01 }"), "before end"),
        (config(study='predict = ["shop.prospect"]'), "shop has no dataset prospect"),
        (config(study='psi = "oprf"').replace('= "shop"', '= "shop"\nengines = ["ecdh"]'), "shop"),
        (CONFIG.replace('= "shop"', '= "shop"\ndask = "host:1"'), "address of a scheduler"),
        (CONFIG.replace('= "shop"', '= "shop"\ndask = "tcp://host"'), "address of a scheduler"),
        (configuration(dict.fromkeys("abc", "shop")).replace("abc", "churn") + IDM, "all 3 memb"),
        (
            CONFIG.replace('= ["core', "= [" + "".join(f'"p{n}.d", ' for n in range(9)) + '"core')
            + CROWD,
            "2 to 10 parties, not 11",
        ),
    ],
)
def test_a_study_that_cannot_be_aligned_is_refused_with_the_fix(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        check(project(tmp_path, text), "churn")


@pytest.mark.parametrize(
    "participant, file, cause",
    [
        ("shop", "customers.csv", "an input of this project"),
        ("shop", "subscribers.csv", "an input of this project"),
        ("shop", "live.csv", "an input of this project"),
        ("core", "days/aligned.csv", "would become"),
        ("shop", "out.xlsx", r"\.csv or \.parquet"),
        ("shops", "out.csv", "did you mean shop"),
        (None, "out.csv", "--participant: core or shop"),
    ],
)
def test_an_export_is_refused_before_it_can_do_harm(tmp_path, participant, file, cause):
    loaded = project(tmp_path, CONFIG.replace("usage.csv", "days/*.csv") + LIVE)
    with pytest.raises(InputError, match=cause):
        local_member(loaded, "churn", participant)
        check_target(loaded, Path(tmp_path, file))


def test_an_export_needs_no_name_where_one_member_is_local(tmp_path):
    core = CONFIG[CONFIG.index("[participants.core.datasets") : CONFIG.index("#core")]
    assert local_member(project(tmp_path, CONFIG.replace(core, "")), "churn", None) == "shop"


def test_an_export_before_any_alignment_starts_no_vault(tmp_path):
    loaded = project(tmp_path, CONFIG)
    with pytest.raises(InputError, match="not aligned yet"):
        export("churn", participant="shop", output=tmp_path / "out.csv", config=loaded.path)
    assert not (loaded.state / "idm").exists()


def test_an_enrolling_party_does_not_hide_the_region_as_a_cause():
    counts = {"rows": 50, "usable": 50, "subscribers": 50, "left_out": {}, "unusable": {}}
    parties = {
        "core": PartyCounts(
            identifier="supi", blind=False, enrols=True, engines=["ecdh"], **counts
        ),
        "shop": PartyCounts(
            identifier="gpsi", blind=True, enrols=False, engines=["ecdh"], **counts
        ),
    }
    shown = str(too_few_common(parties, 0, 10))
    assert "no binding joins" in shown and "id.region" in shown


def test_a_window_is_in_utc_and_counts_back_from_its_end():
    now, end = datetime(2026, 5, 9, tzinfo=UTC), datetime(2026, 3, 1, 7, tzinfo=UTC)
    assert Window.model_validate("2d").bounds(now) == (now.replace(day=7), now)
    window = Window.model_validate({"last": "3h", "end": "2026-03-01T08:00:00+01:00"})
    assert window.bounds(now) == (end.replace(hour=4), end)


@pytest.mark.parametrize("size", [0, 1, 2, 3, 256, 257, 5000])
@pytest.mark.parametrize("leading_zeros", [0, 6, 12])
def test_the_common_order_is_that_of_the_bytes_even_when_they_begin_alike(size, leading_zeros):
    content = np.random.default_rng(size).integers(0, 256, (size, 16), np.uint8)
    content[:, :leading_zeros] = 0
    values = blocks.from_bytes(content.tobytes())
    ordered = [row.tobytes() for row in values[sorting(values)]]
    assert ordered == sorted(row.tobytes() for row in values)
