"""The named cases, each with its own floor."""

from functools import cache, partial

import numpy as np
import pytest

import knn_native as kn
from bench import oracle, peers
from bench.harness import OURS, Case
from bench.sweep import racing
from bench.sweep.cells import Cell

FAISS, SKLEARN, TREE = "faiss-cpu", "scikit-learn", "cKDTree"


def case_of(title, cell, floor, aim=None):
    return Case(f"{title}: {cell}", floor, aim, enough_seconds=racing.ENOUGH_SECONDS)


def flat_index(rows):
    import faiss

    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(rows)
    return index


@pytest.mark.parametrize("side", [OURS, FAISS])
@pytest.mark.parametrize(
    ("cell", "floor"),
    [(Cell("gaussian", 100_000, 128, 50, 10), 8), (Cell("gaussian", 1000, 16, 2000, 10), 1)],
    ids=str,
)
def test_one_query_at_a_time(race, cell, floor, side):
    rows, queries = racing.arrays(cell)
    index = kn.Index(rows) if side == OURS else flat_index(rows)
    singles = list(queries[:, None])
    answers = race(
        case_of("One at a time", cell, floor),
        lambda: [index.search(query, cell.k) for query in singles],
    )
    racing.check(race, cell, tuple(map(np.vstack, zip(*answers, strict=True))))


@pytest.mark.parametrize("side", [OURS, TREE])
@pytest.mark.parametrize(
    "cell",
    [
        Cell("gaussian", 2000, 2, 2000, 10, "float64"),
        Cell("gaussian", 2_000_000, 2, 100_000, 10, "float64"),
        Cell("gaussian", 2_000_000, 3, 1000, 1, "float64"),
        Cell("gaussian", 200_000, 3, 100_000, 1),
        Cell("heavy_tails", 200_000, 3, 20_000, 10, "float64"),
        Cell("tight_clusters", 200_000, 4, 20_000, 10, "float64", "manhattan"),
        Cell("gaussian", 500_000, 6, 20_000, 10, "float64"),
        Cell("mixed_scales", 500_000, 8, 50_000, 10, "float64"),
        Cell("gaussian", 2_000_000, 10, 2000, 10, "float64"),
    ],
    ids=str,
)
def test_few_columns(race, cell, side):
    racing.race_cell(race, cell, case_of("Few columns", cell, 2))


@pytest.mark.parametrize("side", [OURS, TREE])
@pytest.mark.parametrize(
    "cell",
    [
        Cell("correlated", 1_000_000, 12, 50_000, 10, "float64"),
        Cell("correlated", 1_000_000, 12, 1, 10, "float64"),
        Cell("correlated", 1_000_000, 12, 50, 10),
        Cell("correlated", 200_000, 40, 50_000, 5),
        Cell("mixed_scales", 300_000, 20, 30_000, 5),
    ],
    ids=str,
)
def test_few_directions(race, cell, side):
    racing.race_cell(race, cell, case_of("Few directions", cell, 1))


@pytest.mark.parametrize("side", [OURS, TREE])
@pytest.mark.parametrize("cell", [Cell("correlated", 1_000_000, 12, 10_000, 10)], ids=str)
def test_few_directions_one_query_at_a_time(race, cell, side):
    """Building counts, since ours gains its tree on the way."""
    rows, queries = racing.arrays(cell)

    def run():
        search = kn.Index(rows).search if side == OURS else peers.build(side, rows, cell.metric)
        return [search(query, cell.k) for query in queries[:, None]]

    answers = race(case_of("Few directions, one at a time", cell, 1), run)
    if side == OURS:
        racing.check(race, cell, tuple(map(np.vstack, zip(*answers, strict=True))))


DEFEAT_THE_SCREEN = [
    Cell("tight_clusters", 50_000, 128, 1000, 10),
    Cell("heavy_tails", 50_000, 128, 1000, 10),
    Cell("mixed_scales", 50_000, 128, 1000, 10),
    Cell("outliers", 50_000, 128, 1000, 10),
    Cell("tight_clusters", 10_000, 768, 1000, 10, metric="cosine"),
    Cell("tight_clusters", 50_000, 128, 400, 10, metric="manhattan"),
    Cell("heavy_tails", 50_000, 128, 400, 10, metric="manhattan"),
    Cell("mixed_scales", 50_000, 128, 400, 10, metric="manhattan"),
]
LARGE_K = [
    Cell("gaussian", 100_000, 16, 500, 2000),
    Cell("gaussian", 100_000, 128, 500, 2000),
    Cell("fashion", 25_000, 784, 500, 2000),
    Cell("sentences", 4000, 384, 1000, 2000, metric="cosine"),
]


@pytest.mark.parametrize(("cell", "side"), racing.with_sides(DEFEAT_THE_SCREEN))
def test_hard_to_screen(race, cell, side):
    racing.race_cell(race, cell, case_of("Hard to screen", cell, 1, 2))


@pytest.mark.parametrize(("cell", "side"), racing.with_sides(LARGE_K))
def test_large_k(race, cell, side):
    racing.race_cell(race, cell, case_of("Large k", cell, 1.5))


@cache
def radius_of(cell):
    """Holds about k rows, and passes between two of them."""
    return float(np.median(np.sort(racing.truth_of(cell)[1])[:, cell.k : cell.k + 2]))


def counts_within(side, rows, queries, radius):
    """The peers do not sort what they find."""
    if side == OURS:
        return np.diff(kn.Index(rows).radius_search(queries, radius)[0])
    if side == FAISS:
        return np.diff(flat_index(rows).range_search(queries, radius**2)[0])
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(radius=radius, n_jobs=-1).fit(rows)
    return np.array([len(found) for found in model.radius_neighbors(queries)[1]])


@pytest.mark.parametrize("side", [OURS, FAISS, SKLEARN])
@pytest.mark.parametrize(
    "cell",
    [
        Cell("gaussian", 100_000, 3, 5000, 20),
        Cell("gaussian", 100_000, 16, 2000, 20),
        Cell("gaussian", 50_000, 128, 2000, 20),
        Cell("clustered", 50_000, 128, 2000, 500),
        Cell("fashion", 20_000, 784, 1000, 20),
    ],
    ids=str,
)
def test_radius(race, cell, side):
    radius = radius_of(cell)
    search = partial(counts_within, side, *racing.arrays(cell), radius)
    counts = race(case_of("Radius", cell, 3), search)
    sample, truth = racing.truth_of(cell)
    slack = 0 if side == OURS else 2
    np.testing.assert_allclose(counts[sample], (truth <= radius).sum(axis=1), rtol=0, atol=slack)


@pytest.mark.parametrize("side", [OURS, FAISS])
@pytest.mark.parametrize(
    "cell",
    [
        Cell("gaussian", 30_000, 16, 0, 10),
        Cell("gaussian", 20_000, 128, 0, 10),
        Cell("fashion", 8000, 784, 0, 10),
        Cell("sentences", 5000, 384, 0, 15, metric="cosine"),
    ],
    ids=str,
)
def test_every_row_against_the_others(race, cell, side):
    rows, _ = racing.arrays(cell)
    case = case_of("Every row", cell, 5)
    if side == OURS:
        indices = race(case, lambda: kn.Index(rows, cell.metric).search(None, cell.k))[1]
    else:
        indices = race(case, lambda: peers.search(side, rows, rows, cell.metric, cell.k + 1))[:, 1:]
    sample = oracle.sample(len(rows))
    truth = oracle.true_distances(rows, rows[sample], cell.metric)
    truth[np.arange(len(sample)), sample] = np.inf
    oracle.check_neighbours(truth, indices[sample], cell.k, 1e-10 if side == OURS else 1e-3)


@pytest.mark.parametrize("side", [OURS, FAISS])
@pytest.mark.parametrize("cell", [Cell("gaussian", 10_000, 128, 100, 10)], ids=str)
def test_one_add_at_a_time(race, cell, side):
    rows, queries = racing.arrays(cell)

    def add_and_search():
        index = kn.Index(rows[:1]) if side == OURS else flat_index(rows[:1])
        for row in rows[1:, None]:
            index.add(row)
        return index.search(queries, cell.k)

    racing.check(race, cell, race(case_of("An add for each row", cell, None), add_and_search))
