"""These functions draw seeded samples, as sorted indices. Labels may be any sortable array."""

import numpy as np

from hybridnet_cli.runtime.arrays import Array


def sample(count: int, size: int, seed: int) -> Array:
    """Draw up to `size` of the indices below `count`."""
    shuffled = np.random.default_rng(seed).permutation(count)
    return np.sort(shuffled[:size])


def ranks_in_class(labels: Array, seed: int) -> tuple[Array, Array]:
    """Return each item's rank in a shuffle of its class, and the size of that class."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    return ranks_in_order(labels, shuffled)


def ranks_in_order(labels: Array, order: Array) -> tuple[Array, Array]:
    """Return each item's rank in its class when they come in this order, and that class's size."""
    by_class = order[np.argsort(labels[order], kind="stable")]
    _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)

    ranks = np.empty(len(labels), np.int64)
    ranks[by_class] = np.arange(len(labels)) - np.repeat(starts, sizes)
    class_sizes = np.empty(len(labels), np.int64)
    class_sizes[by_class] = np.repeat(sizes, sizes)
    return ranks, class_sizes


def stratified_sample(labels: Array, size: int, seed: int) -> Array:
    """Draw up to `size` indices, with the classes in proportion and, given room, none left out."""
    ranks, class_sizes = ranks_in_class(labels, seed)
    order = np.argsort(ranks / class_sizes, kind="stable")
    return np.sort(order[:size])


def even_sample(labels: Array, size: int, seed: int) -> Array:
    """Draw up to `size` indices, with equally many of each class as far as the classes allow."""
    ranks, _ = ranks_in_class(labels, seed)
    order = np.argsort(ranks, kind="stable")
    return np.sort(order[:size])
