"""`Pixels` gives a batch of images to the branches of an extractor, in the form that each takes."""

from dataclasses import dataclass, field
from typing import Any

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.runtime.arrays import Array


@dataclass
class Pixels:
    """A batch of images, which is loaded at the working size when a branch first needs that."""

    images: Dataset
    preprocessing: Preprocessing
    _working_images: Array | None = field(default=None, init=False)

    def source(self, branch: Branch) -> Any:
        """Return what the branch's `prepare` takes: float32 images N×C×H×W, or `Originals`."""
        if branch.family.reads_originals:
            return Originals(self.images, self.preprocessing.channels, branch.settings.shrink)
        if self._working_images is None:
            self._working_images = self.images.load(self.preprocessing)
        return self._working_images
