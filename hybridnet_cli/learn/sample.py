"""The images on which the search validates, and the filters that it learns from them."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import USUAL_AREA, Preprocessing
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.blend_grams import WantedGram, blend_grams, branch_grams
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.validation.splits import Folds

FILTER_PIXELS = 400_000


class ValidationSample:
    """Filters and Gram matrices see no labels, so several training sets can share a sample.

    *Rows* number all the images, and *places* those of the sample.
    """

    def __init__(
        self, images: Dataset, folds: Folds, size: int, working: Preprocessing, context: Context
    ) -> None:
        self.rows, self.context = folds.validation_sample(size), context
        self.folds, self._images, own = folds[self.rows], images, images[self.rows]
        self.pixels = Pixels(own.load_all, working, own)
        self._learned: dict[Branch, Family] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def places(self, count: int) -> Array:
        """A smaller sample within this one."""
        return self.folds.validation_sample(count)

    def own_part(self, places: Array, rows: Array) -> tuple[Array, Folds]:
        """Which of these places a training set has, and their folds."""
        own = np.flatnonzero(np.isin(self.rows[places], rows))
        return own, self.folds[places[own]]

    def can_validate(self, places: Array, rows: Array) -> bool:
        return self.own_part(places, rows)[1].can_validate

    def grams(self, wanted: Sequence[WantedGram], pixels: Pixels) -> list[Array]:
        """As `blend_grams`, with the sample's own filters."""
        return blend_grams(self._learn(b for each in wanted for b in each.weights), wanted, pixels)

    def branch_grams(self, branches: Iterable[Branch], places: Array) -> dict[Branch, Array]:
        blend, grams = self._learn(branches), {}
        with progress("searching", len(blend.families), "networks") as advance:
            for branch, gram in branch_grams(blend, self.pixels.selected(places)):
                grams[branch] = gram
                advance()
        return grams

    def _learn(self, branches: Iterable[Branch]) -> Blend:
        """These branches, with filters from a few of the images."""
        branches = list(dict.fromkeys(branches))
        area = min(USUAL_AREA, prod(self.pixels.working.size))
        count = FILTER_PIXELS // area + 1
        # All the images of a small set give its final filters, which are then not learned again.
        count = len(self) if len(self) == len(self._images) <= 2 * count else count
        some = sample(len(self), count, self.context.seed)
        new = [branch for branch in branches if branch not in self._learned]
        blend = Blend.learn(new, self.pixels.selected(some, self._images), self.context)
        self._learned |= zip(new, blend.families, strict=True)
        return Blend([self._learned[branch] for branch in branches])

    def family(self, branch: Branch) -> Family:
        return self._learn([branch]).families[0]
