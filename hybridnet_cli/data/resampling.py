"""These functions resize and zoom float32 images N×C×H×W, by a matrix for each side."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from hybridnet_cli.runtime.arrays import Array, constant_like
from hybridnet_cli.settings.fields import Size


@cache
def resampling_matrix(old: int, new: int, zoom: float = 1, cubic: bool = False) -> Array:
    """Return the matrix, new × old, that resamples one side from `old` pixels to `new`.

    It is linear or cubic, and anti-aliased. It zooms about the centre, and mirrors the edges.
    """
    step = old / new / zoom
    centres = (np.arange(new) - (new - 1) / 2) * step + (old - 1) / 2
    positions = np.arange(-old, 2 * old)  # The side has a mirror image before it and after it.
    distances = abs(positions - centres[:, None]) / max(1, step)

    if cubic:  # Catmull-Rom
        near_weights = np.polyval([1.5, -2.5, 0, 1], distances)
        far_weights = np.polyval([-0.5, 2.5, -4, 2], distances.clip(1, 2))
        weights = np.where(distances < 1, near_weights, far_weights)
    else:
        weights = np.maximum(0, 1 - distances)
    weights = weights / weights.sum(axis=1, keepdims=True)

    before, within, after = np.split(weights, 3, axis=1)
    return (before[:, ::-1] + within + after[:, ::-1]).astype(np.float32)


def side_as_tensor(side: Any) -> Any:
    """Return a side's length as a float64 tensor. While a model is exported, it may be symbolic."""
    import torch

    return torch.scalar_tensor(side, dtype=torch.float64)


def resampling_tensor(old: Any, new: Any) -> Any:
    """Return the linear `resampling_matrix` as a tensor, for lengths that may be symbolic."""
    import torch

    step = side_as_tensor(old) / side_as_tensor(new)
    positions = torch.arange(old).double() + 0.5
    centres = (torch.arange(new).double()[:, None] + 0.5) * step
    mirrored = torch.stack([-positions, positions, 2 * side_as_tensor(old) - positions])[:, None]

    distances = (mirrored - centres).abs() / step.clamp(1)
    weights = (1 - distances).clamp(0).sum(dim=0)
    return (weights / weights.sum(dim=1, keepdim=True)).float()


def resampled(images: Any, *sizes: Size, zoom: float = 1) -> Any:
    """Zoom an array or a tensor, then resize it to each size in turn, all in one step."""
    if zoom == 1 and all(size == images.shape[2:] for size in sizes):
        return images

    all_sizes = [images.shape[2:], *sizes]
    vertical = _combined_matrix(tuple(height for height, _ in all_sizes), zoom)
    horizontal = _combined_matrix(tuple(width for _, width in all_sizes), zoom)
    return constant_like(images, vertical) @ images @ constant_like(images, horizontal).T


@cache
def _combined_matrix(lengths: tuple[int, ...], zoom: float) -> Array:
    """Return one matrix that zooms a side of the first length, then resizes it to each other."""
    matrix = resampling_matrix(lengths[0], lengths[0], zoom)
    for old, new in pairwise(lengths):
        matrix = resampling_matrix(old, new) @ matrix
    return matrix


def crop_and_resize(plane: Array, box: Array, size: Size) -> Array:
    """Crop a plane H×W to a box, and resize that part to `size`.

    The box is top, left, bottom and right. Where it reaches beyond the plane, the result is zero.
    """
    from PIL import Image

    top, left, bottom, right = box
    height, width = size
    image = Image.fromarray(plane.astype(np.float32))
    extent = left, top, right, bottom
    part = image.transform(
        (width, height), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    return np.asarray(part)
