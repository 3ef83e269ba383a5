"""Gram matrices: the products of all pairs of normalised rows."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hybridnet_cli.features.packed import PackedVectors
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels.svm import SLAB_COLUMNS
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.threads import in_threads, limit_threads, thread_count

PRODUCTS_BYTES = 2**29  # Threads beyond four hold at most this much in unsummed products.


def gram_matrix(rows: Array, layout: Layout) -> Array:
    """The Gram matrix of dense rows N×D."""
    gram = np.zeros((len(rows), len(rows)))
    for view, span in layout.placed_views:
        values, slabs = rows[:, span], batches(view.size, SLAB_COLUMNS)
        part = _sum_of_products(len(rows), lambda slab, v=values: v[:, slab], slabs, view.unscaled)
        scales = view.scale(part.diagonal())
        gram += part * scales * scales[:, None]
    return gram


def gram_of_packed(rows: PackedVectors) -> Array:
    slabs = range(len(rows.packed.starts) - 1)
    return _sum_of_products(len(rows), rows.dense_slab, slabs, np.asarray)


def _sum_of_products(
    count: int, read: Callable[..., Array], slabs: Iterable[Any], convert: Callable[[Array], Array]
) -> Array:
    """Multiply a slab of columns at a time. Most columns of counts are empty, and are skipped."""

    def product(slab: Any) -> Array:
        values = read(slab)
        used = values.max(axis=0) if values.dtype.kind == "u" else values.any(axis=0)
        dense = convert(values.take(np.flatnonzero(used), axis=1))
        return dense @ dense.T

    gram = np.zeros((count, count))
    with limit_threads(min(thread_count(), max(4, PRODUCTS_BYTES // gram.nbytes))):
        for part in in_threads(product, slabs):
            gram += part
    return gram
