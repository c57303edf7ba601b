"""Large blocks of queries take steps that small ones never do, and get the same bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import knn_native as kn
import oracle
from oracle import assert_neighbors, assert_same
from problems import PLAIN_METRICS, Problem, problems
from targets import on_each_isa

METRICS = ["euclidean", "manhattan", "cosine", "inner_product"]


def in_threes(index, Q, k):
    """Three queries share no tile of pairs, no cluster and no symmetry."""
    parts = [index.search(Q[at : at + 3], k) for at in range(0, len(Q), 3)]
    return tuple(map(np.vstack, zip(*parts, strict=True)))


def check_block(X, Q, metric, k, cut=None):
    def build():
        index = kn.Index(X[:cut], metric, n_jobs=1)
        index.add(X[len(index) :])
        return index

    expected = in_threes(kn.Index(X, metric), Q, 2 * k)
    assert_neighbors([part[-6:] for part in expected], Q[-6:], X, metric)
    radii = expected[0][:, k - 1]
    whole = radii != expected[0][:, -1]  # Otherwise ties go on past what was searched.
    inside = oracle.within(radii[whole, None], [part[whole] for part in expected], metric)
    for isa, index in on_each_isa(build).items():
        assert_same(index.search(Q, k), oracle.first(k, expected), isa)
        assert_same(index.radius_search(Q[whole], radii[whole]), inside, isa)


@pytest.mark.parametrize("spread", [1e-2, 1e-4, 1e-12])
@pytest.mark.parametrize("metric", METRICS)
def test_tight_clusters_with_stray_queries(metric, spread, rng):
    centres = rng.normal(size=(4, 24))
    values = centres[rng.integers(4, size=3300)] + spread * rng.normal(size=(3300, 24))
    values[::97] = rng.normal(size=(35, 24))
    values[[5, -5]] = 0
    check_block(values[:3000], values[3000:], metric, 7, cut=700)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_clusters_smaller_than_k_reach_into_the_next(metric, rng):
    centres = np.outer(np.arange(5) ** 2, rng.normal(size=16))
    X = np.repeat(centres, [900, 30, 900, 20, 900], axis=0) + 1e-3 * rng.normal(size=(2750, 16))
    Q = centres[rng.integers(5, size=300)] + rng.normal(size=(300, 16)) * rng.random((300, 1)) ** 8
    check_block(X, Q, metric, 40)


@pytest.mark.parametrize("stray", ["zero", "out_of_reach", "equal"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_queries_that_make_poor_pivots(metric, stray, rng):
    values = rng.normal(size=(3, 16))[np.arange(1700) % 3] + 1e-6 * rng.normal(size=(1700, 16))
    X, Q = values[:1500], values[1500:]
    if stray == "equal":  # Their cluster has no width.
        Q = Q[np.arange(200) % 3]
    else:  # Pivots are taken from the end.
        Q[[3, -4, -1]] *= 0 if stray == "zero" else 1e20
    check_block(X, Q, metric, 5)


@pytest.mark.parametrize("spread", [1e-2, 1e-5], ids=["fine codes serve", "and fail"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_wide_rows_that_differ_little_but_in_one_column(metric, spread, rng):
    values = spread * rng.normal(size=(760, 1027))
    values[:, 0] = rng.choice([-1, 1], 760)
    values[[5, -5]] = 0
    check_block(values[:700], values[700:], metric, 4)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1e200, "overflow")])
def test_a_bad_query_in_the_last_block_is_refused(value, cause, n_jobs, rng):
    Q = rng.normal(size=(3000, 12))
    index = kn.Index(Q[:100], n_jobs=n_jobs)
    Q[-1, -1] = value
    with pytest.raises(ValueError, match=f"Q .*{cause}"):
        index.search(Q, 1)
    with pytest.raises(ValueError, match=f"Q .*{cause}"):
        index.radius_search(Q, 1.0)


@settings(max_examples=25)
@given(problems(PLAIN_METRICS, st.integers(600, 2500), st.integers(11, 70)), st.integers(1, 300))
def test_drawn_problems_in_one_large_block(problem, k):
    problem = Problem(**vars(problem) | {"n_queries": 150})
    check_block(problem.X, problem.Q, problem.metric, k)


@pytest.mark.parametrize("side_by_side", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_many_copies_of_some_rows(metric, side_by_side, rng):
    distinct = rng.integers(-3, 4, (400, 14)) * rng.choice([-1.0, 1.0], (400, 14))
    X = np.repeat(distinct, [5000, *rng.integers(1, 20, 399)], axis=0)
    X = X if side_by_side else rng.permutation(X)
    index, Q = kn.Index(X, metric), distinct[:12]
    ranked = oracle.ranking(oracle.distances(Q, X, metric), metric)
    if metric == "cosine":  # The oracle rounds in another way.
        ranked = index.search(Q, len(X))
        assert_neighbors(ranked, Q, X, metric)
    for k in (1, 30, 6000):
        assert_same(index.search(Q, k), oracle.first(k, ranked))
        radius = ranked[0][0, k - 1]
        assert_same(index.radius_search(Q, radius), oracle.within(radius, ranked, metric))


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "inner_product"])
def test_threads_that_split_the_rows_find_each_copy_once(metric, rng):
    distinct = rng.integers(-2, 3, (5000, 256), dtype=np.int8)
    X, Q = distinct[rng.integers(5000, size=14_000)], distinct[:12]
    index = kn.Index(X[:11_000], metric, n_jobs=4)
    index.add(X[11_000:])
    ranked = oracle.ranking(oracle.distances(Q, X, metric), metric)
    assert_same(index.search(Q, 20), oracle.first(20, ranked))
    radii = ranked[0][:, 19]
    assert_same(index.radius_search(Q, radii), oracle.within(radii[:, None], ranked, metric))


@pytest.mark.parametrize("kind", ["copies", "clusters"])
def test_the_impostor_filter_holds_in_every_step(kind, rng):
    X = 10_000 * rng.integers(-9, 10, (4, 16))[np.arange(1200) % 4] + rng.integers(
        3, size=(1200, 16)
    )
    X = X[rng.integers(300, size=1200)] if kind == "copies" else X
    y = rng.integers(3, size=1200)
    D, same_class = oracle.distances(X, X, "sqeuclidean"), y[:, None] == y
    np.fill_diagonal(D, np.inf)
    pull = np.where(same_class, D, np.inf).min(axis=1, keepdims=True)
    push = np.maximum(1 + pull - D, 0)[~same_class]
    assert kn.lmnn_loss(np.eye(16), X, y, n_neighbors=1)[0] == (pull.sum() + push.sum()) / 2


def test_copies_take_no_codes(rng):
    X = rng.normal(size=(5000, 200))
    plain = kn.Index(X).nbytes
    assert kn.Index(X[rng.integers(50, size=5000)]).nbytes < plain - X.size * 0.9
    assert kn.Index(X[np.arange(5000) // 2]).nbytes < plain - X.size * 0.4


@pytest.mark.parametrize("columns", [63, 64, 65, 200, 32768])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "inner_product"])
def test_bytes_at_their_ends_equal_the_oracle(metric, dtype, columns, rng, isa):
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    X = rng.choice(ends, (9, columns)).astype(dtype)
    X[0], X[1] = ends
    assert_same(kn.Index(X, metric).search(X, 9), oracle.search(X, X, 9, metric))


@pytest.mark.parametrize(
    "kind", ["gaussian", "grid", "approaching", "heavy_tails", "tight_clusters"]
)
@pytest.mark.parametrize("metric", METRICS)
def test_rows_that_share_each_pair_keep_their_bits(metric, kind):
    problem = Problem(metric, kind, 2200, 0, 330, n_hostile=2)
    index = problem.index(n_jobs=3)
    # In another order, the rows are not taken for the index's own.
    expected = [part[::-1] for part in index.search(problem.X[::-1], 3)]
    assert_neighbors([part[:6] for part in expected], problem.X[:6], problem.X, metric)
    assert_same(index.search(problem.X, 3), expected)
    others = np.argsort(expected[1] == np.arange(2200)[:, None], axis=1, kind="stable")[:, :2]
    assert_same(index.search(None, 2), [np.take_along_axis(part, others, 1) for part in expected])


@pytest.mark.parametrize("metric", METRICS)
def test_rows_share_each_pair_on_every_target(metric, isa, rng):
    X = rng.integers(-2, 3, (2100, 200)).astype(np.float32)
    X[1000:] *= 50  # These serve the others' limits badly.
    index = kn.Index(X, metric)
    expected = [part[::-1] for part in index.search(X[::-1], 1)]
    assert_same(index.search(X, 1), expected)


@pytest.mark.parametrize("n_rows", [1100, 1600, 2600])
def test_rows_share_each_pair_in_any_number_of_blocks_and_threads(n_rows, rng):
    X = rng.integers(-2, 3, (n_rows, 400)).astype(np.float64)
    squares = np.square(X).sum(axis=1)
    exact = squares[:, None] + squares - 2 * X @ X.T  # Whole numbers do not round.
    np.fill_diagonal(exact, np.inf)
    expected = exact.min(axis=1, keepdims=True), exact.argmin(axis=1, keepdims=True)
    for n_jobs in (1, 40):  # So many threads leave some pieces of a block empty.
        assert_same(kn.Index(X, "sqeuclidean", n_jobs=n_jobs).search(None, 1), expected)


@pytest.mark.parametrize("count", [2, 32, 33, 100, 1024, 8192, 20_000])
@pytest.mark.parametrize("kind", ["spread", "ties", "outlier", "ends", "subnormal"])
def test_sorting_any_spread_of_values(kind, count, rng, isa):
    values = {
        "spread": lambda: rng.normal(size=count),
        "ties": lambda: rng.integers(-2, 3, count) * rng.choice([-1.0, 1.0], count),
        "outlier": lambda: np.append(1 + rng.integers(50, size=count - 1) * 2.0**-52, -1e9),
        "ends": lambda: rng.uniform(-1, 1, count) * np.finfo(float).max,
        "subnormal": lambda: rng.integers(1000, size=count) * 5e-324,
    }[kind]()[None]
    assert_same(kn.top_k(values, count), oracle.ranking(values))
