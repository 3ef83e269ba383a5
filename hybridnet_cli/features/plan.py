"""The settings of an extractor, and learning the extractor from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import typical_area
from hybridnet_cli.data.preprocessing import Preprocessing, typical_size, within_area
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.branches import branches_for, describe_branches, layout_of
from hybridnet_cli.features.candidates import candidate_branches
from hybridnet_cli.features.extractor import Extractor, ImageFeatures
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.reduction import Reduction
from hybridnet_cli.features.rows import Copies
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.encoder import EncoderSettings
from hybridnet_cli.settings.general import ImageSettings
from hybridnet_cli.settings.network import BlendSettings

WORKING_AREA, PRETRAINED_AREA = 128 * 128, 224 * 224  # at most, of the images that are weighed


@dataclass(frozen=True)
class Plan:
    preprocessing: Preprocessing
    branches: tuple[Branch, ...]
    augment: tuple[str, ...] = ()
    reduce: int = 0

    @classmethod
    def of_filters(cls, images: Dataset, given: Mapping[str, Any]) -> Self:
        """The network that the settings describe, completed from a sample of the images."""
        preprocessing = images.preprocessing(given)
        return cls._checked(preprocessing, branches_for(preprocessing.shape, given), given)

    @classmethod
    def of_candidates(cls, images: Dataset, given: Mapping[str, Any]) -> Self:
        """Every view that is worth weighing, of the whole images."""
        area = PRETRAINED_AREA if given.get("pretrained") else WORKING_AREA
        size = within_area(typical_size(images.summaries), area)
        preprocessing = images.preprocessing({"size": size, **given})
        branches = candidate_branches(preprocessing.shape, typical_area(images), given)
        return cls._checked(preprocessing, branches, given)

    @classmethod
    def of_encoder(cls, images: Dataset, given: Mapping[str, Any]) -> Self:
        preprocessing = images.preprocessing({"contrast": "standard", **given})
        settings = EncoderSettings.pick(given)
        return cls(preprocessing, (Branch(settings.net, settings, preprocessing.shape),))

    @classmethod
    def _checked(
        cls, preprocessing: Preprocessing, branches: list[Branch], given: Mapping[str, Any]
    ) -> Self:
        largest = max(layout_of(branches).size, *(prod(branch.size) for branch in branches))
        advice = "--num-filters, --block, --pyramid or --size"
        ImageSettings.pick(given).require_features(largest, advice)
        blend = BlendSettings.pick(given)
        return cls(preprocessing, tuple(branches), tuple(sorted(set(blend.augment))), blend.reduce)

    def settings(self) -> dict[str, Any]:
        """As a file's header keeps them."""
        steps = {"augment": self.augment, "reduce": self.reduce}
        return asdict(self.preprocessing) | describe_branches(self.branches) | steps

    def learn(self, images: Dataset, context: Context, blend: Blend | None = None) -> Extractor:
        """Learn the filters, unless `blend` has them already, and any reduction."""
        blend = blend or Blend.learn(self.branches, images, self.preprocessing, context)
        plain = Extractor(self.preprocessing, blend, device=context.device)
        extractor = replace(plain, augment=self.augment)
        if not self.reduce:
            return extractor
        # With images enough, copies would only crowd others out of the sample.
        plenty = len(images) >= Reduction.sample_size(plain.layout)
        counts = Copies(ImageFeatures(images, plain if plenty else extractor))
        learned = Reduction.learn(counts, np.arange(len(counts)), self.reduce, context)
        if (kept := max(view.width for view in learned.layout.views)) < self.reduce:
            note(f"--reduce {self.reduce} keeps only {kept}: too few images or features")
        return replace(extractor, reduction=learned)
