import math
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from medledger.standards.medeval.heldout import score_micro

CLASS = st.integers(0, 10**7).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


def half_up(value, unit):
    return math.floor(value / unit + Fraction(1, 2)) * unit


@given(st.lists(CLASS, min_size=2, max_size=12).filter(lambda counts: any(n for _, n in counts)))
def test_score_micro_agrees_with_exact_fractions(counts):
    k, unit = len(counts), Fraction(1, 10**12)
    recalls = [Fraction(hits, n) for hits, n in counts if n]
    mean = half_up(sum(half_up(recall, unit) for recall in recalls) / len(recalls), unit)
    stepwise = half_up(half_up(max(0, (k * mean - 1) / (k - 1)), unit) * 10**8, 1)
    exact = max(0, (k * sum(recalls) / len(recalls) - 1) / (k - 1)) * 10**8
    score = score_micro(*zip(*counts, strict=True), k)
    assert score == stepwise
    assert abs(score - exact) <= Fraction(5003, 10_000)


def test_half_a_micro_point_rounds_up():
    # A mean recall of 0.5 + 25e-10, which is half a millionth of a point above chance.
    assert score_micro([10**9 + 5, 10**9 + 5], [2 * 10**9] * 2, 2) == 1


def test_an_absent_class_is_left_out_of_the_mean_but_not_out_of_chance():
    assert score_micro([3, 1, 0, 0], [4, 2, 0, 0], 4) == 50_000_000
    assert score_micro([3, 1], [4, 2], 2) == 25_000_000
