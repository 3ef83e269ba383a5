"""These functions do in torch what `Preprocessing` does in NumPy. Images are N×C×H×W."""

from typing import Any

import torch
from torch import Tensor

from hybridnet_cli.data.contrast import IMAGE_AXES, LOCAL_CONTRAST_FLOOR, blur_matrices
from hybridnet_cli.data.resampling import side_as_tensor
from hybridnet_cli.settings.fields import Size


def resize(images: Tensor, size: Size, fit: str, max_side: int | None = None) -> Tensor:
    """Bring images of any size to this one, with Pillow's bilinear filter. `fit` is as --fit.

    With `max_side`, only what lies in a central square of that side is read.
    """
    old_sides = torch.stack([side_as_tensor(side) for side in images.shape[2:]])
    new_sides = torch.tensor(size)
    factors = new_sides / old_sides

    # Along each side, so many of the old pixels are read, and they fill so many of the new ones.
    read = new_sides / factors.max() if fit == "crop" else old_sides
    if max_side:
        # The square starts at a whole pixel, which leaves any odd pixel at the far end.
        read = read.clamp(max=max_side)
        old_sides = read + 2 * ((old_sides - read) / 2).floor()
    filled = (old_sides * factors.min()).round() if fit == "pad" else new_sides.double()

    vertical = _resizing_weights(images.shape[2], size[0], old_sides[0], read[0], filled[0])
    horizontal = _resizing_weights(images.shape[3], size[1], old_sides[1], read[1], filled[1])
    # Transpose before dividing: onnxruntime 1.24 cannot fuse that with a float64 product.
    horizontal = _sum_to_one(horizontal.T, dim=0)
    vertical = _sum_to_one(vertical, dim=1)

    # Pillow sums in float64 and rounds after each side. Flat regions then stay exactly flat.
    narrowed = (images.double() @ horizontal).float()
    return (vertical @ narrowed.double()).float()


def _resizing_weights(old: Any, new: int, old_side: Tensor, read: Tensor, filled: Tensor) -> Tensor:
    """Return the weights, new × old, that map a line's middle `read` pixels to `filled` new ones.

    Those are in the middle too. `old` may be a symbolic size, and `old_side` is its value.
    """
    positions = torch.arange(new) - ((new - filled) / 2).round()  # among the filled pixels
    step = read / filled
    centres = (old_side - read) / 2 + (positions + 0.5) * step  # among the old pixels

    old_centres = torch.arange(old).double() + 0.5
    distances = (old_centres - centres[:, None]).abs() / step.clamp(1)
    triangle = (1 - distances).clamp(0)
    is_filled = (positions >= 0) & (positions < filled)
    return triangle * is_filled[:, None]


def _sum_to_one(weights: Tensor, dim: int) -> Tensor:
    return weights / weights.sum(dim=dim, keepdim=True).clamp(1e-20)


def normalise_contrast(images: Tensor, contrast: str) -> Tensor:
    """Adjust the images as this value of --contrast says.

    Sums are in float64, as in NumPy. Their rounding would otherwise show in flat regions.
    """
    if contrast == "none":
        return images
    if contrast == "local":
        return _normalise_locally(images)
    if contrast == "standard":
        centred = images - images.double().mean(IMAGE_AXES, keepdim=True).float()
        return _scale_to_unit_norm(centred) * images[0].numel() ** 0.5
    assert contrast == "unit"
    return _scale_to_unit_norm(images)


def _scale_to_unit_norm(images: Tensor) -> Tensor:
    norms = images.double().square().sum(IMAGE_AXES, keepdim=True).sqrt().float()
    return _divide_unless_zero(images, norms)


def _normalise_locally(images: Tensor) -> Tensor:
    detail = images - _blur(images)
    deviation = _blur(detail.square().mean(dim=1, keepdim=True)).sqrt()
    floor = LOCAL_CONTRAST_FLOOR * deviation.mean(IMAGE_AXES, keepdim=True)
    return _divide_unless_zero(detail, deviation + floor)


def _divide_unless_zero(images: Tensor, divisors: Tensor) -> Tensor:
    return images / torch.where(divisors > 0, divisors, 1)


def _blur(images: Tensor) -> Tensor:
    """Blur as `normalise_locally` does, rounding to float32 after each matrix."""
    vertical, horizontal = map(torch.tensor, blur_matrices(*images.shape[2:]))
    blurred_vertically = (vertical @ images.double()).float()
    return (blurred_vertically.double() @ horizontal.T).float()
