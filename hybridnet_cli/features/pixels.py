"""`Pixels` gives a batch of images to the branches of an extractor, in the form that each takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hybridnet_cli.data.contrast import CONTRASTS
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.augmentation import Augmentation
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size


@dataclass
class Pixels:
    """A batch of images, which is loaded at the working size when a branch first needs that."""

    images: Dataset
    preprocessing: Preprocessing
    _working_images: Array | None = field(default=None, init=False)
    _resized_images: dict[tuple[float, Size], Array] = field(default_factory=dict, init=False)

    def source(self, branch: Branch) -> Any:
        """Return what the branch's `prepare` takes: float32 images N×C×H×W, or `Originals`."""
        if branch.family.reads_originals:
            return Originals(self.images, self.preprocessing.channels, branch.settings.shrink)
        if self._working_images is None:
            self._working_images = self.images.load(self.preprocessing)
        return self._working_images

    def prepared_copies(
        self, branch: Branch, copies: Sequence[Augmentation], batch: slice = slice(None)
    ) -> Iterator[Any]:
        """Yield each of these copies of some of the images, at the branch's size and contrast."""
        images = self.source(branch)[batch]
        if branch.family.reads_originals:
            yield from [images] * len(copies)
            return

        images = branch.zoomed(images)
        is_square = images.shape[2] == images.shape[3] and branch.size[0] == branch.size[1]
        adjust_contrast = CONTRASTS[branch.contrast]
        for copy in copies:
            moves_whole_pixels = not copy.kind or (copy.kind == "turn" and is_square)
            source = self._resized(branch)[batch] if moves_whole_pixels else images
            yield adjust_contrast(copy(source, branch.size))

    def _resized(self, branch: Branch) -> Array:
        """Resize the images once for all the branches that have the same zoom and size."""
        key = branch.zoom, branch.size
        if key not in self._resized_images:
            self._resized_images[key] = branch.resized(self.source(branch))
        return self._resized_images[key]
