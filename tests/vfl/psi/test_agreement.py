"""Both engines give every party exactly the plain intersection, in one order."""

from functools import reduce

import numpy as np
import pytest

from infra.crypto.oprf import ITEMS_PER_SHARD
from tests.vfl.psi.conftest import SMALL_SHARD
from tests.vfl.psi.parties import common, configuration, messages, participants

pytestmark = pytest.mark.slow
ENGINES = ["ecdh", "oprf"]


def drawn(seed, sizes):
    """Sets from a universe so small that every pattern of membership occurs."""
    generator, universe = np.random.default_rng(seed), max(sizes) * 5 // 4 + 1
    sets = [generator.choice(universe, size, replace=False) for size in sizes]
    return dict(zip("abcdefghij", sets, strict=False))


def plain(sets):
    return reduce(np.intersect1d, sets.values()).tolist()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "sizes",
    [
        (0, 0),
        (0, 7),
        (7, 7, 0),
        (1, 40),
        (SMALL_SHARD - 1, SMALL_SHARD),
        (SMALL_SHARD + 1, SMALL_SHARD, SMALL_SHARD - 1),
        (2 * SMALL_SHARD + 1, 3, 150, 2 * SMALL_SHARD),
    ],
    ids=str,
)
def test_the_result_is_the_plain_intersection_at_the_edges(five, small_shards, engine, sizes):
    sets = drawn(sum(sizes), sizes)
    assert sorted(common(five, sets, engine)) == plain(sets)


@pytest.mark.parametrize("seed", range(4))
def test_the_engines_agree_on_random_sets_of_two_to_five_parties(five, small_shards, seed):
    sets = drawn(seed, np.random.default_rng(seed).integers(120, 260, 2 + seed))
    assert plain(sets)
    for engine in ENGINES:
        assert sorted(common(five, sets, engine)) == plain(sets)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("other", "expected"), [(5, [5]), (6, [])])
def test_single_items_meet_only_if_equal(five, engine, other, expected):
    assert common(five, {"a": [5], "b": [other]}, engine) == expected


@pytest.mark.parametrize(("size", "shards"), [(ITEMS_PER_SHARD, 1), (ITEMS_PER_SHARD + 1, 2)])
def test_no_row_is_lost_at_the_edge_of_a_full_shard(five, size, shards):
    everyone = np.arange(size)
    found = common(five, {"a": everyone, "b": everyone[::-1], "c": everyone}, "oprf")
    assert sorted(found) == everyone.tolist()
    assert len(messages(five, "request")) == shards


def test_a_hundred_against_a_million_is_exact_and_costs_only_the_tags(five):
    sets = {"a": np.arange(1_000_000), "b": np.arange(100) * 20_000}
    assert sorted(common(five, sets, "oprf")) == plain(sets)
    assert sum(len(seen.request) for seen in five.traffic) < 8_000_000


@pytest.mark.long
def test_ecdh_agrees_on_a_hundred_against_a_million(five):
    sets = {"a": np.arange(1_000_000), "b": np.arange(100) * 20_000}
    assert sorted(common(five, sets, "ecdh")) == plain(sets)


@pytest.mark.long
def test_ten_parties_agree(tmp_path, small_shards):
    organisations = {name: f"org{index % 3}" for index, name in enumerate("abcdefghij")}
    sets = drawn(10, [900] * 10)
    with participants(tmp_path, configuration(organisations)) as cluster:
        assert sorted(common(cluster, sets, "oprf")) == plain(sets) != []
