"""Seeded samples of rows. Labels are any sortable array; results are sorted row numbers."""

import numpy as np

from hybridnet_cli.runtime.arrays import Array


def sample(count: int, size: int, seed: int) -> Array:
    """Up to `size` of `count` rows."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:size])


def ranks_in_class(labels: Array, seed: int) -> tuple[Array, Array]:
    """Each row's place in a shuffle of its class, and the size of that class."""
    return ranks_in_order(labels, np.random.default_rng(seed).permutation(len(labels)))


def ranks_in_order(labels: Array, order: Array) -> tuple[Array, Array]:
    """Each row's place in its class when rows come in this order, and the size of that class."""
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    ranks, totals = np.empty((2, len(labels)), np.int64)
    ranks[order] = np.arange(len(labels)) - np.repeat(starts, sizes)
    totals[order] = np.repeat(sizes, sizes)
    return ranks, totals


def stratified_sample(labels: Array, size: int, seed: int) -> Array:
    """Up to `size` rows, with classes in proportion and, if there is room, none left out."""
    ranks, totals = ranks_in_class(labels, seed)
    return np.sort(np.argsort(ranks / totals, kind="stable")[:size])


def even_sample(labels: Array, size: int, seed: int) -> Array:
    """Up to `size` rows, with as many of each class as it has, up to an equal share."""
    return np.sort(np.argsort(ranks_in_class(labels, seed)[0], kind="stable")[:size])
