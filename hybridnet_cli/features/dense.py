"""Dense features, which describe the surroundings of any point of an image at several scales."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.features.families.atoms import learn_atoms
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.threads import in_threads

ATOM_COUNT = 24  # at each level
PATCH_SIDE = 5
CONTRAST_FLOOR = 2  # With a floor this high, the atoms are learned where the contrast is.
CELL = 4  # A level's map has one position for each square of this many of its pixels along a side.
DEPTH = 16  # Each position keeps this many principal components.
SPAN = 3  # A point is described by this many positions along a side, at every level.
COLOUR_WEIGHT = 2  # of each channel's mean, against a typical response
STRIP_LINES = 64  # The patches of so many lines are in memory at once.


@dataclass(frozen=True)
class DenseFeatures:
    """The atoms of each level, and the projection of their responses. A level halves the last."""

    atoms: Array  # levels × atoms × the values of a patch
    means: Array  # levels × responses
    axes: Array  # levels × responses × DEPTH

    @classmethod
    def learn(cls, images: Sequence[Array], level_count: int, seed: int) -> Self:
        """Learn from some images C×H×W, without labels."""
        pyramids = [list(_pyramid(image, level_count)) for image in images]

        def learn_level(level: int) -> tuple[Array, Array, Array]:
            scaled = [pyramid[level] for pyramid in pyramids]
            atoms = _learn_atoms(scaled, seed)
            maps = [_responses(image, atoms) for image in scaled]
            responses = np.concatenate([one.reshape(-1, one.shape[2]) for one in maps])
            return atoms, responses.mean(axis=0), _principal_axes(responses)

        levels = in_threads(learn_level, range(level_count))
        return cls(*(np.array(parts, np.float32) for parts in zip(*levels, strict=True)))

    @property
    def channels(self) -> int:
        """How many channels an image must have."""
        return self.atoms.shape[2] // PATCH_SIDE**2

    def maps(self, image: Array) -> list[Array]:
        """Return each level's map of an image C×H×W, with a margin of SPAN positions."""
        maps = []
        for level, scaled in enumerate(_pyramid(image, len(self.atoms))):
            responses = _responses(scaled, self.atoms[level])
            components = (responses - self.means[level]) @ self.axes[level]
            maps.append(np.pad(components, [(SPAN, SPAN), (SPAN, SPAN), (0, 0)], "edge"))
        return maps


def describe_points(maps: list[Array], points: Array) -> Array:
    """Return a row for each point x, y: the positions around it in every map, interpolated."""
    parts = []
    for level, components in enumerate(maps):
        positions = points / (CELL * 2**level) - 0.5 + SPAN - SPAN // 2
        columns, rows = positions.astype(int).T
        across, down = (positions % 1).astype(np.float32).T[:, :, None, None, None]
        windows = sliding_window_view(components, (SPAN + 1, SPAN + 1), (0, 1))
        squares = windows.transpose(0, 1, 3, 4, 2)[rows, columns]
        squares = squares[:, :-1] + down * np.diff(squares, axis=1)
        squares = squares[:, :, :-1] + across * np.diff(squares, axis=2)
        parts.append(squares.reshape(len(points), SPAN * SPAN * DEPTH))
    return np.hstack(parts)


def reach(level_count: int) -> int:
    """Return how many pixels away from a point its description looks."""
    return SPAN * CELL * 2 ** (level_count - 1)


def _pyramid(image: Array, level_count: int) -> Iterator[Array]:
    """Yield an image at each level. Its edges are extended, so that every level has whole cells."""
    multiple = CELL * 2 ** (level_count - 1)
    height, width = image.shape[1:]
    image = np.pad(image, [(0, 0), (0, -height % multiple), (0, -width % multiple)], "edge")
    for _ in range(level_count):
        yield image
        rows = image[:, ::2] + image[:, 1::2]
        image = (rows[:, :, ::2] + rows[:, :, 1::2]) / 4


def _with_margin(image: Array) -> Array:
    margin = PATCH_SIDE // 2
    return np.pad(image, [(0, 0), (margin, margin), (margin, margin)], "edge")


def _correlations(image: Array, atoms: Array) -> Iterator[Array]:
    """Yield the responses to the atoms at every pixel, as strips of lines × W × atoms."""
    patches = sliding_window_view(_with_margin(image), (PATCH_SIDE, PATCH_SIDE), (1, 2))
    for lines in batches(image.shape[1], STRIP_LINES):
        columns = patches[:, lines].transpose(0, 3, 4, 1, 2).reshape(atoms.shape[1], -1)
        yield (columns.T @ atoms.T).reshape(-1, image.shape[2], len(atoms))


def _cell_means(values: Array) -> Array:
    height, width, depth = values.shape
    rows = values.reshape(height // CELL, CELL, width * depth).sum(axis=1)
    return rows.reshape(height // CELL, width // CELL, CELL, depth).sum(axis=2) / CELL**2


def _responses(image: Array, atoms: Array) -> Array:
    """Return for each cell the root of its mean response of each sign, and then its colour."""
    strips = []
    for correlations in _correlations(image, atoms):
        positive = _cell_means(np.maximum(correlations, 0))
        negative = np.maximum(positive - _cell_means(correlations), 0)
        strips.append(np.sqrt(np.dstack([positive, negative])))
    return np.dstack([np.vstack(strips), _cell_means(image.transpose(1, 2, 0))])


def _learn_atoms(images: list[Array], seed: int) -> Array:
    """Learn atoms whose responses to these images have unit variance."""
    height, width = np.min([image.shape[1:] for image in images], axis=0)
    stack = np.array([_with_margin(image[:, :height, :width]) for image in images])
    layer = learn_atoms(stack, (PATCH_SIDE, PATCH_SIDE), ATOM_COUNT, seed, floor=CONTRAST_FLOOR)
    atoms = layer.weights.reshape(ATOM_COUNT, -1).astype(np.float32)
    variances = [strip.var() for image in images for strip in _correlations(image, atoms)]
    return atoms / np.float32(np.sqrt(np.mean(variances)) or 1)


def _principal_axes(responses: Array) -> Array:
    """Return the projection onto the first principal components, which it half whitens."""
    deviations = responses.std(axis=0, dtype=float)
    of_atoms, of_colours = np.split(deviations, [2 * ATOM_COUNT])
    weights = np.ones(len(deviations))
    floor = 0.1 * of_colours.max() or 1  # A channel that hardly varies must not be amplified.
    weights[len(of_atoms) :] = COLOUR_WEIGHT * of_atoms.mean() / of_colours.clip(floor)

    variances, axes = np.linalg.eigh(np.cov(responses * weights, rowvar=False))
    variances = variances[-DEPTH:].clip(1e-6)
    gains = variances**-0.25 / np.sqrt(np.sqrt(variances).mean())
    return weights[:, None] * axes[:, -DEPTH:] * gains
