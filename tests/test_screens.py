"""The screens' bounds enclose the distance, and are tight enough to drop most rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
from knn_native import _core
from problems import DTYPES, KINDS, Problem, problems
from targets import on_each_isa

SCREENS = ["codes", "fine_codes", "floats"]
# A screen bounds this multiple of the metric.
MULTIPLES = {"sqeuclidean": 1, "manhattan": 1, "cosine": 2, "inner_product": -1}


def bounds(problem, screen):
    """Lower and upper bounds for all pairs. NaN where a row is dropped at its own distance."""
    segment = _core.Segment("X", problem.X, problem.metric, False, 1)
    return _core.screen_bounds(segment, problem.Q, screen)


def check_enclosure(problem, screen):
    exact = oracle.distances(problem.Q, problem.X, problem.metric)
    # The oracle rounds in float64, which is nothing beside the bounds' float32 margins.
    tolerance = 2 * oracle.tolerances(exact, problem.Q, problem.X, problem.metric)
    exact *= MULTIPLES[problem.metric]
    for isa, (lower, upper) in on_each_isa(lambda: bounds(problem, screen)).items():
        outside = np.argwhere(~((lower <= exact + tolerance) & (exact - tolerance <= upper)))
        assert not len(outside), f"{isa}: not enclosed (query, row): {outside[:5]}"


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("metric", MULTIPLES)
@given(data=st.data())
def test_bounds_enclose_drawn_problems(metric, screen, data):
    check_enclosure(data.draw(problems([metric], n_rows=st.integers(24, 140))), screen)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", MULTIPLES)
def test_bounds_enclose_each_kind_of_data(metric, kind):
    # With one or two columns the inequalities behind the bounds are nearly equalities.
    for n_features in (1, 2, 37):
        for screen in SCREENS:
            check_enclosure(Problem(metric, kind, 100, 9, n_features, "float64"), screen)


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", MULTIPLES)
def test_few_rows_survive_on_ordinary_data(metric, dtype, screen, isa):
    problem = Problem(metric, n_rows=1000, n_queries=6, dtype=dtype, scale=40)
    if screen == "fine_codes" and (metric == "manhattan" or not isa.startswith("avx")):
        pytest.skip("there are no 16-bit codes for this metric or instruction set")
    lower, upper = bounds(problem, screen)
    survivors = (lower <= np.sort(upper)[:, [9]]).sum(axis=1)
    assert 10 <= survivors.mean() < (40 if screen == "codes" else 11)


@pytest.mark.parametrize("n_features", [2, 3, 1000, 130_000])
def test_the_longest_fine_codes_do_not_overflow(n_features):
    """Parallel rows with equal values have the largest products, and all round the same way."""
    problem = Problem("inner_product", n_rows=24, n_queries=2, n_features=n_features)
    problem.X[:], problem.Q[:] = problem.X[:, :1], problem.Q[:, :1]
    check_enclosure(problem, "fine_codes")
