"""An extractor: everything between an image as it was read and its row of features."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.arrays import STEADY_ROWS, Array, Layout, Parameters
from hybridnet_cli.context import Context
from hybridnet_cli.encoder.encoder import Encoder
from hybridnet_cli.features import Copies, batch_rows
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.preprocessing import Preprocessing
from hybridnet_cli.network.blend import Blend, described, layout_of
from hybridnet_cli.network.reduction import Reduction
from hybridnet_cli.network.resampling import moves
from hybridnet_cli.progress import log
from hybridnet_cli.sampling import sample
from hybridnet_cli.settings.encoder import ENCODERS
from hybridnet_cli.settings.general import ImageSettings
from hybridnet_cli.settings.network import BlendSettings, Branch, branches_for

SAMPLE_PIXELS = 2_500_000  # Filters have a few hundred numbers; this many patches settle them.
LEAST_SAMPLE = 100


@dataclass(frozen=True)
class Extractor:
    preprocessing: Preprocessing
    network: Blend | Encoder
    augment: tuple[str, ...] = ()
    reduction: Reduction | None = None
    device: str = "cpu"  # Any other name takes the network and the reduction to torch.

    @cached_property
    def layout(self) -> Layout:
        return replace((self.reduction or self.network).layout, copies=len(moves(self.augment)))

    @property
    def batch(self) -> int:
        """How many images to transform at once."""
        return STEADY_ROWS if self.reduction else batch_rows(self.layout)

    def transform(self, images: ImageSet, out: Array | None = None) -> Array:
        """The features, N×D, of a batch of images."""
        layout, pixels = self.layout, images.load(self.preprocessing)
        if out is None:
            out = np.empty((len(images), layout.size), layout.dtype)
        if layout.copies == 1:
            self._compute(pixels, out)
            return out
        one = np.empty((len(images), layout.single.size), layout.dtype)
        for copy, move in enumerate(moves(self.augment)):
            self._compute(move(pixels), one)
            out.reshape(len(out), layout.copies, -1)[:, copy] = one
        return out

    @cached_property
    def _compute(self) -> Callable[[Array, Array], None]:
        network, reduction = self.network, self.reduction
        if self.device != "cpu" and isinstance(network, Blend):
            from hybridnet_cli.accelerated import TorchBlend

            return TorchBlend(network, reduction, self.device).transform
        if not reduction:
            return network.transform

        def reduced(pixels: Array, out: Array) -> None:
            counts = np.empty((len(pixels), network.layout.size), network.layout.dtype)
            network.transform(pixels, counts)
            reduction.transform(counts, out)

        return reduced

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compute"}

    def parameters(self) -> Parameters:
        network, own = self.network.parameters(), {"augment": self.augment}
        settings = network.settings | asdict(self.preprocessing) | own
        reduced = self.reduction.arrays() if self.reduction else {}
        return Parameters(settings | {"layout": asdict(self.layout)}, network.arrays | reduced)

    @classmethod
    def restore(cls, stored: Parameters, device: str = "cpu") -> Self:
        preprocessing = Preprocessing.restore(stored.settings)
        if stored.settings["net"] in ENCODERS:
            return cls(preprocessing, Encoder.restore(stored, preprocessing.shape))
        network, augment = Blend.restore(stored), tuple(stored.settings["augment"])
        reduction = Reduction.restore(stored.arrays, network.layout)
        return cls(preprocessing, network, augment, reduction, device)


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


@dataclass(frozen=True)
class Plan:
    """The settings of an extractor of filters, all decided."""

    preprocessing: Preprocessing
    branches: list[Branch]
    augment: tuple[str, ...]
    reduce: int

    @classmethod
    def for_images(cls, images: ImageSet, given: Mapping[str, Any]) -> Self:
        """Complete the given settings from a look at the images."""
        preprocessing, blend = images.preprocessing(given), BlendSettings.pick(given)
        branches = branches_for(preprocessing.shape, given)
        for count in (layout_of(branches).size, *(prod(each.size) for each in branches)):
            ImageSettings.pick(given).require_features(
                count, "--num-filters, --block, --pyramid or --size"
            )
        return cls(preprocessing, branches, tuple(sorted(set(blend.augment))), blend.reduce)

    def settings(self) -> dict[str, Any]:
        own = {"augment": self.augment, "reduce": self.reduce}
        return asdict(self.preprocessing) | described(self.branches) | own

    def learn(self, images: ImageSet, context: Context) -> Extractor:
        """Learn the filters, and the reduction if there is one, from seeded samples."""
        size = max(LEAST_SAMPLE, SAMPLE_PIXELS // prod(self.preprocessing.size))
        pixels = images[sample(len(images), size, context.seed)].load_all(self.preprocessing)
        network = Blend.learn(pixels, self.branches, context.seed)
        plain = Extractor(self.preprocessing, network, device=context.device)
        extractor = replace(plain, augment=self.augment)
        if not self.reduce:
            return extractor
        # With images enough, copies would only crowd others out of the sample.
        plenty = len(images) >= Reduction.sample_size(plain.layout)
        counts = Copies(ImageFeatures(images, plain if plenty else extractor))
        learned = Reduction.learn(counts, np.arange(len(counts)), self.reduce, context)
        if (kept := max(view.width for view in learned.layout.views)) < self.reduce:
            log.warning(f"--reduce {self.reduce} keeps only {kept}: too few images or features")
        return replace(extractor, reduction=learned)
