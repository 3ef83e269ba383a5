"""Detectors: the directions in which a set's oddest windows differ from its usual ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.runtime.arrays import Array

FLOOR = 1  # Directions with less than this share of the mean variance are not raised further.
ROUNDS = 8  # of k-means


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
    odd: Array, usual: list[Array], whitening: Whitening, count: int, seed: int
) -> Layer:
    """A dense layer, by spherical k-means on the whitened odd windows.

    `usual` has some windows of each of a few images. A typical image's strongest response is 1.
    """
    points, random = whitening(odd), np.random.default_rng(seed)
    directions = points[random.choice(len(points), count, replace=len(points) < count)]
    for _ in range(ROUNDS):
        np.add.at(directions := _unit(directions), (points @ directions.T).argmax(axis=1), points)
    directions = _unit(directions)
    typical = np.median([(whitening(each) @ directions.T).max(axis=0) for each in usual])
    weights = whitening.matrix @ directions.T / max(1, typical)
    return Layer(weights, -whitening.mean @ weights)


def _unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-20)
