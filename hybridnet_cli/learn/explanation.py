"""Heat maps: where in an image a model finds its evidence.

An SVM's score is a sum over features, so it can be divided among the cells and windows that they
came from. For classes, what is divided is the margin of one over the mean of the others.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import original_size
from hybridnet_cli.data.preprocessing import Preprocessing, within_area
from hybridnet_cli.data.resampling import crop_and_resize
from hybridnet_cli.features.blend import Blend, pool_views
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.families.windows.anomaly import AnomalyScore
from hybridnet_cli.features.families.windows.family import STRIDE, Windows
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.learn.heads.svm import Svm
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

# The heat map of a larger image is shrunk to this many pixels.
MAX_AREA = 640 * 640


class HeatMap(NamedTuple):
    """The evidence in each part of one image."""

    heat: Array  # h×w, over the whole image: what a hundredth of its area there adds to the score
    size: Size  # of the image itself

    @property
    def strongest_point(self) -> tuple[int, int] | None:
        """The x and y of the strongest evidence in the image's own pixels, if there is any."""
        highest = self.heat.max()
        if highest <= 0:
            return None
        # A window's heat is even, so take the middle of the highest plateau.
        plateau = np.argwhere(self.heat >= (1 - 1e-3) * highest)
        distances = np.square(plateau - np.median(plateau, axis=0)).sum(axis=1)
        y, x = (plateau[distances.argmin()] + 0.5) * self.size / self.heat.shape
        return int(x), int(y)


def anomaly_map(extractor: Extractor, image: Dataset) -> HeatMap:
    """Show where one image is anomalous. The extractor's last branch gives the anomaly scores."""
    family = cast(AnomalyScore, extractor.blend.families[-1])
    [original] = Pixels(image, extractor.preprocessing).source(family.branch)
    size = original_size(image, 0)
    heat = _resampled(family.anomaly_map(original), _edges_in_windows(original), size)
    return HeatMap(heat.astype(np.float32), size)


def evidence_map(extractor: Extractor, weights: Array, image: Dataset) -> HeatMap:
    """Show where one image raises the score with these weights, by the views that have cells."""
    weights = _before_reduction(extractor, weights)
    extractor = replace(extractor, augment=(), reduction=None)
    layout = extractor.layout
    features = extractor.transform(image)
    contributions = layout.normalize(features)[0] * weights

    size = original_size(image, 0)
    pixels = Pixels(image, extractor.preprocessing)
    heat = np.zeros(within_area(size, MAX_AREA), np.float32)
    for family, responder, spans in _members(extractor.blend):
        columns = slice(spans[0].start, spans[-1].stop)
        if isinstance(responder, Windows):
            # A window's evidence is what it adds over an image in which no detector responds.
            silent = features.copy()
            silent[0, columns] = responder.baseline_view()
            gains = contributions[columns] - layout.normalize(silent)[0, columns] * weights[columns]
            [original] = pixels.source(family.branch)
            heat += _resampled(
                responder.evidence(original, gains), _edges_in_windows(original), size
            )
        elif family.views[0].cells > 1 and family.coverage() is not None:
            prepared = family.branch.prepare(pixels.source(family.branch))
            by_pixel = _spread_over_cells(family, responder, prepared, contributions[columns])
            edges = _edges_in_branch(size, extractor.preprocessing, family.branch)
            heat += _resampled(by_pixel, edges, size)
    return HeatMap(heat, size)


def output_weights(svm: Svm, index: int, is_margin: bool) -> Array:
    """Return the weights of one output, or of its margin over the mean of the others."""
    weights = svm.weights()
    if not is_margin:
        return weights[index]
    return weights[index] - np.delete(weights, index, axis=0).mean(axis=0)


def _members(blend: Blend) -> Iterator[tuple[Family, Family, list[slice]]]:
    """Yield each family with its spans, and with the family that computes its responses.

    Of the branches that share a pretrained network, only the first has the network's weights.
    """
    for members in blend.members_by_response:
        for member in members:
            yield member.family, members[0].family, member.spans


def _before_reduction(extractor: Extractor, weights: Array) -> Array:
    """Return a head's weights over the normalised views, before any reduction."""
    reduction = extractor.reduction
    if not reduction:
        return weights
    by_view = [
        axes.bases @ weights[span].reshape(len(axes.bases), -1, 1)
        for axes, span in zip(reduction.axes, reduction.layout.spans, strict=True)
    ]
    return np.concatenate([view_weights.ravel() for view_weights in by_view])


def _spread_over_cells(
    family: Family, responder: Family, prepared: Array, contributions: Array
) -> Array:
    """Spread each feature's contribution over the pixels of its cell, as h×w.

    A feature that sums over an image's turns or mirror images is shared among them by their counts.
    """
    symmetries = family.branch.symmetries
    coverage = family.coverage()
    assert coverage is not None
    counts = np.concatenate(
        [
            pool_views(family, responder.respond(symmetry(prepared)), 1, "f4")
            for symmetry in symmetries
        ]
    )
    shares = (abs(counts) + 1e-9) / (abs(counts) + 1e-9).sum(axis=0)

    heat = np.zeros(family.branch.size, np.float32)
    for symmetry, by_feature in zip(symmetries, shares * contributions, strict=True):
        by_cell = by_feature.reshape(len(family.views), len(coverage), -1).sum(axis=(0, 2))
        by_pixel = np.tensordot(by_cell, coverage, 1).astype(np.float32)
        heat += symmetry.inverse(by_pixel[None, None])[0, 0]
    return heat


def _edges_in_windows(original: Array) -> Array:
    """Return an image's top, left, bottom and right in a map that has a value for each window."""
    return np.array([0, 0, *original.shape[1:]]) / STRIDE


def _edges_in_branch(size: Size, preprocessing: Preprocessing, branch: Branch) -> Array:
    """Return an image's top, left, bottom and right in the pixels that a branch sees."""
    factors = np.divide(preprocessing.size, size)
    applied = {"stretch": factors, "crop": factors.max(), "pad": factors.min()}[preprocessing.fit]
    sides = applied / factors  # as shares of the working image's sides
    edges = np.concatenate([1 - sides, 1 + sides]) / 2
    zoomed = (edges - 0.5) * branch.zoom + 0.5
    return zoomed * np.tile(branch.size, 2)


def _resampled(contributions: Array, edges: Array, size: Size) -> Array:
    """Resample the part of a map within these edges to a heat map of an image of this size."""
    area = np.prod(edges[2:] - edges[:2])
    return crop_and_resize(contributions * area / 100, edges, within_area(size, MAX_AREA))
