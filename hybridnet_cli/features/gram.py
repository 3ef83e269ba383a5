"""Gram matrices: the products of all pairs of normalised rows, as float64 N×N.

The Gram matrix of a blend is the sum of those of its branches.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.packed import PackedRows
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels.svm import SLAB
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.threads import for_each, in_threads, limit_threads, thread_count

PRODUCTS_BYTES = 2**29  # Threads beyond four hold at most this much in unsummed products.


def gram_of_rows(rows: Array, layout: Layout) -> Array:
    """The Gram matrix of dense rows N×D."""
    gram = np.zeros((len(rows), len(rows)))
    for view, span in layout.placed_views:
        values, slabs = rows[:, span], batches(view.size, SLAB)
        own = _sum_of_products(len(rows), lambda slab, v=values: v[:, slab], slabs, view.unscaled)
        scales = view.scale(own.diagonal())
        gram += own * scales * scales[:, None]
    return gram


def gram_of_packed(rows: PackedRows) -> Array:
    slabs = range(len(rows.packed.starts) - 1)
    return _sum_of_products(len(rows), rows.dense_slab, slabs, np.asarray)


def _sum_of_products(
    count: int, read: Callable[..., Array], slabs: Iterable[Any], convert: Callable[[Array], Array]
) -> Array:
    """Multiply a slab of columns at a time. Most columns of counts are empty, and are skipped."""

    def product(slab: Any) -> Array:
        values = read(slab)
        used = np.flatnonzero(
            values.max(axis=0) if values.dtype.kind == "u" else values.any(axis=0)
        )
        dense = convert(values.take(used, axis=1))
        return dense @ dense.T

    gram = np.zeros((count, count))
    with limit_threads(min(thread_count(), max(4, PRODUCTS_BYTES // gram.nbytes))):
        for part in in_threads(product, slabs):
            gram += part
    return gram


def branch_grams(blend: Blend, pixels: Pixels) -> Iterator[tuple[Branch, Array]]:
    """Each branch and its Gram matrix. Only one branch's features are in memory at a time."""
    for members in blend.sharing:
        yield from _grams_from_shared_responses([member.family for member in members], pixels)


def _grams_from_shared_responses(
    families: list[Family], pixels: Pixels
) -> Iterator[tuple[Branch, Array]]:
    first, images = families[0], pixels.source(families[0].branch)
    parts = batches(len(images), first.batch_size)
    responses = list(in_threads(lambda p: first.respond(first.branch.prepare(images[p])), parts))

    def gram_of(family: Family) -> Array:
        layout = Blend([family]).layout
        rows = np.empty((len(images), layout.size), layout.dtype)
        for_each(
            lambda n: family.pool(responses[n], rows[parts[n]], layout.spans), range(len(parts))
        )
        return gram_of_rows(rows, layout)

    return ((family.branch, gram_of(family)) for family in families)
