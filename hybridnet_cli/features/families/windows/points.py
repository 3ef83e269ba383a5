"""Windows as points along their principal axes, and the distances between such points.

A *point* is a row of a window's coordinates along the axes, followed by the window's squared length
and by 1. That length includes the residual, which is the part that the axes miss. A fault often has
a large residual, as the axes were learned without it.

The functions that take `constants` serve NumPy arrays and torch tensors alike.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridnet_cli.runtime.arrays import Array, namespace
from hybridnet_cli.runtime.sampling import sample

COORDINATES = slice(None, -2)  # the columns of a point
SQUARED_LENGTH = -2

PCA_WINDOWS = 8000  # A sample of this many windows settles the principal axes.
PCA_FOLDS = 4


def learn_projection(
    windows: Array, weights: Array, axis_count: int, seed: int
) -> dict[str, Array]:
    """Return the constants with which `project` weights windows N×D and projects them."""
    windows = windows[sample(len(windows), PCA_WINDOWS, seed)]
    mean = windows.mean(axis=0)
    centred = (windows - mean) * weights
    _, ascending_axes = np.linalg.eigh(centred.T @ centred)
    axes = weights[:, None] * ascending_axes[:, -axis_count:]
    return {
        "windows/mean": mean,
        "windows/axes": axes.astype(np.float32),
        "windows/weights": weights.astype(np.float32),
    }


def project(windows: Any, constants: Mapping[str, Any]) -> Any:
    """Return the points of windows N×D."""
    xp = namespace(windows)
    centred = windows - constants["windows/mean"]
    coordinates = centred @ constants["windows/axes"]
    if "windows/weights" in constants:
        squares = (centred * centred) @ xp.square(constants["windows/weights"])[:, None]
    else:  # Files before version 4 leave the residual out.
        squares = xp.square(coordinates).sum(axis=1, keepdims=True)
    return xp.concatenate([coordinates, squares, xp.ones_like(squares)], axis=1)


def project_held_out(
    blocks_by_image: Sequence[list[Array]], projection: Mapping[str, Array], seed: int
) -> list[list[Array]]:
    """Return the points of each block of the very images that the projection was learned from.

    The axes fit those better than they will fit a new image. So each residual is taken from axes
    that were learned without its image.
    """
    points = [[project(block, projection) for block in blocks] for blocks in blocks_by_image]
    if len(points) < 2:
        return points

    weights = projection["windows/weights"]
    axis_count = projection["windows/axes"].shape[1]
    folds = np.arange(len(points)) % PCA_FOLDS
    for fold in np.unique(folds):
        others = [
            block
            for image in np.flatnonzero(folds != fold).tolist()
            for block in blocks_by_image[image]
        ]
        held_out = learn_projection(np.concatenate(others), weights, axis_count, seed)
        for image in np.flatnonzero(folds == fold).tolist():
            for block, block_points in zip(blocks_by_image[image], points[image], strict=True):
                correction = _residuals(project(block, held_out)) - _residuals(block_points)
                block_points[:, SQUARED_LENGTH] += correction
    return points


def _residuals(points: Array) -> Array:
    return points[:, SQUARED_LENGTH] - np.square(points[:, COORDINATES]).sum(axis=1)


def memory_matrix(constants: Mapping[str, Any]) -> Any:
    """Return the matrix whose product with a point is its squared distances from the memory bank.

    Each is divided by the spacing around that window of the bank, so the same difference counts for
    less where good parts vary more.
    """
    memory = constants["windows/memory"]  # Each row has coordinates, and half their squared length.
    xp = namespace(memory)
    half_squares = memory[:, -1:]
    rows = xp.concatenate(
        [-2 * memory[:, :-1], xp.ones_like(half_squares), 2 * half_squares], axis=1
    )
    return rows / constants.get("windows/spacing", 1)  # Files before version 4 have no spacing.


def distances_to_nearest(points: Any, matrix: Any) -> Any:
    """Return each point's distance from the nearest window, given rows of `memory_matrix`."""
    return namespace(points).amin(points @ matrix.T, axis=1).clip(0) ** 0.5
