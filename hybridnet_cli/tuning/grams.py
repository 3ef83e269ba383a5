"""Gram matrices of normalised counts. That of a blend is the sum of its branches'."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridnet_cli.arrays import Array, batches
from hybridnet_cli.kernels.vectors import LANES
from hybridnet_cli.network.blend import Blend, prepared
from hybridnet_cli.network.reduction import gram_of
from hybridnet_cli.parallel import for_each, in_threads
from hybridnet_cli.settings.network import Branch


def grams(blend: Blend, images: Array) -> Iterator[tuple[Branch, Array]]:
    """Each branch and its N×N matrix, for float32 images N×C×H×W.

    Codes do not depend on pooling, so the branches with one front share them.
    """
    bundles = batches(len(images), LANES)
    branch_of = dict(zip(map(id, blend.networks), blend.branches, strict=True))

    def responses_of(front: Branch, network: Any) -> list[list[Any]]:
        return list(in_threads(lambda b: [*network.respond(prepared(images[b], front))], bundles))

    def view_gram(network: Any, responses: list[Any], span: slice) -> Array:
        kind = np.min_scalar_type(network.largest_count(network.settings))
        counts = np.empty((len(images), span.stop - span.start), kind)
        for_each(lambda n: network.pool(responses[n], counts[bundles[n]], 0), range(len(bundles)))
        return gram_of(counts)

    for front, members in blend.groups.items():
        by_view = list(zip(*responses_of(front, members[0][0]), strict=True))
        for network, spans in members:
            views = [view_gram(network, [*v], s) for v, s in zip(by_view, spans, strict=True)]
            yield branch_of[id(network)], np.sum(views, axis=0)
