"""A cell is one search: its data, shape, dtype, metric and k. This draws cells and picks peers."""

import re
from dataclasses import astuple, dataclass
from itertools import cycle, islice

import numpy as np
from numpy.random import Generator

from bench.peers import FEW
from bench.sweep.kinds import KINDS

DTYPES = {"float32": 0.5, "float64": 0.2, "float16": 0.1, "uint8": 0.15, "int8": 0.05}
METRICS = {
    "euclidean": 0.45,
    "cosine": 0.2,
    "manhattan": 0.2,
    "inner_product": 0.1,
    "mahalanobis": 0.05,
}
MAX_VALUES = 20_000_000  # making and checking more would take longer than the race
MAX_PEER_SECONDS = 0.3
LARGE_PEER_SECONDS = 0.03
MAX_TREE_COLUMNS = 64
CONTENDER = 3  # a peer is timed if its guessed seconds are within this factor of the best guess

NAME = re.compile(r"(\w+)-(\d+)x(\d+)-q(\d+)-k(\d+)-(\w+)-(\w+)")


@dataclass(frozen=True)
class Cell:
    kind: str
    rows: int
    columns: int
    queries: int
    k: int
    dtype: str = "float32"
    metric: str = "euclidean"

    def __str__(self) -> str:
        return "{}-{}x{}-q{}-k{}-{}-{}".format(*astuple(self))

    @classmethod
    def named(cls, name: str) -> "Cell":
        if not (match := NAME.fullmatch(name)):
            raise ValueError(f"{name!r} is not a name like {cls('gaussian', 1000, 16, 50, 10)}")
        kind, rows, columns, queries, k, dtype, metric = match.groups()
        return cls(kind, int(rows), int(columns), int(queries), int(k), dtype, metric)

    @property
    def counts_building(self) -> bool:
        return self.queries >= FEW

    def peers(self) -> list[str]:
        """The peers that could be the fastest, the likeliest first."""
        guesses = _guess_seconds(self)
        limit = CONTENDER * min(guesses.values()) + 0.002
        return [peer for peer in sorted(guesses, key=guesses.__getitem__) if guesses[peer] <= limit]


def _guess_seconds(cell: Cell) -> dict[str, float]:
    """Rough times on two cores of each peer that has the metric and keeps the precision.

    They cap a cell's work and leave out hopeless peers. No reported figure comes from them.
    """
    is_double, is_l1 = cell.dtype == "float64", cell.metric == "manhattan"
    pairs, values = cell.rows * cell.queries, cell.rows * cell.columns
    products = pairs * cell.columns * (1 + is_double) / 1.2e11
    passes = values * (1 + is_double) / 2e9
    selecting = cell.queries * cell.k * np.log(2 + cell.rows / cell.k) * 2e-8
    guesses = {
        "faiss-cpu": products * (8 if is_l1 else 1) + pairs * 3e-10,
        "scikit-learn-intelex": products * (3 if is_l1 else 1.7) + pairs * 3e-10,
        "scikit-learn": products * (25 if is_l1 else 1.3) + pairs * 8e-10,
        "torch": products * (20 if is_l1 else 1.3) + pairs * 1.5e-9,
    }
    guesses = {peer: seconds + passes + selecting for peer, seconds in guesses.items()}
    if cell.columns <= MAX_TREE_COLUMNS:
        guesses["cKDTree"] = _guess_tree_seconds(cell) + selecting
    if is_double:
        del guesses["faiss-cpu"]
    if cell.metric == "inner_product":
        return {peer: guesses[peer] for peer in ("faiss-cpu", "torch") if peer in guesses}
    return guesses


def _guess_tree_seconds(cell: Cell) -> float:
    # Few of the mixed scales are large enough to matter, so a tree sees fewer dimensions.
    is_flat = cell.kind == "mixed_scales" and cell.metric != "mahalanobis"
    dimensions = 4 if cell.kind == "correlated" else cell.columns / 5 if is_flat else cell.columns
    growth = 2.4 if cell.metric == "manhattan" else 1.9
    reachable = cell.rows / 25 if cell.kind == "clustered" else cell.rows
    visited = min(reachable, 8 * (cell.k + 5) ** 0.6 * growth**dimensions)
    building = cell.rows * (2e-7 + cell.columns * 1e-8) * cell.counts_building
    return float(building + cell.queries * visited * (cell.columns + 10) * 3e-10)


def _size(rng: Generator, least: int, most: int) -> int:
    """Log-uniform, with one draw in twelve on each end."""
    return round(least * (most / least) ** np.clip(rng.uniform(-0.1, 1.1), 0, 1))


def _pick(rng: Generator, shares: dict[str, float]) -> str:
    return str(rng.choice(list(shares), p=list(shares.values())))


def _is_possible(cell: Cell) -> bool:
    kind = KINDS[cell.kind]
    is_narrow = cell.dtype not in ("float32", "float64")
    if is_narrow and (not kind.fits_narrow_types or cell.columns < 4):
        return False
    if cell.metric == "mahalanobis":  # the peers need a covariance that float32 can factor
        is_singular = kind.columns or cell.kind in ("duplicates", "tight_clusters", "outliers")
        if is_singular or not cell.columns <= min(cell.rows / 10, 512):
            return False
    return cell.k <= cell.rows and cell.rows + cell.queries <= kind.samples


def _fits(cell: Cell, least_seconds: float) -> bool:
    is_small = (cell.rows + cell.queries) * cell.columns <= MAX_VALUES
    return is_small and least_seconds <= min(_guess_seconds(cell).values()) <= MAX_PEER_SECONDS


def _draw_one(rng: Generator, kind: str, least_seconds: float) -> Cell:
    while True:
        rows, columns = _size(rng, 100, 2_000_000), KINDS[kind].columns or _size(rng, 2, 4096)
        queries, k = _size(rng, 1, 100_000), _size(rng, 1, 2000)
        cell = Cell(kind, rows, columns, queries, k, _pick(rng, DTYPES), _pick(rng, METRICS))
        if _is_possible(cell) and _fits(cell, least_seconds):
            return cell


def draw(seed: int, count: int) -> list[Cell]:
    """The kinds take turns. Every other cell is large, because most free draws are tiny."""
    rng = np.random.default_rng(seed)
    turns = zip(cycle(KINDS), cycle([0, LARGE_PEER_SECONDS]))
    return [_draw_one(rng, *turn) for turn in islice(turns, count)]
