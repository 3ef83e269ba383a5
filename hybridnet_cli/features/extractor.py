"""An extractor: everything between an image as it was read and its row of features."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.reduction import Reduction
from hybridnet_cli.features.rows import BUNDLE, batch_rows
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array, Parameters, batches

LEAST_TASKS = 16  # It is fixed, as the rounding of a batch must not depend on the threads.


@dataclass(frozen=True)
class Extractor:
    preprocessing: Preprocessing
    blend: Blend
    augment: tuple[str, ...] = ()
    reduction: Reduction | None = None
    device: str = "cpu"  # With any other name, the families and the reduction run in torch.

    @cached_property
    def layout(self) -> Layout:
        copies = len(augmentations_for(self.augment))
        return replace((self.reduction or self.blend).layout, copies=copies)

    @property
    def batch(self) -> int:
        """How many images to transform at once."""
        if self.reduction:
            return max(1, MATMUL_ROWS // self.layout.copies // BUNDLE) * BUNDLE
        rows = batch_rows(self.layout)
        return min(BUNDLE, rows) if self.reads_originals else rows

    def task_size(self, count: int, most: int | None = None) -> int:
        """How many of `count` images a thread takes at a time; by default a batch at most.

        Images that are read whole take long, so even a few of those are shared out.
        """
        most = most or self.batch
        return min(most, ceil(count / LEAST_TASKS) or 1) if self.reads_originals else most

    @property
    def reads_originals(self) -> bool:
        return any(family.reads_originals for family in self.blend.families)

    def transform(self, images: Dataset, out: Array | None = None) -> Array:
        """The features, N×D, of a batch of images."""
        pixels, copies = Pixels(images, self.preprocessing), augmentations_for(self.augment)
        if out is None:
            out = np.empty((len(images), self.layout.size), self.layout.dtype)
        if self.device != "cpu":
            self._on_device.transform(pixels, out, copies)
        elif self.reduction:
            source = self.blend.layout
            for batch in batches(len(out), self.batch):
                counts = np.empty((len(out[batch]), len(copies) * source.size), source.dtype)
                self.blend.transform(Pixels(images[batch], self.preprocessing), counts, copies)
                reduced = out[batch].reshape(-1, self.reduction.layout.size)
                self.reduction.transform(counts.reshape(len(reduced), -1), reduced)
        else:
            self.blend.transform(pixels, out, copies)
        return out

    @cached_property
    def _on_device(self) -> Any:
        from hybridnet_cli.features.accelerated import DeviceExtractor

        return DeviceExtractor(self.blend, self.reduction, self.device)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_on_device"}

    def parameters(self) -> Parameters:
        blend = self.blend.parameters()
        settings = blend.settings | asdict(self.preprocessing) | {"augment": self.augment}
        reduced = self.reduction.arrays() if self.reduction else {}
        return Parameters(settings | {"layout": self.layout.describe()}, blend.arrays | reduced)

    @classmethod
    def restore(cls, stored: Parameters, device: str = "cpu") -> Self:
        preprocessing = Preprocessing.restore(stored.settings)
        blend, augment = Blend.restore(stored, preprocessing), tuple(stored.settings["augment"])
        reduction = Reduction.restore(stored.arrays, blend.layout)
        return cls(preprocessing, blend, augment, reduction, device)


@dataclass(frozen=True)
class ImageFeatures:
    """The features of images, computed as they are read."""

    images: Dataset
    extractor: Extractor

    @property
    def layout(self) -> Layout:
        return self.extractor.layout

    def __len__(self) -> int:
        return len(self.images)

    def read(self, rows: Array) -> Array:
        return self.extractor.transform(self.images[rows])
