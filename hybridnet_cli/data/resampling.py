"""Resizing and zooming float32 images N×C×H×W."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from hybridnet_cli.runtime.arrays import Array, like
from hybridnet_cli.settings.fields import Size


@cache
def resampling_matrix(old: int, new: int, zoom: float = 1, cubic: bool = False) -> Array:
    """new × old: linear or cubic, anti-aliased, about the centre, and mirrored at the edges."""
    step = old / new / zoom
    centres = (np.arange(new) - (new - 1) / 2) * step + (old - 1) / 2
    distances = abs(np.arange(-old, 2 * old) - centres[:, None]) / max(1, step)
    weights = np.maximum(0, 1 - distances)
    if cubic:  # Catmull-Rom
        near, far = np.polyval([1.5, -2.5, 0, 1], distances), distances.clip(1, 2)
        weights = np.where(distances < 1, near, np.polyval([-0.5, 2.5, -4, 2], far))
    before, within, after = np.split(weights / weights.sum(axis=1, keepdims=True), 3, axis=1)
    return (before[:, ::-1] + within + after[:, ::-1]).astype(np.float32)


def side_as_tensor(side: Any) -> Any:
    """A side as a float64 tensor. While a model is exported, it may stand for any number."""
    import torch

    return torch.scalar_tensor(side, dtype=torch.float64)


def resampling_tensor(old: Any, new: Any) -> Any:
    """The linear `resampling_matrix` in torch, for sides that may stand for any number."""
    import torch

    step, places = side_as_tensor(old) / side_as_tensor(new), torch.arange(old).double() + 0.5
    centres = (torch.arange(new).double()[:, None] + 0.5) * step
    mirrored = torch.stack([-places, places, 2 * side_as_tensor(old) - places])[:, None]
    weights = (1 - (mirrored - centres).abs() / step.clamp(1)).clamp(0).sum(dim=0)
    return (weights / weights.sum(dim=1, keepdim=True)).float()


def resampled(images: Any, *sizes: Size, zoom: float = 1) -> Any:
    """Zoom an array or a tensor, then resize it to each size in turn, all in one step."""
    if zoom == 1 and all(size == images.shape[2:] for size in sizes):
        return images
    down, across = (_chained(sides, zoom) for sides in zip(images.shape[2:], *sizes, strict=True))
    return like(images, down) @ images @ like(images, across).T


def cut_out(plane: Array, box: Array, size: Size) -> Array:
    """The part of a plane within top, left, bottom and right, at this size. Beyond it lie zeros."""
    from PIL import Image

    extent = Image.Transform.EXTENT, tuple(box[[1, 0, 3, 2]]), Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(plane.astype(np.float32)).transform(size[::-1], *extent))


@cache
def _chained(sides: tuple[int, ...], zoom: float) -> Array:
    matrix = resampling_matrix(sides[0], sides[0], zoom)
    for old, new in pairwise(sides):
        matrix = resampling_matrix(old, new) @ matrix
    return matrix
