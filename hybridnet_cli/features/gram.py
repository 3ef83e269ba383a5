"""A Gram matrix holds the products of all the pairs of normalised feature vectors."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hybridnet_cli.features.packed import PackedVectors
from hybridnet_cli.features.views import Layout, View
from hybridnet_cli.kernels.svm import SLAB_COLUMNS
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.threads import in_threads, limit_threads, thread_count

# Each thread holds a partial Gram matrix until it is added to the total. So many threads may always
# run, and more only while their matrices stay within this size.
ALWAYS_ALLOWED_THREADS = 4
MAX_PARTIAL_BYTES = 2**29


def gram_matrix(features: Array, layout: Layout) -> Array:
    """Return the float64 Gram matrix of dense features N×D."""
    gram = np.zeros((len(features), len(features)))
    for view, span in layout.placed_views:
        unscaled = _unscaled_gram(view, features[:, span])
        scales = view.scale_for(unscaled.diagonal())
        gram += unscaled * scales * scales[:, None]
    return gram


def gram_of_packed(vectors: PackedVectors) -> Array:
    """Return the float64 Gram matrix of packed feature vectors."""
    slab_numbers = range(len(vectors.packed.starts) - 1)
    return _sum_over_slabs(len(vectors), slab_numbers, read=vectors.dense_slab, convert=np.asarray)


def _unscaled_gram(view: View, values: Array) -> Array:
    """Return the Gram matrix of one view's values, after only the first step of normalising."""
    slabs = batches(view.size, SLAB_COLUMNS)
    return _sum_over_slabs(
        len(values), slabs, read=lambda columns: values[:, columns], convert=view.unscaled
    )


def _sum_over_slabs(
    count: int, slabs: Iterable[Any], read: Callable[..., Array], convert: Callable[[Array], Array]
) -> Array:
    """Add up the Gram matrices of slabs of columns, each of which `read` gives for `count` vectors.

    Most columns of counts are empty. Those are dropped before `convert` turns the rest into floats.
    """

    def gram_of_slab(slab: Any) -> Array:
        values = read(slab)
        is_used = values.max(axis=0) if values.dtype.kind == "u" else values.any(axis=0)
        dense = convert(values.take(np.flatnonzero(is_used), axis=1))
        return dense @ dense.T

    gram = np.zeros((count, count))
    max_threads = max(ALWAYS_ALLOWED_THREADS, MAX_PARTIAL_BYTES // gram.nbytes)
    with limit_threads(min(thread_count(), max_threads)):
        for partial_gram in in_threads(gram_of_slab, slabs):
            gram += partial_gram
    return gram
