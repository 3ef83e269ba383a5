"""Where in an image a model finds its evidence for a class.

An SVM's score is a sum over features, so it can be dealt out to the cells and windows that they
came from. What is dealt out is the class's lead over the mean of the other classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import own_size
from hybridnet_cli.data.preprocessing import within_area
from hybridnet_cli.data.resampling import cut_out
from hybridnet_cli.features.blend import pooled
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.base import Family
from hybridnet_cli.features.families.windows.family import STRIDE, Windows
from hybridnet_cli.features.families.windows.oddness import Oddness
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.heads.svm import Svm
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

MOST_AREA = 640 * 640  # of a heat map


class HeatMap(NamedTuple):
    heat: Array  # h×w over the whole image: what a hundredth of it adds to the score
    size: Size  # of the image itself

    @property
    def hottest(self) -> tuple[int, int] | None:
        """x and y in the image's own pixels, unless nothing speaks for the class."""
        if (most := self.heat.max()) <= 0:
            return None
        plateau = np.argwhere(self.heat >= (1 - 1e-3) * most)  # One window's heat is even.
        place = plateau[np.square(plateau - np.median(plateau, axis=0)).sum(axis=1).argmin()]
        y, x = (place + 0.5) * self.size / self.heat.shape
        return int(x), int(y)


@dataclass(frozen=True)
class Evidence:
    extractor: Extractor
    model: Model

    @property
    def lacks(self) -> str:
        """What the model would need to show its evidence, or the empty string."""
        if not self.model.normal and not isinstance(self.model.head, Svm):
            return "a model with the SVM head; train-svm makes one from the same store"
        if not any(family.branch.has_places for family in self.extractor.blend.families):
            return (
                "a view with windows or cells, and this model's are all of the whole image; train "
                "one with --net windows or a smaller --block"
            )
        return ""

    def heat_map(self, image: Dataset, label: int) -> HeatMap:
        """Of a set of one image. Views that have no places are left out."""
        size = own_size(image, 0)
        heat = np.zeros(within_area(size, MOST_AREA), np.float32)
        for parts, span in self._maps(image, size, label):
            heat += _placed(parts, span, heat.shape)
        return HeatMap(heat, size)

    def _maps(self, image: Dataset, size: Size, label: int) -> Iterator[tuple[Array, Array]]:
        """Maps of parts of the score, each with the image's top, left, bottom and right in it."""
        if self.model.normal:  # Whatever the label, what counts is where the image is odd.
            oddness = cast(Oddness, self.extractor.blend.families[-1])
            [whole] = Pixels(image, self.extractor.preprocessing).source(oddness.branch)
            yield oddness.oddness_map(whole), np.array([0, 0, *whole.shape[1:]]) / STRIDE
            return
        plain = replace(self.extractor, augment=(), reduction=None)
        row, weights, working = plain.transform(image), self._weights(label), plain.preprocessing
        parts = plain.layout.normalize(row)[0] * weights
        pixels = Pixels(image, working)
        for family, _, spans in plain.blend.members:
            if isinstance(family, Windows):
                [span], blank = spans, row.copy()
                blank[0, span] = family.silence()
                gains = parts[span] - plain.layout.normalize(blank)[0, span] * weights[span]
                [whole] = pixels.source(family.branch)
                yield family.evidence(whole, gains), np.array([0, 0, *whole.shape[1:]]) / STRIDE
            elif family.views[0].cells > 1 and family.coverage() is not None:
                branch, own = family.branch, parts[spans[0].start : spans[-1].stop]
                edges = (_span(size, working.size, working.fit) - 0.5) * branch.zoom + 0.5
                heat = _over_cells(family, branch.prepare(pixels.source(branch)), own)
                yield heat, edges * np.tile(branch.size, 2)

    def _weights(self, label: int) -> Array:
        """Over the normalised views, as they are before any reduction."""
        weights = cast(Svm, self.model.head).weights()
        lead = weights[label] - np.delete(weights, label, axis=0).mean(axis=0)
        if not (reduction := self.extractor.reduction):
            return lead
        return np.concatenate(
            [
                (axes.bases @ lead[span].reshape(len(axes.bases), -1, 1)).ravel()
                for axes, span in zip(reduction.axes, reduction.layout.spans, strict=True)
            ]
        )


def _over_cells(family: Family, prepared: Array, parts: Array) -> Array:
    """h×w: the features' parts of a score, spread over their cells.

    A feature that adds up an image's turns or mirror images is shared among them by their counts.
    """
    symmetries, coverage = family.branch.symmetries, family.coverage()
    assert coverage is not None
    counts = np.concatenate(
        [pooled(family, family.respond(s(prepared)), 1, "f4") for s in symmetries]
    )
    shares = (abs(counts) + 1e-9) / (abs(counts) + 1e-9).sum(axis=0)
    heat = np.zeros(family.branch.size, np.float32)
    for symmetry, own in zip(symmetries, shares * parts, strict=True):
        by_cell = own.reshape(len(family.views), len(coverage), -1).sum(axis=(0, 2))
        heat += symmetry.inverse(np.tensordot(by_cell, coverage, 1)[None, None].astype("f4"))[0, 0]
    return heat


def _span(size: Size, working: Size, fit: str) -> Array:
    """Where the edges of an image lie once it has been fitted, in shares of the working sides."""
    factors = np.divide(working, size)
    sides = {"stretch": factors, "crop": factors.max(), "pad": factors.min()}[fit] / factors
    return np.r_[1 - sides, 1 + sides] / 2


def _placed(parts: Array, span: Array, size: Size) -> Array:
    """A map brought to this size over the whole image, and to parts of the score a hundredth."""
    return cut_out(parts * np.prod(span[2:] - span[:2]) / 100, span, size)
