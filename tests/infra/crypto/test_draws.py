import numpy as np
from scipy import stats

from infra.crypto.draws import SecretDraws


def test_only_the_same_secret_and_query_repeat_a_draw():
    first, again, *others = (
        SecretDraws(*pair).standard_normal(5)
        for pair in [(b"a", b"q"), (b"a", b"q"), (b"b", b"q"), (b"a", b"r")]
    )
    assert len(first) == 5 and (first == again).all()
    assert not np.isin(first, others).any()


def test_noise_is_normal_and_independent_within_and_between_draws():
    draws = SecretDraws(b"a", b"q")
    first, second = draws.standard_normal(100_000), draws.standard_normal(100_000)
    assert stats.kstest(first, "norm").pvalue > 0.001
    halves = np.r_[first, second].reshape(4, -1)
    for values in (halves, halves**2):
        assert np.abs(np.corrcoef(values) - np.eye(4)).max() < 0.02


def test_batches_are_drawn_evenly():
    counts = np.bincount(SecretDraws(b"a", b"q").integers(7, 70_000))
    assert len(counts) == 7 and stats.chisquare(counts).pvalue > 0.001
