"""Training a detector, in three steps.

1. Several networks learn to propose boxes, each without some of the images.
2. Each proposes boxes in the images that it has not seen. A classifier of crops learns the true
   boxes and those proposals, of which the false ones are its class of background.
3. The classifier's cross-validated probabilities set a threshold for each class.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.annotated import AnnotatedImages
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.learn.model import TrainingRecord
from hybridnet_cli.learn.objects.detector import Detector, crops_as_dataset, object_scores
from hybridnet_cli.learn.objects.examples import ExampleSampler
from hybridnet_cli.learn.objects.network import Network
from hybridnet_cli.learn.objects.proposals import Geometry, Proposals, Proposer
from hybridnet_cli.learn.objects.sizes import SizeModel
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.training import cross_validate, train
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import even_sample
from hybridnet_cli.runtime.threads import map_batches
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.tasks.calibration import sigmoid
from hybridnet_cli.tasks.object_scores import match_boxes
from hybridnet_cli.tasks.objects import BACKGROUND, Objects
from hybridnet_cli.tasks.tags import Tags
from hybridnet_cli.validation.splits import Folds, Split, tested_indices

FOLD_COUNT = 4
MIN_GROUPS = 3  # of images with objects: one to hold out, and two to validate the classifier
CROP_SIZE = 48, 48
# Steps 2 and 3 take a sample of so many images and crops. More take longer, and teach more.
MAX_SEARCHED_IMAGES = 200
MAX_CROPS = 1000
MAX_BACKGROUND_CROPS = 300
# Each image also gives so many boxes at random, as the networks may propose nothing false.
MIN_RANDOM_BOXES = 40
# In choosing a threshold, a score counts as only this precise. That evens out a few chance ones.
SCORE_BLUR = 0.04
F1_TOLERANCE = 0.005  # Of the thresholds that are this near to the best, the middle one is taken.
DEFAULT_THRESHOLD = 0.5  # for a class that no held-out image has


class _Candidates(NamedTuple):
    """Boxes that the classifier may learn from, each labelled with a class or as background."""

    boxes: Boxes
    image_indices: Array
    strengths: Array  # of a proposal; NaN for a true or a random box
    weights: Array  # for how many of its kind each one stands

    def select(self, indices: Array) -> "_Candidates":
        """Return some of them."""
        _, *arrays = self
        return _Candidates(self.boxes[indices], *(np.asarray(array)[indices] for array in arrays))


def tags_of(annotated: AnnotatedImages) -> Tags:
    """Return the task by which these images are split: each class is a tag of its images."""
    return Tags(annotated.classes)


@dataclass(frozen=True)
class DetectorTraining:
    """One training of a detector. `options` are for the features of its classifier."""

    annotated: AnnotatedImages
    options: FeatureOptions
    context: Context

    def run(self, settings: dict[str, Any]) -> Detector:
        """Train the detector, whose record will have these settings."""
        annotated = self.annotated
        classes = annotated.classes
        splits = self._splits()
        boxes = annotated.all_boxes
        channels = annotated.images.preprocessing(self.options.image).channels

        proposers = self._train_proposers(Geometry.of(boxes, classes), channels, splits)
        candidates, true_counts = self._held_out_candidates(proposers, splits)
        candidates = self._sample(candidates)
        crops = self._crops(candidates, channels)

        task = Objects([*classes, BACKGROUND])
        targets = Targets.of(crops, task, self.context.seed)
        image = replace(self.options.image, size=self.options.image.size or CROP_SIZE)
        options = replace(self.options, image=image)
        recipe = Recipe.for_images(crops, task, options, SvmSettings(balance=False))
        bank = FeatureBank(crops, recipe.plan, self.context)
        classifier = train(bank, targets, recipe)

        sizes = SizeModel.fit(boxes, encode_labels(boxes.labels, classes)[0])
        crop_splits = targets.folds.k_fold(FOLD_COUNT)
        probabilities = cross_validate(bank, targets, recipe, crop_splits).probabilities
        assert probabilities is not None
        tested = candidates.select(tested_indices(crop_splits))
        scores = object_scores(tested.strengths, sizes.update(probabilities[:, :-1], tested.boxes))

        record = TrainingRecord.of(annotated.images, classifier.extractor, settings)
        record = replace(record, parents=record.parents | {"boxes": annotated.fingerprint()})
        network = Network.mean_of([proposer.network for proposer in proposers])
        return Detector.of_classifier(
            replace(classifier, training=record, novelty=None, input_checks=None),
            proposer=replace(proposers[0], network=network),
            sizes=sizes,
            image_sizes=np.unique(annotated.sizes, axis=0),
            thresholds=_best_thresholds(tested, scores, classes, true_counts),
        )

    @cached_property
    def _folds(self) -> Folds:
        return Targets.of(self.annotated.images, tags_of(self.annotated), self.context.seed).folds

    @property
    def has_enough_images(self) -> bool:
        """Whether enough groups of images have objects."""
        has_objects = np.array(list(map(len, self.annotated.boxes))) > 0
        return len(set(self._folds.group_numbers[has_objects])) >= MIN_GROUPS

    def _splits(self) -> list[Split]:
        annotated = self.annotated
        folds = self._folds
        if not self.has_enough_images:
            unit = "groups of images" if folds.grouped else "images"
            raise HybridNetError(
                f"{annotated.images.name}: learning to find objects takes at least {MIN_GROUPS} "
                f"{unit} with objects, beside any that are scored; mark more"
            )
        if BACKGROUND in annotated.classes or "" in annotated.all_boxes.labels:
            raise HybridNetError(
                f"{annotated.images.name}: every box needs a class, other than {BACKGROUND}"
            )
        return folds.k_fold(FOLD_COUNT)

    def _train_proposers(
        self, geometry: Geometry, channels: int, splits: list[Split]
    ) -> list[Proposer]:
        seed = self.context.seed
        features, examples = ExampleSampler(self.annotated, geometry, channels, seed).sample()

        def train_network(numbers: Array) -> Network:
            [number] = numbers
            rows = np.flatnonzero(np.isin(examples.image_indices, splits[number].train))
            return Network.train(examples.features, examples.targets, rows, seed + number)

        networks = map_batches(train_network, len(splits), 1, "learning to find objects")
        return [Proposer(geometry, features, network) for _, network in networks]

    def _held_out_candidates(
        self, proposers: list[Proposer], splits: list[Split]
    ) -> tuple[_Candidates, Array]:
        """Search some held-out images. Also return the weighted number of each class's objects."""
        annotated = self.annotated
        truths = annotated.boxes
        proposer_of = {
            index: proposer
            for proposer, split in zip(proposers, splits, strict=True)
            for index in split.test
        }
        strata = tags_of(annotated).strata(annotated.images.labels)
        searched, image_weights = _weighted_sample(strata, MAX_SEARCHED_IMAGES, self.context.seed)
        weight_of = dict(zip(searched, image_weights, strict=True))
        random_count = max(1, MIN_RANDOM_BOXES // len(searched))
        true_sides = annotated.all_boxes.sides

        def candidates_in(indices: Array) -> _Candidates:
            [index] = indices
            image = WholeImage.read(annotated.images, index)
            truth = truths[index]
            proposals = Proposals(Boxes.of([]), np.empty(0))
            if index in proposer_of:
                proposals = proposer_of[index].propose(image)
            random = np.random.default_rng([self.context.seed, index])
            sides = random.choice(true_sides, random_count)
            parts = _labelled(proposals, truth), truth, _random_boxes(image, sides, truth, random)
            boxes = Boxes.join(parts)
            strengths = np.full(len(boxes), np.nan)
            strengths[: len(proposals.strengths)] = proposals.strengths
            weights = np.full(len(boxes), weight_of[index])
            return _Candidates(boxes, np.full(len(boxes), index), strengths, weights)

        parts = [part for _, part in map_batches(candidates_in, searched, 1, "searching")]
        all_boxes, *arrays = zip(*parts, strict=True)
        candidates = _Candidates(Boxes.join(all_boxes), *map(np.concatenate, arrays))

        is_true = np.isnan(candidates.strengths)
        counts = [
            candidates.weights[is_true & (candidates.boxes.labels == name)].sum()
            for name in annotated.classes
        ]
        return candidates, np.array(counts)

    def _sample(self, candidates: _Candidates) -> _Candidates:
        """Keep the strongest false proposals, and an even sample of the boxes with objects."""
        is_background = candidates.boxes.labels == BACKGROUND
        background = np.flatnonzero(is_background)
        # The random boxes come first, as weak proposals would add nothing to them.
        order = np.argsort(-np.nan_to_num(candidates.strengths[background], nan=2), kind="stable")
        background = background[order[:MAX_BACKGROUND_CROPS]]

        objects = np.flatnonzero(~is_background)
        class_indices, _ = encode_labels(candidates.boxes.labels[objects])
        strata = 2 * class_indices + np.isnan(candidates.strengths[objects])
        kept, factors = _weighted_sample(strata, MAX_CROPS - len(background), self.context.seed)
        weights = candidates.weights.copy()
        weights[objects[kept]] *= factors
        return candidates._replace(weights=weights).select(np.sort([*background, *objects[kept]]))

    def _crops(self, candidates: _Candidates, channels: int) -> Dataset:
        """Cut out the candidates, which come image by image. Each has its image's group."""
        images = self.annotated.images
        size = self.options.image.size or CROP_SIZE

        def crops_in(indices: Array) -> Array:
            boxes = candidates.boxes[candidates.image_indices == indices[0]]
            return WholeImage.read(images, indices[0]).stretched(boxes, size, channels)

        parts = map_batches(crops_in, np.unique(candidates.image_indices), 1, "cutting out")
        owners = images[candidates.image_indices]
        crops = crops_as_dataset(images.name, np.vstack([part for _, part in parts]), owners.ids())
        crops.sources[0].channel_files = images.channel_files
        groups = self._folds.group_numbers[candidates.image_indices].astype(str).astype(object)
        return replace(crops, labels=candidates.boxes.labels, groups=groups).hashed()


def _weighted_sample(strata: Array, size: int, seed: int) -> tuple[Array, Array]:
    """Draw evenly from the strata. Also return for how many of its stratum each index stands."""
    indices = even_sample(strata, size, seed)
    sampled = strata[indices]
    return indices, np.bincount(strata)[sampled] / np.bincount(sampled)[sampled]


def _labelled(proposals: Proposals, truth: Boxes) -> Boxes:
    """Give each proposal the class of the true box that it has found, or else the background."""
    matches = match_boxes(proposals.boxes, truth, by_class=False)
    return Boxes(proposals.boxes.corners, np.append(truth.labels, BACKGROUND)[matches])


def _random_boxes(
    image: WholeImage, sides: Array, truth: Boxes, random: np.random.Generator
) -> Boxes:
    """Return boxes with these sides at random places, unless they are centred on an object."""
    centres = random.random(sides.shape) * image.size[::-1]
    corners = np.hstack([centres - sides / 2, centres + sides / 2])
    boxes = Boxes.of(corners, [BACKGROUND] * len(corners)).within(image.size)
    is_free = [
        not (abs(truth.centres - centre) < truth.sides / 4).all(axis=1).any() for centre in centres
    ]
    return boxes[np.array(is_free)]


def _best_thresholds(
    candidates: _Candidates, scores: Array, classes: list[str], true_counts: Array
) -> Array:
    """Return for each class the threshold at which its held-out proposals have the best F1."""
    tried = np.linspace(0.05, 0.95, 91)
    is_proposal = ~np.isnan(candidates.strengths)
    thresholds = np.full(len(classes), DEFAULT_THRESHOLD)
    for index, name in enumerate(classes):
        is_named = is_proposal & (scores.argmax(axis=1) == index)
        is_right = candidates.boxes.labels[is_named] == name
        if is_right.any():
            passes = sigmoid((scores[is_named, index] - tried[:, None]) / SCORE_BLUR)
            passes *= candidates.weights[is_named]
            f1 = 2 * passes[:, is_right].sum(axis=1) / (passes.sum(axis=1) + true_counts[index])
            thresholds[index] = np.median(tried[f1 >= f1.max() - F1_TOLERANCE])
    return thresholds
