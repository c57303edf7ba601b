"""Full distance matrices: beside the peers, and beside the textbook forms in NumPy."""

import numpy as np
import pytest

import knn_native as kn
from bench import data, oracle, peers
from bench.harness import OURS, Case, peak_rate

PEAK_STEPS = {
    ("euclidean", "float32"): "fma32",
    ("euclidean", "float64"): "fma64",
    ("euclidean", "uint8"): "dot8",
    ("manhattan", "float32"): "l1_32",
    ("manhattan", "float64"): "l1_64",
}
DIRECT_L1 = ["torch", "scikit-learn", "scipy"]
PRODUCTS = ["numpy", "torch", "scikit-learn"]


def matrices(metric, data_set, n_rows, sides, *, floor, aim):
    return [
        pytest.param(metric, data_set, n_rows, floor, aim, side, id=f"{metric}-{data_set}-{side}")
        for side in [OURS, *sides]
    ]


MATRICES = [
    *matrices("euclidean", "gauss16", 20_000, ["faiss-cpu", *PRODUCTS], floor=1, aim=1.5),
    *matrices("euclidean", "gauss128", 20_000, ["faiss-cpu", *PRODUCTS], floor=1, aim=1.5),
    *matrices("euclidean", "cifar", 5000, ["faiss-cpu", *PRODUCTS], floor=1, aim=1.5),
    *matrices("euclidean", "double768", 5000, PRODUCTS, floor=1, aim=1.5),
    *matrices("euclidean", "fashion_bytes", 5000, ["faiss-cpu", *PRODUCTS], floor=1, aim=1.5),
    *matrices("manhattan", "gauss128", 40_000, ["faiss-cpu", *DIRECT_L1], floor=2, aim=3),
    *matrices("manhattan", "cifar", 2000, ["faiss-cpu", *DIRECT_L1], floor=2, aim=3),
    *matrices("manhattan", "double128", 10_000, DIRECT_L1, floor=6, aim=10),
]


def time_and_check(race, case, peer, rows, queries, metric):
    def compute():
        if race.side == OURS:
            return kn.pairwise_distances(queries, rows, metric)
        return peer(*(x.astype(np.float32) if x.itemsize == 1 else x for x in (rows, queries)))

    # Only the sample outlives a round, so that the next round can have the same pages.
    sample = oracle.sample(len(queries))
    found = race(case, lambda: compute()[sample])
    exact = 1e-5 if rows.dtype == np.float32 else 1e-12
    truth = oracle.true_distances(rows, queries[sample], metric)
    np.testing.assert_allclose(found, truth, rtol=exact if race.side == OURS else 1e-2)


@pytest.mark.parametrize(("metric", "data_set", "n_rows", "floor", "aim", "side"), MATRICES)
def test_matrix(race, metric, data_set, n_rows, floor, aim, side):
    rows, queries = data.split(data_set)
    rows, queries = rows[:n_rows], queries[: 1000 if metric == "manhattan" else 5000]
    title = f"{data.METRIC_TITLES[metric]} matrix, {data.describe(data_set, rows)}"
    rate = peak_rate(PEAK_STEPS[metric, rows.dtype.name])
    case = Case(title, floor, aim, rows.size * len(queries) / rate)
    time_and_check(
        race, case, lambda x, q: peers.MATRICES[side](x, q, metric), rows, queries, metric
    )


def two_loops(rows, queries):
    return np.array([[np.sqrt(np.square(query - row).sum()) for row in rows] for query in queries])


def one_loop(rows, queries):
    return np.array([np.sqrt(np.square(query - rows).sum(axis=1)) for query in queries])


def no_loop(rows, queries):
    return peers.MATRICES["numpy"](rows, queries, "euclidean")


@pytest.mark.parametrize("side", [OURS, "numpy"])
@pytest.mark.parametrize("form", [two_loops, one_loop, no_loop])
def test_textbook(race, form, side):
    rows, queries = (images[:500] for images in data.split("cifar"))
    case = Case(f"Textbook L2, {form.__name__.replace('_', ' ')}, 500 x 500 CIFAR-10 images")
    time_and_check(race, case, form, rows, queries, "euclidean")
