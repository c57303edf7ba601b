"""Rows that vary in few directions gain a tree once enough is searched, and no result changes."""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import knn_native as kn
from oracle import assert_neighbors, assert_same
from problems import DTYPES
from targets import on_each_isa


def flat_rows(n_features, dtype="float32", n_rows=12_000, n_queries=8000):
    """Rows and queries close to one tilted plane."""
    rng = np.random.default_rng(n_features)
    values = rng.uniform(size=(n_rows + n_queries, 2)) @ rng.uniform(1, 60, (2, n_features))
    values = (values + rng.uniform(0, 0.01, values.shape)).astype(dtype)
    return values[:n_rows], values[n_rows:]


def without_tree(X, metric="euclidean"):
    shared = X.view()
    shared.flags.writeable = False
    return kn.Index(shared, metric, copy=False)


def with_tree(X, Q, metric="euclidean"):
    index = kn.Index(X, metric, device="cpu")
    before = index.nbytes
    index.search(Q, 1)
    assert index.nbytes > before
    return index


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("n_features", [13, 17, 24, 41])
def test_the_same_bits_as_the_codes(n_features, metric):
    X, Q = flat_rows(n_features)
    X[7] = Q[3] = 0
    coded, few = without_tree(X, metric), Q[:100]
    nearest = coded.search(few, 10)
    assert_neighbors([part[:9] for part in nearest], few[:9], X, metric)
    radii = nearest[0][:, 4]
    for isa, index in on_each_isa(lambda: with_tree(X, Q, metric)).items():
        assert_same(index.search(few, 10), nearest, isa)
        assert_same(index.search(few[:1], 300), coded.search(few[:1], 300), isa)
        assert_same(index.radius_search(few, radii), coded.radius_search(few, radii), isa)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_stored_type_at_the_most_columns(dtype):
    X, Q = flat_rows(64, dtype, n_rows=30_000)
    assert_same(with_tree(X, Q).search(Q[:200], 5), without_tree(X).search(Q[:200], 5))


@pytest.mark.parametrize("k", [1, 10, 500])
def test_queries_unlike_the_rows(k):
    X, Q = flat_rows(24)
    unlike = np.random.default_rng(0).permuted(Q[:300], axis=0)
    assert_same(with_tree(X, Q).search(unlike, k), without_tree(X).search(unlike, k))


def test_own_rows_beside_a_segment_without_a_tree():
    X, Q = flat_rows(40)
    index = kn.Index(X)
    assert_same(index.search(None, 3), without_tree(X).search(None, 3))
    index.add(Q[:500])
    assert_same(index.search(None, 3), without_tree(np.vstack([X, Q[:500]])).search(None, 3))


def test_single_queries_from_many_threads_earn_the_tree():
    X, Q = flat_rows(20, n_queries=1500)
    index = kn.Index(X, device="cpu")
    before = index.nbytes
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda query: index.search(query, 4), Q[:, None]))
    assert index.nbytes > before
    assert_same(tuple(map(np.vstack, zip(*found, strict=True))), without_tree(X).search(Q, 4))
    assert pickle.loads(pickle.dumps(index)).nbytes == before


def test_no_tree_for_few_queries_or_read_only_rows_or_rows_that_vary_every_way():
    X, Q = flat_rows(20)
    noise = np.random.default_rng(0).standard_normal(X.shape)
    for index, queries in (kn.Index(X), Q[:100]), (without_tree(X), Q), (kn.Index(noise), noise):
        before = index.nbytes
        index.search(queries, 1)
        assert index.nbytes == before


def test_no_tree_for_rows_that_are_mostly_copies():
    X, Q = flat_rows(20)
    index = kn.Index(np.tile(X, (6, 1)))
    before = index.nbytes
    index.search(np.tile(Q, (6, 1)), 1)
    assert index.nbytes == before


def test_empty_and_refused_searches_earn_no_tree():
    X, Q = flat_rows(20)
    index = kn.Index(X, device="cpu")
    before = index.nbytes
    for _ in range(1000):
        index.search(Q[:0], 1)
    Q[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        index.search(Q, 1)
    assert index.nbytes == before


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_no_tree_for_a_shared_memory_map(mode, tmp_path):
    X, Q = flat_rows(20)
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode=mode)
    index = kn.Index(mapped, copy=False, device="cpu")
    before = index.nbytes
    index.search(Q, 1)
    assert index.nbytes == before
    assert mapped.flags.writeable == (mode != "r")


def test_a_deep_tree_of_one_hot_columns():
    rng = np.random.default_rng(0)
    X = 50 * np.eye(64, dtype="float32")[rng.integers(0, 64, 100_000)]
    X[:, 0] = rng.random(len(X))
    Q = X[:3000] + 1e-3
    assert_same(with_tree(X, X[:20_000]).search(Q, 5), without_tree(X).search(Q, 5))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan keeps freed memory")
def test_long_blocks_that_return_to_the_codes_keep_to_the_work_space(run_python):
    script = """
        import numpy as np
        import knn_native as kn

        def kilobytes(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0])

        rng = np.random.default_rng(0)
        X = rng.uniform(size=(35_000, 2)) @ rng.uniform(1, 60, (2, 64))
        index = kn.Index(X, n_jobs=16, device="cpu")
        index.search(X[:8000], 1)
        unlike = rng.permuted(X, axis=0)
        with open("/proc/self/clear_refs", "w") as peak:
            peak.write("5")
        before = kilobytes("VmRSS:")
        index.search(unlike, 16)
        print(kilobytes("VmHWM:") - before)
    """
    assert int(run_python(script)) < 160_000  # 8 MB a thread, the output and some slack.
