"""The labelling app's model: a ridge regression on quick embeddings, which trains in a moment.

Embeddings are arrays of images × views × axes.
"""

from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.app_format import MIN_SCORED
from hybridnet_cli.learn.ridge import solve
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.weighing import score_views
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.validation.splits import DEFAULT_FOLDS, Folds, Split, tested_indices
from hybridnet_cli.validation.statistics import effective_count, wilson_interval

RIDGE_PENALTY = 0.05  # in units of the embeddings' variance
# The views are weighed on at most this many labels. The time grows with the cube of this number.
WEIGHING_LABELS = 300


class QuickModel:
    """A classifier of embeddings, whose views are weighed as `run` weighs them."""

    def __init__(self, embeddings: Array, samples: Samples, seed: int) -> None:
        """Train on labelled samples. They must have at least one class."""
        self.classes = samples.classes
        targets = Targets.of(samples, Classes(self.classes), seed)
        self._view_weights = _view_weights(embeddings, targets)
        vectors = self.blend(embeddings)
        gram = vectors @ vectors.T
        coefficients, _ = solve(gram, RIDGE_PENALTY, targets.encoded(), Folds(targets.folds.labels))

        # With the views' weights folded in, scoring needs no copy of the embeddings.
        column_weights = self._view_weights.repeat(embeddings.shape[2])[:, None]
        self._weights = (column_weights * (vectors.T @ coefficients)).astype(np.float32)
        self._bias = coefficients.sum(axis=0)

    def blend(self, embeddings: Array) -> Array:
        """Join the views of each embedding into one vector, each with its weight."""
        return (embeddings * self._view_weights[:, None]).reshape(len(embeddings), -1)

    def scores(self, embeddings: Array) -> Array:
        """Return the scores, images × classes. The highest gives the label."""
        return embeddings.reshape(-1, len(self._weights)) @ self._weights + self._bias


def _view_weights(embeddings: Array, targets: Targets) -> Array:
    view_count = embeddings.shape[1]
    shares = np.full(view_count, 1 / view_count)
    indices = targets.folds.validation_sample(WEIGHING_LABELS)
    sampled = targets[indices]
    if sampled.folds.can_validate:
        grams = [view @ view.T for view in embeddings[indices].transpose(1, 0, 2)]
        shares, _ = score_views(grams, sampled)
    return np.sqrt(shares).astype(np.float32)


class Accuracy(NamedTuple):
    """How often the model is right on typical images that it was not trained on."""

    share: float
    low: float  # the ends of its 95% interval
    high: float
    scored_count: int
    recent_count: int
    gain: float | None  # what the recent labels added to `share`, if enough others came before


def measure_accuracy(
    embeddings: Array, samples: Samples, is_scored: Array, is_recent: Array, seed: int
) -> Accuracy | None:
    """Cross-validate, and score only the typical images. Return None if those are too few."""
    folds = Folds.of(samples, seed)
    splits = folds.testing_only(folds.k_fold(DEFAULT_FOLDS), is_scored)
    if not folds.can_validate or sum(len(split.test) for split in splits) < MIN_SCORED:
        return None

    def share_right(splits: list[Split]) -> float:
        is_right = []
        for train, test in splits:
            model = QuickModel(embeddings[train], samples[train], seed)
            best = model.scores(embeddings[test]).argmax(axis=1)
            is_right += (np.array(model.classes, object)[best] == samples.labels[test]).tolist()
        return float(np.mean(is_right))

    share = share_right(splits)
    # The same images are scored again without the recent labels, so that only those differ.
    earlier_splits = [Split(train[~is_recent[train]], test) for train, test in splits]
    gain = None
    if is_recent.any() and min(len(split.train) for split in earlier_splits) >= MIN_SCORED:
        gain = share - share_right(earlier_splits)

    scored = samples[tested_indices(splits)]
    low, high = wilson_interval(share, effective_count(scored.groups, len(scored)))
    return Accuracy(share, low, high, len(scored), int(is_recent.sum()), gain)
