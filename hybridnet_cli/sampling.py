"""Seeded samples and splits. Labels are any sortable array; results are sorted row numbers."""

import re
from collections.abc import Iterable

import numpy as np

from hybridnet_cli.arrays import Array

LEAST_A_CLASS = 4


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts `2` before `10`, the same way in every locale."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def encode_labels(
    names: Iterable[str], classes: list[str] | None = None
) -> tuple[Array, list[str]]:
    """Indexes into the classes, −1 for the empty name, and the classes: by default, all named."""
    names = list(names)
    if classes is None:
        classes = sorted(set(names) - {""}, key=natural_key)
    index = {name: number for number, name in enumerate(classes)}
    return np.fromiter((index.get(name, -1) for name in names), np.int32, len(names)), classes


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


def hold_out(labels: Array, share: float, seed: int) -> tuple[Array, Array]:
    """Rows to train on and rows to test on. A class of two or more has a row in each."""
    ranks, totals = ranks_in_class(labels, seed)
    held = ranks < np.minimum(np.maximum(np.rint(share * totals), 1), totals - 1)
    return np.flatnonzero(~held), np.flatnonzero(held)


def folds(labels: Array, count: int, seed: int) -> list[tuple[Array, Array]]:
    """Stratified folds, as rows to train on and rows to test on. A lone row is never tested."""
    ranks, totals = ranks_in_class(labels, seed)
    fold = np.where(totals > 1, ranks % count, -1)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(fold.max() + 1)]


def telling_sample(labels: Array, size: int, seed: int) -> Array:
    """Up to `size` rows. Of many classes only some are taken, so that each keeps a few."""
    if len(labels) <= size:
        return np.arange(len(labels))
    sizes = np.bincount(labels)
    classes = np.flatnonzero(sizes > (np.count_nonzero(sizes > 1) > 1))
    classes = classes[sample(len(classes), max(2, size // LEAST_A_CLASS), seed)]
    rows = np.flatnonzero(np.isin(labels, classes))
    return rows[stratified_sample(labels[rows], size, seed)]


def class_weights(labels: Array, balance: bool) -> Array:
    """float32, by class index; 1 on average over the rows."""
    sizes = np.bincount(labels)
    return (sizes.mean() / sizes if balance else np.ones(len(sizes))).astype(np.float32)
