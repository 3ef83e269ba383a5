"""Learning an encoder: the one kind of extractor that may learn from labels."""

from dataclasses import dataclass, field

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.base import Examples
from hybridnet_cli.features.families.encoder.ideals import RULES, ideal_inputs
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.tasks.classes import require_trainable_classes


@dataclass(frozen=True)
class EncoderInputs:
    """What an encoder learns from, apart from the training images."""

    unlabelled: Dataset | None = None  # none of which is a training or test image
    ideal_rule: str = RULES[0]  # how a class's ideal input is made, unless `ideals` has one
    ideals: dict[str, Dataset] = field(default_factory=dict)  # by class, the image that it maps to

    def fingerprints(self) -> dict[str, str]:
        """Return the fingerprints of these images, as an encoder's file lists them."""
        result = {}
        if self.unlabelled:
            result["unlabelled"] = fingerprints.of_images(self.unlabelled.digests())
        if self.ideals:
            result["ideals"] = fingerprints.of_images(self._ideal_digests(), self.ideals)
        return result

    def require_unseen(self, test: Dataset) -> None:
        """Refuse to score on an image that is also some class's ideal input."""
        if self.ideals and fingerprints.among(self._ideal_digests(), test.digests()).any():
            raise HybridNetError(f"{test.name}: --ideal names a test image; name a training image")

    def _ideal_digests(self) -> np.ndarray:
        return np.concatenate([image.digests() for image in self.ideals.values()])


def is_supervised(plan: Plan) -> bool:
    """Tell whether the plan's extractor learns from labels."""
    return any(branch.net == "discriminative" for branch in plan.branches)


def learn_encoder(
    images: Dataset, plan: Plan, inputs: EncoderInputs, context: Context
) -> Extractor:
    """Train the plan's encoder. The Discriminative Encoder uses the images' labels."""
    [branch] = plan.branches
    preprocessing = plan.preprocessing
    sets = [images, inputs.unlabelled] if inputs.unlabelled else [images]
    pixels = np.concatenate([part.load_all(preprocessing) for part in sets])

    examples = Examples(pixels)
    if is_supervised(plan):
        require_trainable_classes(images)
        class_indices, classes = encode_labels(images.labels)
        named_ideals = {
            classes.index(name): image.load(preprocessing).ravel()
            for name, image in inputs.ideals.items()
        }
        labelled = pixels[: len(images)].reshape(len(images), -1)
        ideals = ideal_inputs(labelled, class_indices, inputs.ideal_rule, named_ideals)
        examples = Examples(pixels, class_indices, classes, ideals)
    return Extractor(preprocessing, Blend([branch.family.learn(branch, examples, context)]))
