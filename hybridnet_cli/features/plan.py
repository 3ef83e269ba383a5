"""The settings of an extractor of filters, and learning it from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.branches import branches_for, describe_branches, layout_of
from hybridnet_cli.features.extractor import Extractor, ImageFeatures
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.reduction import Reduction
from hybridnet_cli.features.rows import Copies
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.general import ImageSettings
from hybridnet_cli.settings.network import BlendSettings

SAMPLE_PIXELS = 2_500_000  # Filters have a few hundred numbers; this many patches settle them.
LEAST_SAMPLE = 100


@dataclass(frozen=True)
class Plan:
    preprocessing: Preprocessing
    branches: list[Branch]
    augment: tuple[str, ...]
    reduce: int

    @classmethod
    def for_images(cls, images: Dataset, given: Mapping[str, Any]) -> Self:
        """Complete the given settings from a sample of the images."""
        preprocessing, blend = images.preprocessing(given), BlendSettings.pick(given)
        branches = branches_for(preprocessing.shape, given)
        for count in (layout_of(branches).size, *(prod(each.size) for each in branches)):
            ImageSettings.pick(given).require_features(
                count, "--num-filters, --block, --pyramid or --size"
            )
        return cls(preprocessing, branches, tuple(sorted(set(blend.augment))), blend.reduce)

    def settings(self) -> dict[str, Any]:
        own = {"augment": self.augment, "reduce": self.reduce}
        return asdict(self.preprocessing) | describe_branches(self.branches) | own

    def learn(self, images: Dataset, context: Context) -> Extractor:
        """Learn the filters, and the reduction if there is one, from seeded samples."""
        sizes = [each.size for each in self.branches if each.family.loads_at_own_size]
        size = max(LEAST_SAMPLE, SAMPLE_PIXELS // max(map(prod, [self.preprocessing.size, *sizes])))
        some = images[sample(len(images), size, context.seed)]
        blend = Blend.learn(
            self.branches, Pixels(some.load_all, self.preprocessing, images), context
        )
        plain = Extractor(self.preprocessing, blend, device=context.device)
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
