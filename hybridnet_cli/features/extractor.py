"""The extractor: everything between an image as it was read and its features."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import ceil, prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.reduction import Reduction
from hybridnet_cli.features.vectors import BUNDLE, Features, Subset, batch_size_for
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array, Parameters, batch_size_within, batches

# Images that are read whole are shared out in at least this many tasks. The number is fixed,
# because the rounding of a batch must not depend on the number of threads.
MIN_TASKS = 16
# The limits of a batch on a GPU. Larger batches start fewer kernels, but take more of its memory.
DEVICE_BATCH_BYTES = 2**27
DEVICE_BATCH_PIXELS = 2**18


@dataclass(frozen=True)
class Extractor:
    """Learned branches, with the preprocessing before them and any reduction after them."""

    preprocessing: Preprocessing
    blend: Blend
    augment: tuple[str, ...] = ()
    reduction: Reduction | None = None
    device: str = "cpu"  # With any other name, the families and the reduction run in torch.

    @cached_property
    def layout(self) -> Layout:
        """How the views and the augmented copies lie in one image's features."""
        copies = len(augmentations_for(self.augment))
        return replace((self.reduction or self.blend).layout, copies=copies)

    @property
    def reads_originals(self) -> bool:
        """Whether any branch reads the images whole, at their own size."""
        return any(family.reads_originals for family in self.blend.families)

    @property
    def min_side(self) -> float:
        """The length below which an image's longer side was probably shrunk too far."""
        return max(family.min_side for family in self.blend.families)

    @property
    def trained_classes(self) -> list[str]:
        """The classes whose labels it learned from. Only a discriminative encoder has any."""
        return list(self.blend.families[0].metadata.get("classes") or ())

    def transform(self, images: Dataset, out: Array | None = None) -> Array:
        """Compute the features, N×D, of a batch of images."""
        if out is None:
            out = np.empty((len(images), self.layout.size), self.layout.dtype)
        copies = augmentations_for(self.augment)

        if self.device != "cpu":
            self._on_device.transform(Pixels(images, self.preprocessing), out, copies)
        elif self.reduction:
            unreduced = self.blend.layout
            for batch in batches(len(out), self.batch):
                counts = np.empty((len(out[batch]), len(copies) * unreduced.size), unreduced.dtype)
                self.blend.transform(Pixels(images[batch], self.preprocessing), counts, copies)
                reduced = out[batch].reshape(-1, self.reduction.layout.size)
                self.reduction.transform(counts.reshape(len(reduced), -1), reduced)
        else:
            self.blend.transform(Pixels(images, self.preprocessing), out, copies)
        return out

    @cached_property
    def _on_device(self) -> Any:
        from hybridnet_cli.features.accelerated import DeviceExtractor

        return DeviceExtractor(self.blend, self.reduction, self.device)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_on_device"}

    # The sizes of batches.

    @property
    def batch(self) -> int:
        """How many images to transform at once on a CPU."""
        if self.reduction:
            return max(1, MATMUL_ROWS // self.layout.copies // BUNDLE) * BUNDLE
        size = batch_size_for(self.layout)
        return min(BUNDLE, size) if self.reads_originals else size

    @property
    def device_batch_size(self) -> int:
        """How many images to transform at once on its device. A GPU gains from large batches."""
        families = self.blend.families
        is_slow = self.reads_originals or any(family.pretrained for family in families)
        if self.device == "cpu" or is_slow or self.reduction:
            return self.batch
        pixels = self.layout.copies * max(prod(family.branch.size) for family in families)
        size = batch_size_within(
            DEVICE_BATCH_BYTES, self.layout.row_bytes, DEVICE_BATCH_PIXELS // pixels
        )
        return max(self.batch, size)

    def task_size(self, count: int, limit: int | None = None) -> int:
        """Return how many of `count` images a thread takes at a time: by default, up to a batch.

        Images that are read whole take long, so even a few of those are shared among the threads.
        """
        limit = limit or self.batch
        if self.reads_originals:
            return min(limit, ceil(count / MIN_TASKS) or 1)
        return limit

    # As plain data.

    @cached_property
    def parameters(self) -> Parameters:
        """Its settings and arrays, as they are saved."""
        blend = self.blend.parameters()
        settings = blend.settings | asdict(self.preprocessing)
        settings |= {"augment": self.augment, "layout": self.layout.describe()}
        reduction = self.reduction.arrays() if self.reduction else {}
        return Parameters(settings, blend.arrays | reduction)

    @cached_property
    def fingerprint(self) -> str:
        """The hash by which stores and models name their extractor."""
        return fingerprints.of_parameters(self.parameters)

    @classmethod
    def restore(cls, stored: Parameters, device: str = "cpu") -> Self:
        """Rebuild an extractor from its `parameters`."""
        preprocessing = Preprocessing.restore(stored.settings)
        blend = Blend.restore(stored, preprocessing)
        reduction = Reduction.restore(stored.arrays, blend.layout)
        extractor = cls(preprocessing, blend, tuple(stored.settings["augment"]), reduction, device)
        # An older file spells its settings differently, and its stores know it by that spelling.
        vars(extractor)["parameters"] = stored
        return extractor


@dataclass(frozen=True)
class ImageFeatures:
    """The features of images, computed when they are read."""

    images: Dataset
    extractor: Extractor

    @property
    def layout(self) -> Layout:
        return self.extractor.layout

    def __len__(self) -> int:
        return len(self.images)

    def read(self, indices: Array) -> Array:
        return self.extractor.transform(self.images[indices])


@dataclass(frozen=True)
class FeatureTable:
    """Samples with their features, which may come from the images or from a store."""

    samples: Samples
    features: Features
    batch: int  # how many to read at once

    @classmethod
    def of_images(cls, images: Dataset, extractor: Extractor) -> Self:
        """Pair images with features that are computed when they are read."""
        return cls(images, ImageFeatures(images, extractor), extractor.task_size(len(images)))

    @classmethod
    def of_features(cls, samples: Samples, features: Features) -> Self:
        """Pair samples with features that have been computed already."""
        return cls(samples, features, max(MATMUL_ROWS, batch_size_for(features.layout)))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, indices: Array) -> Self:
        return replace(self, samples=self.samples[indices], features=Subset(self.features, indices))

    @property
    def images(self) -> Dataset | None:
        """The images, if their pixels are at hand."""
        return self.samples if isinstance(self.samples, Dataset) else None
