"""Rows of few columns go into a tree, which gives the same bits as the screens."""

import sys

import numpy as np
import pytest

import knn_native as kn
import oracle
from oracle import assert_neighbors, assert_same
from problems import DTYPES, KINDS, Problem
from targets import on_each_isa

TREE_METRICS = ["euclidean", "sqeuclidean", "manhattan", "cosine"]


def widened(rows):
    """Zero columns change no distance, and make the rows too wide for a tree."""
    return np.pad(rows, [(0, 0), (0, 65 - rows.shape[1])])


def check_against_screens(problem, ks=(1, 10, 200)):
    X, Q, metric = problem.X, problem.Q, problem.metric
    ranked = kn.Index(widened(X), metric).search(widened(Q), max(ks))
    radii = ranked[0][:, 4]
    inside = kn.Index(widened(X), metric).radius_search(widened(Q), radii)
    for isa, index in on_each_isa(problem.index).items():
        for k in ks:
            assert_same(index.search(Q, k), oracle.first(k, ranked), isa)
        assert_same(index.radius_search(Q, radii), inside, isa)
    return ranked


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", TREE_METRICS)
def test_each_kind_of_data(metric, kind):
    for n_features, dtype in (1, "float32"), (2, "float64"), (3, "float32"):
        problem = Problem(metric, kind, 3000, 9, n_features, dtype, n_hostile=2, seed=n_features)
        assert_neighbors(check_against_screens(problem), problem.Q, problem.X, metric)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_each_stored_type(metric, dtype):
    check_against_screens(Problem(metric, "gaussian", 5000, 9, 4, dtype, scale=20))


@pytest.mark.parametrize("scale", [1e-320, 1e-161, 1e120])
def test_sums_that_underflow_or_are_huge(scale):
    for metric in TREE_METRICS:
        check_against_screens(Problem(metric, "gaussian", 2000, 9, 2, "float64", scale))


@pytest.mark.parametrize(
    ("n_rows", "n_features"), [(70_000, 5), (70_000, 7), (110_000, 9), (300_000, 10)]
)
def test_trees_built_on_several_threads(n_rows, n_features):
    problem = Problem("euclidean", "gaussian", n_rows, 6, n_features)
    expected = kn.Index(widened(problem.X)).search(widened(problem.Q), 10)
    assert_same(kn.Index(problem.X, n_jobs=3).search(problem.Q, 10), expected)


@pytest.mark.parametrize("kind", ["gaussian", "duplicates", "all_equal", "sparse"])
def test_own_rows_across_segments_with_and_without_trees(kind):
    X = Problem(kind=kind, n_rows=40_100, n_features=2).X
    index = kn.Index(X[:40_000])
    index.add(X[40_000:])
    assert_same(index.search(None, 3), kn.Index(widened(X)).search(None, 3))


@pytest.mark.parametrize("kind", ["gaussian", "duplicates", "sparse"])
@pytest.mark.parametrize(("n_rows", "n_features"), [(300, 2), (20_000, 7)])
def test_more_queries_than_walk_together(n_rows, n_features, kind):
    check_against_screens(Problem("euclidean", kind, n_rows, 400, n_features), ks=(1, 4, 40))


@pytest.mark.parametrize("n_features", range(8, 17))
def test_wider_rows_that_vary_in_few_columns(n_features):
    rng = np.random.default_rng(n_features)
    scales = rng.permutation(np.r_[1, 1, 1, np.full(n_features - 3, 0.003)])
    for metric, dtype in ("euclidean", "float32"), ("manhattan", "float64"):
        problem = Problem(metric, "gaussian", 3000, 9, n_features, dtype)
        problem.X[:] *= scales
        problem.Q[:] *= scales
        check_against_screens(problem)


@pytest.mark.parametrize("n_zero", [3, 700, 1000])
def test_zero_rows_are_at_cosine_distance_one(n_zero):
    rng = np.random.default_rng(n_zero)
    X, Q = rng.standard_normal((1000, 3)), rng.standard_normal((6, 3))
    X[rng.permutation(1000)[:n_zero]] = Q[2] = 0
    index, screened = kn.Index(X, "cosine"), kn.Index(widened(X), "cosine")
    for k in 1, 5, 400, 1000:
        assert_same(index.search(Q, k), screened.search(widened(Q), k))
    for radius in 0.99, 1:
        assert_same(index.radius_search(Q, radius), screened.radius_search(widened(Q), radius))


def test_more_ties_than_a_list_holds():
    """From this far away, rows that differ are at one distance."""
    X = np.random.default_rng(0).standard_normal((5000, 2))
    Q = np.array([[1e14, 0], [0, -1e16], [1e20, 1e20]])
    for k in 1, 3, 100:
        assert_same(kn.Index(X).search(Q, k), kn.Index(widened(X)).search(widened(Q), k))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_cells_too_large_to_gather(metric, dtype):
    """Two values fill a cell each, beside rare rows that the sample for the cuts misses."""
    rng = np.random.default_rng(0)
    problem = Problem(metric, "gaussian", 60_000, 12, 3, dtype, scale=20)
    common = rng.random(60_000) < 0.998
    problem.X[common] = problem.Q[rng.integers(2, size=common.sum())]
    check_against_screens(problem)
    index, everything = problem.index(), kn.Index(widened(problem.X), metric)
    assert_same(
        index.search(problem.Q[:1], 60_000), everything.search(widened(problem.Q[:1]), 60_000)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_equal_rows_are_not_copied_while_building(run_python):
    script = """
        import numpy as np
        import knn_native as kn

        def peak_kilobytes():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

        X = np.broadcast_to(np.ones(8), (2_000_000, 8))
        before = peak_kilobytes()
        kn.Index(X, copy=False, n_jobs=2, device="cpu")
        print(peak_kilobytes() - before)
    """
    assert int(run_python(script)) < 64_000  # Half of one copy.
