"""An application's identifier is the same whether its accents are composed or not."""

import unicodedata

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infra.data.identifiers.canonical import canonical
from tests.idm.site import SUPI_A, SUPI_B
from tests.vfl.alignment.world import World

COMPOSED, DECOMPOSED = "Zo\u00eb", "Zoe\u0308"
PARTNERS = """
[idm]
organisation = "operator"
[participants.core]
organisation = "operator"
datasets.d = { path = "core.csv", enrol = true, id = { column = "who", type = "app" } }
[participants.shop]
organisation = "shop"
datasets.d = { path = "shop.csv", id = { column = "who", type = "app" } }
[studies.s]
kind = "vertical"
datasets = ["core.d", "shop.d"]
min_intersection = 10
"""


def load_as_released(site, monkeypatch, text):
    """Release 0.1 stored each identifier as it was written."""
    with monkeypatch.context() as patch:
        for module in ("identifiers", "registry.registry", "registry.spellings"):
            patch.setattr(f"idm.{module}.canonical", lambda values: values)
        site.load(text)
    site.restart()


@settings(deadline=None, derandomize=True, database=None)
@given(st.text("aeEJ\u00eb\u00cb\u0130\u03a3\u212b\u0308\u030c\u0323", min_size=1), st.booleans())
def test_both_forms_have_one_canonical_spelling_which_is_final(name, is_address):
    text = f"{name}@example.com" if is_address else name
    forms = pl.Series([text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))])
    expected = unicodedata.normalize("NFC", text.lower() if is_address else text)
    assert canonical(forms).to_list() == canonical(canonical(forms)).to_list() == [expected] * 3


@pytest.mark.parametrize("stored", [COMPOSED, DECOMPOSED], ids=["composed", "decomposed"])
def test_a_released_vault_knows_both_forms_and_erases_by_the_other(lite, monkeypatch, stored):
    load_as_released(lite, monkeypatch, f"supi,app\n{SUPI_A},{stored}")
    (pseudonym,) = lite.look("supi", SUPI_A)
    assert lite.look("app", COMPOSED, DECOMPOSED, "Zoe") == [pseudonym, pseudonym, "unknown"]

    lite.erase("app", DECOMPOSED if stored == COMPOSED else COMPOSED)
    lite.restart()
    assert {*lite.look("supi", SUPI_A), *lite.look("app", COMPOSED, DECOMPOSED)} == {"erased"}


def test_two_subscribers_that_a_released_vault_told_apart_stay_two(lite, monkeypatch):
    load_as_released(lite, monkeypatch, f"supi,app\n{SUPI_A},{COMPOSED}\n{SUPI_B},{DECOMPOSED}")
    assert lite.look("app", COMPOSED, DECOMPOSED) == lite.look("supi", SUPI_A, SUPI_B)


@pytest.mark.slow
def test_two_organisations_align_when_each_writes_the_other_form(tmp_path):
    for party, forms in {"core": [COMPOSED, DECOMPOSED], "shop": [DECOMPOSED, COMPOSED]}.items():
        rows = {"who": [f"{forms[n % 2]}{n}" for n in range(20)], party: [n / 2 for n in range(20)]}
        pl.DataFrame(rows).write_csv(tmp_path / f"{party}.csv")
    with World(tmp_path, PARTNERS) as world:
        world.align("s")
        core, shop = world.rows("core", "s"), world.rows("shop", "s")
    assert core.height == 20 and core["core"].equals(shop["shop"])
