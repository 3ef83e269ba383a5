"""The plan of an extractor: all its settings, decided before anything is learned."""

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
from hybridnet_cli.features.vectors import Copies
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.network import FeatureOptions

# When views are weighed, larger images are shrunk to this many pixels.
MAX_WORKING_AREA = 128 * 128
MAX_PRETRAINED_AREA = 224 * 224


@dataclass(frozen=True)
class Plan:
    """The preprocessing, branches, augmentation and reduction of an extractor."""

    preprocessing: Preprocessing
    branches: tuple[Branch, ...]
    augment: tuple[str, ...] = ()
    reduce: int = 0

    @classmethod
    def of_network(cls, images: Dataset, options: FeatureOptions) -> Self:
        """Plan the filters or the encoder that the options describe, to suit these images."""
        if options.encoder:
            contrast = options.image.contrast or "standard"
            preprocessing = images.preprocessing(replace(options.image, contrast=contrast))
            branch = Branch(options.encoder.net, options.encoder, preprocessing.shape)
            return cls(preprocessing, (branch,))
        preprocessing = images.preprocessing(options.image)
        return cls._checked(preprocessing, branches_for(preprocessing.shape, options), options)

    @classmethod
    def of_candidates(
        cls, images: Dataset, options: FeatureOptions, max_area: int = MAX_WORKING_AREA
    ) -> Self:
        """Plan every view that is worth weighing for these images.

        They are shrunk to `max_area`, unless a pretrained network or --size needs another size.
        """
        area = MAX_PRETRAINED_AREA if options.blend.pretrained else max_area
        size = options.image.size or within_area(typical_size(images.summaries), area)
        preprocessing = images.preprocessing(replace(options.image, size=size))
        branches = candidate_branches(
            preprocessing.shape, typical_area(images), len(images), options
        )
        return cls._checked(preprocessing, branches, options)

    @classmethod
    def without_branches(cls, images: Dataset, options: FeatureOptions) -> Self:
        """Plan only the preprocessing, for a model that needs nothing but anomaly scores."""
        size = within_area(typical_size(images.summaries), MAX_WORKING_AREA)
        return cls(images.preprocessing(replace(options.image, size=size)), ())

    @classmethod
    def _checked(
        cls, preprocessing: Preprocessing, branches: list[Branch], options: FeatureOptions
    ) -> Self:
        pixel_counts = [prod(branch.size) for branch in branches]
        largest = max(layout_of(branches).size, *pixel_counts)
        options.image.require_features(largest, "--num-filters, --block, --pyramid or --size")
        augment = tuple(sorted(set(options.blend.augment)))
        return cls(preprocessing, tuple(branches), augment, options.blend.reduce)

    def settings(self) -> dict[str, Any]:
        """Return the plan as plain data, as a file's header keeps it."""
        steps = {"augment": self.augment, "reduce": self.reduce}
        return asdict(self.preprocessing) | describe_branches(self.branches) | steps

    def learn(self, images: Dataset, context: Context, blend: Blend | None = None) -> Extractor:
        """Learn the filters, unless `blend` has them already, and then any reduction."""
        blend = blend or Blend.learn(self.branches, images, self.preprocessing, context)
        unaugmented = Extractor(self.preprocessing, blend, device=context.device)
        extractor = replace(unaugmented, augment=self.augment)
        if not self.reduce:
            return extractor

        # With enough images, augmented copies would only crowd other images out of the sample.
        has_enough = len(images) >= Reduction.sample_size(unaugmented.layout)
        counts = Copies(ImageFeatures(images, unaugmented if has_enough else extractor))
        reduction = Reduction.learn(counts, np.arange(len(counts)), self.reduce, context)
        kept = max(view.width for view in reduction.layout.views)
        if kept < self.reduce:
            note(f"--reduce {self.reduce} keeps only {kept}: there are too few images or features")
        return replace(extractor, reduction=reduction)
