import tomllib

import pytest

from infra.config.horizontal import HorizontalStudy

STUDY = {"kind": "horizontal", "datasets": ["a.d", "b.d", "c.d"]}


def objections(own, proposed, kind=HorizontalStudy):
    return kind(**STUDY | own).objections(kind(**STUDY | proposed))


def test_a_new_key_is_bound_to_its_default():
    class Later(HorizontalStudy):
        novelty: int = 3

    assert objections({}, {"novelty": 2}, Later) == [
        "`novelty = 2` is proposed, and its file allows only 3 (to agree, write that line)"
    ]


@pytest.mark.parametrize(
    ("own", "proposed"),
    [
        ({}, {"rounds": 5, "l2": 10, "warm_start": False, "datasets": ["c.d", "a.d", "b.d"]}),
        ({}, {"metric": "auc", "schedule": "0 3 * * *", "patience": 3, "round_timeout": 5}),
        ({}, {"privacy": {"epsilon": 3}}),
        ({"privacy": {"epsilon": 3}}, {"privacy": {"epsilon": 1}}),
        ({"model": "mlp"}, {"model": "mlp", "hidden": [8]}),
    ],
)
def test_what_opens_no_more_is_accepted(own, proposed):
    assert not objections(own, proposed)


@pytest.mark.parametrize(
    ("own", "change"),
    [
        ({}, {"rounds": 61}),
        ({}, {"strategy": "fedavg"}),
        ({}, {"model": "trees"}),
        ({}, {"l2": 0}),
        ({}, {"patience": 0}),
        ({}, {"holdout_by": "cell"}),
        ({"strategy": "fedavg"}, {"batch_size": 100}),
        ({"strategy": "fedavg"}, {"local_steps": 1}),
        ({"model": "mlp"}, {"hidden": [33]}),
        ({"model": "mlp"}, {"hidden": [32, 32]}),
        ({"warm_start": False}, {"warm_start": True}),
        ({"privacy": {"epsilon": 1}}, {"privacy": {"epsilon": 3}}),
    ],
)
def test_an_objection_names_the_line_that_settles_it(own, change):
    [objection] = objections(own, own | change)
    assert tomllib.loads(objection.split("`")[1]) == change


def test_privacy_cannot_be_dropped():
    [objection] = objections({"privacy": {"epsilon": 1}}, {})
    assert "no privacy is proposed" in objection
