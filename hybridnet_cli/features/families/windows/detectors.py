"""Detectors: the directions in which a set's oddest windows differ from its usual ones."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.runtime.arrays import Array

FLOOR = 1  # Directions with less than this share of the mean variance are not raised further.
IMAGES_A_DETECTOR = 5


@dataclass(frozen=True)
class Whitening:
    mean: Array
    matrix: Array

    @classmethod
    def of(cls, windows: Array) -> Self:
        centred = windows - (mean := windows.mean(axis=0))
        energy, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(windows))
        matrix = axes / np.sqrt(abs(energy) + FLOOR * energy.mean() + 1e-8)
        return cls(mean, matrix.astype(np.float32))

    def __call__(self, windows: Array) -> Array:
        return (windows - self.mean) @ self.matrix

    def oddest(self, windows: Array, count: int) -> Array:
        """Those of windows N×D that lie furthest from the usual."""
        whitened = self(windows)
        return windows[np.argsort(-np.einsum("nd,nd->n", whitened, whitened))[:count]]


def learn_detectors(
    odd: list[Array], usual: list[Array], whitening: Whitening, count: int, seed: int
) -> Layer:
    """A dense layer. `odd` and `usual` have some windows of each of some images.

    A detector is the mean of an odd window and similar ones from other images. One made from a
    single image would suit that image better than any new one, and flatter its held-out score.
    A typical image's strongest response is 1.
    """
    images, random = [_unit(whitening(windows)) for windows in odd], np.random.default_rng(seed)
    points = np.concatenate(images)
    seeds = points[random.choice(len(points), count, replace=len(points) < count)]
    likeness, ends = points @ seeds.T, np.cumsum([len(windows) for windows in odd])
    bests = np.stack([a + likeness[a:b].argmax(axis=0) for a, b in pairwise([0, *ends])])
    order = np.argsort(-np.take_along_axis(likeness, bests, 0), axis=0)[:IMAGES_A_DETECTOR]
    directions = _unit(points[np.take_along_axis(bests, order, 0)].sum(axis=0))
    typical = np.median([(whitening(windows) @ directions.T).max(axis=0) for windows in usual])
    weights = whitening.matrix @ directions.T / max(1, typical)
    return Layer(weights, -whitening.mean @ weights)


def _unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-20)
