"""`nwfed check` names the lines that the files of a study lack for each use of it."""

import re

import pytest

from flows.check.inspection import inspect
from infra.config.project import load

ELSEWHERE = 'address = "https://127.0.0.1:1"'
CORE = 'datasets.d = { path = "d.csv", id = { column = "phone", type = "gpsi" } }'
SHOP = CORE.replace("} }", '}, label = "churn" }')
FILES = {
    "operator": (CORE, ELSEWHERE, ""),
    "shop": (ELSEWHERE, SHOP, ELSEWHERE),
    "both": (CORE, SHOP, ""),
}
TRAIN, SCORE, SERVE = '`label_holder = "shop"`', "such as shop.d", "`serve_anlf = true`"


@pytest.fixture
def study_in(tmp_path):
    (tmp_path / "d.csv").write_text("phone,mb,churn\n+491991000001,1,Yes\n+491991000002,2,No\n")

    def write(whose, keys):
        core, shop, vault = FILES[whose]
        (tmp_path / "nwfed.toml").write_text(f"""
            [idm]\norganisation = "operator"\n{vault}
            [participants.core]\norganisation = "operator"\n{core}
            [participants.shop]\norganisation = "shop"\n{shop}
            [studies.churn]\nkind = "vertical"\ndatasets = ["core.d", "shop.d"]\n{keys}
        """)
        project = load(tmp_path / "nwfed.toml")
        (found,) = (each for each in inspect(project) if each.subject == "study churn")
        return project.vertical("churn"), "\n".join(found.lines)

    return write


@pytest.mark.parametrize(
    ("whose", "keys", "lacking"),
    [
        ("operator", "", [TRAIN, SCORE, SERVE]),
        ("operator", 'label_holder = "shop"', [SCORE, SERVE]),
        ("operator", 'predict = ["shop.d"]\nserve_anlf = true', []),
        ("shop", "", [SERVE]),
        ("shop", "serve_anlf = true", []),
        ("both", "", [SCORE, SERVE]),
    ],
)
def test_check_says_which_uses_the_file_withholds(study_in, whose, keys, lacking):
    _, shown = study_in(whose, keys)
    assert [line for line in (TRAIN, SCORE, SERVE) if line in shown] == lacking


def test_the_lines_that_check_gives_make_the_other_file_agree(study_in):
    keys = 'depth = 6\nholdout = 0.25\nfeatures.shop = ["mb"]\nschedule = "0 3 * * *"'
    proposed, shown = study_in("operator", keys)
    lines = re.findall("`(.*?)`", shown.partition("the file of shop must agree to")[2])
    assert "schedule" not in shown
    assert study_in("shop", "")[0].for_training().objections(proposed.for_training())
    agreed, _ = study_in("shop", "\n".join(lines))
    assert not agreed.for_training().objections(proposed.for_training())
    assert agreed.features == proposed.features
