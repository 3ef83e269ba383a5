"""Novelty detection tells images that are unlike the training images, whatever their class.

An image's *sketch* is a short vector that says which patterns it has, wherever they lie. Its
novelty is the predictive variance, at that sketch, of a Gaussian process over the training
sketches. That is the part of it which they cannot explain.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.features.reduction import fold_columns
from hybridnet_cli.features.vectors import Features, batch_size_for
from hybridnet_cli.features.views import HELLINGER, Layout
from hybridnet_cli.learn import ridge
from hybridnet_cli.runtime.arrays import Array, namespace
from hybridnet_cli.runtime.sampling import stratified_sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.validation.splits import Folds

# A model keeps at most this many sketches, of at most this many values. More would describe the
# training images better, but make the model larger and slower.
MAX_EXAMPLES = 400
SKETCH_SIZE = 1024
# The noise of the Gaussian process, as a share of the sketches' variance.
NOISE = 0.1
# With --reject, this share of held-out training images would still get a label.
FAMILIAR_SHARE = 0.93
# An image is foreign if its novelty is this many times the level that nine in ten held-out training
# images stay below. A narrower margin catches more foreign images, but declines more proper ones.
FOREIGN_MARGIN = 2
# That threshold is at least this share of the sketches' variance, because retakes that were missed
# make the examples seem too familiar.
MIN_FOREIGN_THRESHOLD = 0.7


class _GaussianProcess(NamedTuple):
    """A Gaussian process over sketches, whose kernel is their centred product plus a constant."""

    mean: Array  # of the examples
    centred_examples: Array
    noise: float
    precision: Array  # the inverse of the examples' kernel matrix, with the noise added

    @classmethod
    def fit(cls, examples: Array) -> Self:
        mean = examples.mean(axis=0, dtype=float)
        centred = examples - mean
        variance = max(np.square(centred).sum(axis=1).mean(), 1e-12)
        noise = NOISE * variance
        # The constant stands for the mean, which an example that is left out has helped to make.
        precision = ridge.inverse(centred @ centred.T + variance, noise)
        return cls(mean, centred, noise, precision)

    @property
    def constant(self) -> float:
        """The kernel's constant, which is the variance of the examples."""
        return float(self.noise / NOISE)

    def predictive_variances(self, sketches: Any) -> Any:
        """Return the variance at each sketch: in float64 for arrays, and float32 for tensors."""
        as_constant = np.asarray if isinstance(sketches, np.ndarray) else sketches.new_tensor
        centred = sketches - as_constant(self.mean)
        kernel = centred @ as_constant(self.centred_examples.T) + self.constant
        explained = ((kernel @ as_constant(self.precision)) * kernel).sum(axis=1)
        return (centred * centred).sum(axis=1) + self.constant - explained

    def held_out_variances(self, folds: Folds) -> Array:
        """Return each example's predictive variance when its group is left out."""
        variances = np.empty(len(folds))
        for groups in folds.groups_by_size():
            blocks = self.precision[groups[:, :, None], groups[:, None]]
            with_noise = np.linalg.inv(blocks).diagonal(axis1=1, axis2=2)
            variances[groups] = (with_noise - self.noise).clip(1e-12)
        return variances


@dataclass(frozen=True)
class NoveltyDetector:
    """Sketches of some training images, with the thresholds for the novelty of a new image."""

    layout: Layout
    examples: Array  # sketches, as float16 or float32
    threshold: float  # for --reject
    foreign_threshold: float | None = None  # Beyond this, a label would be a guess.

    @classmethod
    def fit(cls, features: Features, folds: Folds) -> Self:
        """Sketch a sample of the images, and set the thresholds by their held-out novelties."""
        layout = features.layout
        indices = stratified_sample(folds.labels, MAX_EXAMPLES, folds.seed)

        def sketch_batch(batch: Array) -> Array:
            return sketch(features.read(batch), layout)

        examples = collect(sketch_batch, indices, batch_size_for(layout), "sketching")
        if all(view.normalization == HELLINGER for view in layout.views):
            examples = examples.astype(np.float16)  # Other values could be of any size.
        process = _GaussianProcess.fit(examples)
        novelties = process.held_out_variances(folds[indices])

        # The factor corrects for the size of the sample, as in conformal prediction.
        quantile = min(1, FAMILIAR_SHARE * (1 + 1 / len(indices)))
        threshold = np.quantile(novelties, quantile)
        foreign_threshold = max(
            FOREIGN_MARGIN * _high_novelty(novelties, folds.labels[indices]),
            MIN_FOREIGN_THRESHOLD * process.constant,
        )
        return cls(layout, examples, _rounded(threshold), _rounded(foreign_threshold))

    @cached_property
    def _process(self) -> _GaussianProcess:
        return _GaussianProcess.fit(self.examples)

    def novelty(self, features: Any) -> Any:
        """Return the novelty of each image, from an array or a tensor of features N×D."""
        return self._process.predictive_variances(sketch(features, self.layout))


def _high_novelty(novelties: Array, labels: Array) -> float:
    """Return a novelty that is high for a training image.

    It is made of quantiles, so that a stray frame does not count, but a rare class does.
    """
    class_medians = [np.median(novelties[labels == label]) for label in np.unique(labels)]
    return max(np.quantile(novelties, 0.9), *class_medians)


def _rounded(threshold: float) -> float:
    return float(f"{threshold:.4g}")


def sketch(features: Any, layout: Layout) -> Any:
    """Shorten an array or a tensor of features N×D to float32 sketches of at most SKETCH_SIZE.

    Counts are summed over their cells, and then normalised.
    """
    xp = namespace(features)
    normalized_views = []
    for view, span in layout.single.placed_views:
        values = features[:, span]
        if view.normalization == HELLINGER:
            counts = values.reshape(len(values), view.cells, -1).sum(axis=1, dtype=xp.float32)
            totals = counts.sum(axis=1, keepdims=True)
            normalized_views.append(xp.sqrt(counts) * view.scale_for(totals))
        else:
            normalized_views.append(values * view.weight)
    return fold_columns(xp.concatenate(normalized_views, axis=1), SKETCH_SIZE)
