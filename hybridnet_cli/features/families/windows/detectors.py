"""Detectors, which are the directions in which anomalous windows differ from typical ones."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.runtime.arrays import Array

# Whitening does not amplify directions with less than this fraction of the mean variance. A lower
# floor would bring out fainter patterns, and more noise.
WHITENING_FLOOR = 1

# With more images, a detector depends less on any one of them, and its pattern is more blurred.
IMAGES_PER_DETECTOR = 5


@dataclass(frozen=True)
class Whitening:
    """A linear map after which typical windows have a mean of zero and uncorrelated values."""

    mean: Array
    matrix: Array

    @classmethod
    def fit(cls, windows: Array) -> Self:
        """Learn the whitening of typical windows N×D."""
        mean = windows.mean(axis=0)
        centred = windows - mean
        covariance = (centred.T @ centred).astype(float) / len(windows)
        variances, axes = np.linalg.eigh(covariance)
        matrix = axes / np.sqrt(abs(variances) + WHITENING_FLOOR * variances.mean() + 1e-8)
        return cls(mean, matrix.astype(np.float32))

    def apply(self, windows: Array) -> Array:
        """Whiten windows N×D."""
        return (windows - self.mean) @ self.matrix

    def most_anomalous(self, windows: Array, count: int) -> Array:
        """Return the `count` of windows N×D that lie furthest from the mean once whitened."""
        whitened = self.apply(windows)
        squared_lengths = np.einsum("nd,nd->n", whitened, whitened)
        return windows[np.argsort(-squared_lengths)[:count]]


def learn_detectors(
    anomalous: list[Array], typical: list[Array], whitening: Whitening, count: int, seed: int
) -> Layer:
    """Learn detectors as a dense layer, scaled so that a typical image's strongest response is 1.

    `anomalous` and `typical` each have an array of windows for each of some images.

    A detector is the mean of an anomalous window and similar ones from other images. One made from
    a single image would suit that image better than any new one, and flatter its held-out score.
    """
    random = np.random.default_rng(seed)
    points = np.concatenate([_unit_length(whitening.apply(windows)) for windows in anomalous])
    anchors = points[random.choice(len(points), count, replace=len(points) < count)]
    similarity = points @ anchors.T  # points × detectors

    # Find each image's best match for each anchor, as images × detectors.
    ends = np.cumsum([len(windows) for windows in anomalous])
    best_matches = np.stack(
        [start + similarity[start:stop].argmax(axis=0) for start, stop in pairwise([0, *ends])]
    )

    # Average the matches from the images that match best.
    best_similarity = np.take_along_axis(similarity, best_matches, axis=0)
    best_images = np.argsort(-best_similarity, axis=0)[:IMAGES_PER_DETECTOR]
    members = np.take_along_axis(best_matches, best_images, axis=0)
    directions = _unit_length(points[members].sum(axis=0))

    peaks = [(whitening.apply(windows) @ directions.T).max(axis=0) for windows in typical]
    weights = whitening.matrix @ directions.T / max(1, np.median(peaks))
    return Layer(weights, -whitening.mean @ weights)


def _unit_length(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20)
