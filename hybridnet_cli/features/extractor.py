"""An extractor: everything between an image as it was read and its row of features."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hybridnet_cli.features.augmentation import copy_functions
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.reduction import Reduction
from hybridnet_cli.features.rows import batch_rows
from hybridnet_cli.features.views import Layout
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.preprocessing import Preprocessing
from hybridnet_cli.runtime.arrays import STEADY_ROWS, Array, Parameters


@dataclass(frozen=True)
class Extractor:
    preprocessing: Preprocessing
    blend: Blend
    augment: tuple[str, ...] = ()
    reduction: Reduction | None = None
    device: str = "cpu"  # With any other name, the families and the reduction run in torch.

    @cached_property
    def layout(self) -> Layout:
        return replace(
            (self.reduction or self.blend).layout, copies=len(copy_functions(self.augment))
        )

    @property
    def batch(self) -> int:
        """How many images to transform at once."""
        return STEADY_ROWS if self.reduction else batch_rows(self.layout)

    def transform(self, images: ImageSet, out: Array | None = None) -> Array:
        """The features, N×D, of a batch of images."""
        layout, pixels = self.layout, Pixels(images.load, self.preprocessing)
        if out is None:
            out = np.empty((len(images), layout.size), layout.dtype)
        if layout.copies == 1:
            self._compute(pixels, out)
            return out
        one = np.empty((len(images), layout.single.size), layout.dtype)
        for copy, move in enumerate(copy_functions(self.augment)):
            self._compute(pixels.map(move), one)
            out.reshape(len(out), layout.copies, -1)[:, copy] = one
        return out

    def _compute(self, pixels: Pixels, out: Array) -> None:
        if self.device != "cpu":
            self._on_device.transform(pixels, out)
        elif self.reduction:
            unreduced = np.empty((len(out), self.blend.layout.size), self.blend.layout.dtype)
            self.blend.transform(pixels, unreduced)
            self.reduction.transform(unreduced, out)
        else:
            self.blend.transform(pixels, out)

    @cached_property
    def _on_device(self) -> Any:
        from hybridnet_cli.features.accelerated import DeviceExtractor

        return DeviceExtractor(self.blend, self.reduction, self.device)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_on_device"}

    def parameters(self) -> Parameters:
        blend, own = self.blend.parameters(), {"augment": self.augment}
        settings = blend.settings | asdict(self.preprocessing) | own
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

    images: ImageSet
    extractor: Extractor

    @property
    def layout(self) -> Layout:
        return self.extractor.layout

    def __len__(self) -> int:
        return len(self.images)

    def read(self, rows: Array) -> Array:
        return self.extractor.transform(self.images[rows])
