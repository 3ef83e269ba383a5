"""Telling images that are unlike the training images. No label is used.

An image's *sketch* says which patterns it has, wherever they lie. Its novelty is the variance that
a Gaussian process over the training sketches leaves at its own: how much of it they cannot explain.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hybridnet_cli.features.reduction import folded
from hybridnet_cli.features.vectors import Features, batch_size_for
from hybridnet_cli.features.views import HELLINGER, Layout
from hybridnet_cli.learn import ridge
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import stratified_sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.validation.splits import Folds

SKETCH_SIZE, MOST_EXAMPLES = 1024, 400
NOISE = 0.1  # of the sketches' variance
FOREIGN_MARGIN = 2  # times the novelty that nine in ten held-out training images stay below
LEAST_FOREIGN = 0.7  # of the variance. Retakes that were missed make examples seem too familiar.
FAMILIAR_SHARE = 0.93  # of held-out training images


@dataclass(frozen=True)
class NoveltyDetector:
    layout: Layout
    examples: Array  # float32 sketches of some training images
    threshold: float  # for --reject
    foreign_threshold: float | None = None  # Beyond this, a label would be a guess.

    @classmethod
    def fit(cls, features: Features, folds: Folds) -> Self:
        """The threshold comes from each example's novelty when its group is left out."""
        layout, rows = features.layout, stratified_sample(folds.labels, MOST_EXAMPLES, folds.seed)
        examples = collect(
            lambda part: sketch(features.read(part), layout),
            rows,
            batch_size_for(layout),
            "sketching",
        )
        _, _, noise, inverse = cls(layout, examples, 0)._process
        novelties, labels = np.empty(len(rows)), folds.labels[rows]
        for groups in folds[rows].leave_one_group_out():
            blocks = inverse[groups[:, :, None], groups[:, None]]
            novelties[groups] = (np.linalg.inv(blocks).diagonal(0, 1, 2) - noise).clip(1e-12)
        threshold = np.quantile(novelties, min(1, FAMILIAR_SHARE * (1 + 1 / len(rows))))
        # Quantiles, so that a stray frame does not count, but a rare class does.
        by_class = [np.median(novelties[labels == label]) for label in np.unique(labels)]
        usual = max(np.quantile(novelties, 0.9), *by_class)
        foreign = max(FOREIGN_MARGIN * usual, LEAST_FOREIGN * noise / NOISE)
        return cls(layout, examples, float(f"{threshold:.4g}"), float(f"{foreign:.4g}"))

    @cached_property
    def _process(self) -> tuple[Array, Array, float, Array]:
        """The examples' mean, the centred examples, the noise, and the inverse of the kernel."""
        mean = self.examples.mean(axis=0, dtype=float)
        centred = self.examples - mean
        variance = max(np.square(centred).sum(axis=1).mean(), 1e-12)
        # The constant stands for the mean, which an example that is left out has helped to make.
        precision = ridge.inverse(centred @ centred.T + variance, NOISE * variance)
        return mean, centred, NOISE * variance, precision

    def novelty(self, features: Array) -> Array:
        mean, centred, noise, inverse = self._process
        sketches = sketch(features, self.layout) - mean
        products = sketches @ centred.T + noise / NOISE
        explained = np.einsum("nm,nm->n", products @ inverse, products)
        return np.square(sketches).sum(axis=1) + noise / NOISE - explained


def sketch(features: Array, layout: Layout) -> Array:
    """float32 N × SKETCH_SIZE at most. Counts are summed over their cells, and then normalised."""
    parts = []
    for view, span in layout.single.placed_views:
        values = features[:, span]
        if view.normalization == HELLINGER:
            values = values.reshape(len(values), view.cells, -1).sum(axis=1, dtype=np.float32)
        parts.append(view.unscaled(values) * view.scales(values))
    return folded(np.hstack(parts), SKETCH_SIZE)
