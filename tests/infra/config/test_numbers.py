import pytest
from pydantic import ValidationError

from infra.config.horizontal import HorizontalStudy
from infra.config.idm import Idm

STUDY = {"kind": "horizontal", "datasets": ["a.x", "b.x", "c.x"]}


@pytest.mark.parametrize(
    ("section", "keys"),
    [
        (Idm, {"keep_days": True}),
        (HorizontalStudy, STUDY | {"patience": True}),
        (HorizontalStudy, STUDY | {"l2": True}),
        (HorizontalStudy, STUDY | {"privacy": {"epsilon": True}}),
    ],
)
def test_true_is_not_taken_for_1(section, keys):
    with pytest.raises(ValidationError, match="needs a number, not true"):
        section.model_validate(keys)


def test_true_is_still_a_switch():
    assert HorizontalStudy.model_validate(STUDY | {"warm_start": True}).warm_start
