"""`Preprocessing` in torch, in place of NumPy and Pillow. Tensors are N×C×H×W."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hybridnet_cli.data.contrast import IMAGE_AXES, LOCAL_CONTRAST_FLOOR, LOCAL_SIGMA_FRACTION
from hybridnet_cli.data.resampling import side_as_tensor
from hybridnet_cli.settings.fields import Size


def fitted(images: Tensor, size: Size, fit: str) -> Tensor:
    """Bring images of any size to this one, with Pillow's bilinear filter."""
    sides = torch.stack([side_as_tensor(side) for side in images.shape[2:]])
    wanted = torch.tensor(size)
    factors = wanted / sides
    # Of each side: the pixels that are read, and the pixels that they fill.
    read = wanted / factors.max() if fit == "crop" else sides
    filled = (sides * factors.min()).round() if fit == "pad" else wanted.double()
    down, across = (
        _resizing(images.shape[2 + axis], size[axis], sides[axis], read[axis], filled[axis])
        for axis in range(2)
    )
    return down @ images @ across.T


def _resizing(old: Any, new: int, side: Tensor, read: Tensor, filled: Tensor) -> Tensor:
    """new × old: it maps the middle `read` pixels of a line to the middle `filled` ones."""
    places, step = torch.arange(new) - ((new - filled) / 2).round(), read / filled
    centres = (side - read) / 2 + (places + 0.5) * step
    distances = (torch.arange(old).double() + 0.5 - centres[:, None]).abs() / step.clamp(1)
    weights = (1 - distances).clamp(0) * ((places >= 0) & (places < filled))[:, None]
    return (weights / weights.sum(dim=1, keepdim=True).clamp(1e-20)).float()


def with_contrast(images: Tensor, contrast: str) -> Tensor:
    """Sums are in float64, as in NumPy: their rounding would otherwise show on flat ground."""
    if contrast == "none":
        return images
    if contrast == "local":
        detail = images - _blurred(images)
        spread = _blurred(detail.square().mean(dim=1, keepdim=True)).sqrt()
        return _divided(
            detail, spread + LOCAL_CONTRAST_FLOOR * spread.mean(IMAGE_AXES, keepdim=True)
        )
    if contrast == "standard":
        centred = images - images.double().mean(IMAGE_AXES, keepdim=True).float()
        return with_contrast(centred, "unit") * images[0].numel() ** 0.5
    assert contrast == "unit"
    return _divided(images, images.double().square().sum(IMAGE_AXES, keepdim=True).sqrt().float())


def _divided(images: Tensor, by: Tensor) -> Tensor:
    return images / torch.where(by > 0, by, 1)


def _blurred(images: Tensor) -> Tensor:
    from scipy.ndimage import gaussian_filter1d

    deviation = LOCAL_SIGMA_FRACTION * min(images.shape[2:])
    down, across = (
        torch.tensor(gaussian_filter1d(np.eye(side), deviation, axis=0))
        for side in images.shape[2:]
    )
    return ((down @ images.double()).float().double() @ across.T).float()
