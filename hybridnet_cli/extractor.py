"""An extractor: everything between an image as it was read and its row of features."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.arrays import STEADY_ROWS, Array, Layout, Parameters
from hybridnet_cli.context import Context
from hybridnet_cli.encoder.encoder import Encoder
from hybridnet_cli.features import batch_rows
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.preprocessing import Preprocessing
from hybridnet_cli.network.hybrid import Network, layout_of
from hybridnet_cli.network.reduction import Reduction
from hybridnet_cli.sampling import sample
from hybridnet_cli.settings.encoder import ENCODERS
from hybridnet_cli.settings.general import ImageSettings
from hybridnet_cli.settings.network import NetworkSettings

SAMPLE_PIXELS = 2_500_000  # Filters have a few hundred numbers; this many patches settle them.
LEAST_SAMPLE = 100


@dataclass(frozen=True)
class Extractor:
    preprocessing: Preprocessing
    network: Network | Encoder
    reduction: Reduction | None = None

    @property
    def layout(self) -> Layout:
        return (self.reduction or self.network).layout

    @property
    def batch(self) -> int:
        """How many images to transform at once."""
        return STEADY_ROWS if self.reduction else batch_rows(self.network.layout)

    def transform(self, images: ImageSet, out: Array | None = None) -> Array:
        """The features, N×D, of a batch of images."""
        if out is None:
            out = np.empty((len(images), self.layout.size), self.layout.dtype)
        if self.reduction:
            self.reduction.transform(replace(self, reduction=None).transform(images), out)
        else:
            self.network.transform(images.load(self.preprocessing), out)
        return out

    def parameters(self) -> Parameters:
        network = self.network.parameters()
        settings = network.settings | asdict(self.preprocessing) | {"layout": asdict(self.layout)}
        reduced = self.reduction.arrays() if self.reduction else {}
        return Parameters(settings, network.arrays | reduced)

    @classmethod
    def restore(cls, stored: Parameters) -> Self:
        preprocessing = Preprocessing.restore(stored.settings)
        if stored.settings["net"] in ENCODERS:
            return cls(preprocessing, Encoder.restore(stored, preprocessing.shape))
        network = Network.restore(stored, preprocessing.size)
        return cls(preprocessing, network, Reduction.restore(stored.arrays, network.layout))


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


def learn_network(
    images: ImageSet, preprocessing: Preprocessing, settings: NetworkSettings, context: Context
) -> Extractor:
    """Learn the filters, and the reduction if there is one, from seeded samples of the images."""
    size = max(LEAST_SAMPLE, SAMPLE_PIXELS // prod(preprocessing.size))
    pixels = images[sample(len(images), size, context.seed)].load_all(preprocessing)
    extractor = Extractor(preprocessing, Network.learn(pixels, settings))
    if not settings.reduce:
        return extractor
    counts = ImageFeatures(images, extractor)
    learned = Reduction.learn(counts, np.arange(len(images)), settings.reduce, context)
    return replace(extractor, reduction=learned)


def plan_network(
    images: ImageSet, given: Mapping[str, Any]
) -> tuple[Preprocessing, NetworkSettings]:
    """Complete the given settings from a look at the images."""
    preprocessing = images.preprocessing(given)
    network = NetworkSettings.for_images(preprocessing.shape, given)
    limits, size = ImageSettings.pick(given), preprocessing.size
    limits.require_features(
        layout_of(network, size).size, "--num-filters, --block, --pyramid or --size"
    )
    return preprocessing, network
