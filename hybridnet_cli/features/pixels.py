"""A batch of images as the branches of an extractor take it."""

from dataclasses import dataclass, field
from typing import Any

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.runtime.arrays import Array


@dataclass
class Pixels:
    images: Dataset
    preprocessing: Preprocessing
    _working: Array | None = field(default=None, init=False)

    def source(self, branch: Branch) -> Any:
        """What the branch's `prepare` takes: float32 working images N×C×H×W, or `Originals`."""
        if branch.family.reads_originals:
            return Originals(self.images, self.preprocessing.channels, branch.settings.shrink)
        if self._working is None:
            self._working = self.images.load(self.preprocessing)
        return self._working
