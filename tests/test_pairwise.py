"""Full matrices have a small relative error in every distance, on every instruction set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import knn_native as kn
import oracle
from problems import DTYPES, KINDS, METRICS, Problem, problems
from targets import on_each_isa


def check_every_isa(X, Y, options, n_jobs=None):
    other = X if Y is None else Y
    dtype = np.float32 if X.dtype == other.dtype == np.float32 else np.float64
    precision = np.finfo(dtype)
    exact = oracle.distances(X, other, **options)
    if Y is None and options["metric"] != "inner_product":
        np.fill_diagonal(exact, 0)
    tolerance = oracle.tolerances(exact, X, other, **options, eps=float(precision.eps))
    tolerance += X.shape[1] * precision.smallest_subnormal
    if dtype == np.float32 and options["metric"] in ("cosine", "mahalanobis"):
        tolerance += 2.0**-15 * exact  # Normalised or mapped rows are rounded to float32.
    if np.abs(exact).max() > precision.max:
        with pytest.raises(ValueError, match="overflow"):
            kn.pairwise_distances(X, Y, **options)
        return
    matrices = on_each_isa(lambda: kn.pairwise_distances(X, Y, **options, n_jobs=n_jobs))
    for matrix in matrices.values():
        assert matrix.dtype == dtype
        oracle.assert_close(matrix, exact, tolerance)
        if options["metric"] != "inner_product":
            assert (matrix >= 0).all()
            assert Y is not None or not matrix.diagonal().any()


@pytest.mark.parametrize("metric", METRICS)
@given(data=st.data(), n_jobs=st.sampled_from([1, 3]))
def test_drawn_problems_match_the_oracle(metric, data, n_jobs):
    problem = data.draw(problems([metric], n_rows=st.integers(1, 300)))
    check_every_isa(problem.Q, problem.X, problem.options, n_jobs)


@given(problems(n_rows=st.integers(1, 150)))
def test_one_argument_means_rows_against_themselves(problem):
    check_every_isa(problem.X, None, problem.options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_kind_of_data_cancels(dtype, kind):
    problem = Problem(kind=kind, dtype=dtype, n_rows=300, n_queries=130, n_features=70)
    check_every_isa(problem.Q, problem.X, problem.options)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("scale", [1e-36, 1e-23, 1e20, 1e35])
def test_float32_squares_may_overflow_or_underflow(metric, scale):
    problem = Problem(metric, n_rows=100, scale=scale)
    check_every_isa(problem.Q, problem.X, problem.options)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_long_float32_sums_do_not_drift(metric, isa):
    X = np.full((2, 200_000), [[0], [0.1]], np.float32)
    assert_allclose(kn.pairwise_distances(X, metric=metric), oracle.distances(X, X, metric), 1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "inner_product"])
def test_small_integers_are_exact(metric, dtype, isa):
    problem = Problem(metric, "grid", n_rows=200, dtype=dtype)
    matrix = kn.pairwise_distances(problem.Q, problem.X, metric)
    assert_array_equal(matrix, oracle.distances(problem.Q, problem.X, metric))


@pytest.mark.parametrize(("n_rows", "columns"), [(700, 64), (130, 67), (75, 401), (9, 32768)])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "inner_product"])
def test_bytes_are_exact_over_their_whole_range(metric, dtype, n_rows, columns, rng):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    X = rng.integers(low, high + 1, (n_rows, columns), dtype)
    X[0], X[1] = low, high
    exact = oracle.distances(X, X, metric)
    for matrix in on_each_isa(lambda: kn.pairwise_distances(X, None, metric, n_jobs=3)).values():
        assert_array_equal(matrix, exact, strict=True)
    assert_array_equal(kn.pairwise_distances(X[:20], X[::-1], metric), exact[:20, ::-1])


@pytest.mark.parametrize(
    ("name", "scipy_name"),
    [("l2", "euclidean"), ("l1", "cityblock"), ("cityblock", "cityblock"), ("cosine", "cosine")],
)
def test_metric_names_mean_what_they_do_in_scipy(name, scipy_name, rng):
    X, Y = np.split(rng.normal(size=(30, 5)), [10])
    expected = cdist(X, Y, scipy_name)
    assert_allclose(kn.pairwise_distances(X, Y, name), expected)
    assert_allclose(kn.Index(Y, name).search(X, 20)[0], np.sort(expected))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_out_is_filled_and_nothing_around_it(dtype, isa):
    problem = Problem(n_rows=71, n_queries=13, dtype=dtype)
    buffer = np.full((15, 71), -1, dtype)
    out = buffer[1:-1]
    assert kn.pairwise_distances(problem.Q, problem.X, out=out) is out
    assert_array_equal(out, kn.pairwise_distances(problem.Q, problem.X))
    assert (buffer[[0, -1]] == -1).all()


@pytest.mark.parametrize(
    "out",
    [
        np.zeros((3, 2)),
        np.zeros(6),
        np.zeros((2, 3), np.float32),
        np.zeros((2, 3), np.int64),
        np.zeros((2, 3), ">f8"),
        np.frombuffer(bytes(48)).reshape(2, 3),
        [[0.0] * 3] * 2,
    ],
    ids=["shape", "flat", "narrow", "integer", "swapped", "read_only", "list"],
)
def test_an_out_that_cannot_take_the_result_is_refused(out):
    with pytest.raises((TypeError, ValueError), match="out"):
        kn.pairwise_distances(np.ones((2, 4)), np.zeros((3, 4)), out=out)
    assert not np.any(out)


def test_out_may_have_any_layout_and_may_be_the_input(rng):
    X = rng.normal(size=(20, 20))
    expected = kn.pairwise_distances(X)
    for out in (np.empty((20, 20)).T, np.empty((20, 40))[:, ::2], np.empty((40, 30))[::-2, :20], X):
        assert kn.pairwise_distances(X, out=out) is out
        assert_array_equal(out, expected)


@pytest.mark.parametrize("n_rows", [2, 100])
def test_distances_beyond_float32_are_refused(n_rows):
    with pytest.raises(ValueError, match="overflow float32"):
        kn.pairwise_distances(1e20 * np.eye(n_rows, dtype=np.float32), metric="sqeuclidean")
