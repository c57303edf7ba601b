"""Kinds of data, each at any size that it allows."""

from collections.abc import Callable
from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np
import pytest
from numpy.random import Generator

from bench import data
from bench.data import Array
from bench.sweep import embeddings

Shape = tuple[int, int]

CLUSTERS = 50
COPIES = 50  # of each distinct row, on average, among duplicates


def gaussian(rng: Generator, shape: Shape) -> Array:
    return rng.standard_normal(shape, np.float32)


def _some_of(rng: Generator, shape: Shape, distinct: int) -> Array:
    return gaussian(rng, (distinct, shape[1]))[rng.integers(distinct, size=shape[0])]


def clustered(rng: Generator, shape: Shape) -> Array:
    return gaussian(rng, shape) + 4 * _some_of(rng, shape, CLUSTERS)


def tight_clusters(rng: Generator, shape: Shape) -> Array:
    """A cluster is narrower than one step of an 8-bit grid."""
    return gaussian(rng, shape) + 300 * _some_of(rng, shape, CLUSTERS // 10)


def heavy_tails(rng: Generator, shape: Shape) -> Array:
    """Log-normal, with a sigma of 2."""
    return np.exp(2 * gaussian(rng, shape))


def mixed_scales(rng: Generator, shape: Shape) -> Array:
    """The columns' scales span six powers of ten."""
    return gaussian(rng, shape) * (10 ** rng.uniform(-3, 3, shape[1])).astype(np.float32)


def correlated(rng: Generator, shape: Shape) -> Array:
    """Every column mixes the same three factors, and has a little noise of its own."""
    factors = gaussian(rng, (shape[0], 3)) @ gaussian(rng, (3, shape[1]))
    return factors + np.float32(0.01) * gaussian(rng, shape)


def outliers(rng: Generator, shape: Shape) -> Array:
    """One row in a thousand is a million times too large."""
    values = gaussian(rng, shape)
    values[::1000] *= 1e6
    return values


def mostly_zeros(rng: Generator, shape: Shape) -> Array:
    """About one value in twenty is set, and at least one in each row."""
    values, per_row = np.zeros(shape, np.float32), (shape[0], 1 + shape[1] // 20)
    places = rng.integers(shape[1], size=per_row)
    np.put_along_axis(values, places, rng.uniform(0.1, 1, per_row), axis=1)
    return values


def duplicates(rng: Generator, shape: Shape) -> Array:
    return _some_of(rng, shape, shape[0] // COPIES)


def _sample(rng: Generator, values: Array, shape: Shape) -> Array:
    return values[rng.choice(len(values), shape[0], replace=False)].astype(np.float32)


@cache
def _fashion_images() -> Array:
    return np.vstack(data.fashion_mnist())


def fashion(rng: Generator, shape: Shape) -> Array:
    return _sample(rng, _fashion_images(), shape) / np.float32(255)


def cifar(rng: Generator, shape: Shape) -> Array:
    return _sample(rng, np.vstack(data.cifar10()), shape) / np.float32(255)


def sentences(rng: Generator, shape: Shape) -> Array:
    if not embeddings.FILE.exists():
        pytest.skip("the sentence embeddings are absent: run python -m bench.sweep.embeddings")
    return _sample(rng, np.load(embeddings.FILE), shape)


class Kind(NamedTuple):
    make: Callable[[Generator, Shape], Array]
    fits_narrow_types: bool = True  # float16 and bytes keep its character
    samples: float = inf  # rows and queries together
    columns: int | None = None  # None: any number


KINDS = {
    "gaussian": Kind(gaussian),
    "clustered": Kind(clustered),
    "tight_clusters": Kind(tight_clusters, False),
    "heavy_tails": Kind(heavy_tails, False),
    "mixed_scales": Kind(mixed_scales, False),
    "outliers": Kind(outliers, False),
    "mostly_zeros": Kind(mostly_zeros),
    "duplicates": Kind(duplicates),
    "fashion": Kind(fashion, True, 70_000, 784),
    "cifar": Kind(cifar, True, 10_000, 3072),
    "sentences": Kind(sentences, True, *embeddings.SHAPE),
}
NAMED_KINDS = KINDS | {"correlated": Kind(correlated)}  # also those that are never drawn


def make(kind: str, shape: Shape, dtype: str) -> Array:
    """The same values on every call. Bytes are stretched over their whole range."""
    values = NAMED_KINDS[kind].make(np.random.default_rng(shape), shape)
    if dtype == "uint8":
        values -= values.min()
    if dtype in ("uint8", "int8"):
        values = np.rint(values * (np.iinfo(dtype).max / np.abs(values).max()))
    return values.astype(dtype, copy=False)
