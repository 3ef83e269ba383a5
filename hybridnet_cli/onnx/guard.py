"""These are the input checks of an ONNX graph, which decide what it refuses to label."""

from typing import NamedTuple

import torch
from torch import Tensor

from hybridnet_cli.data.preprocessing import SCALE_GAP, within_area
from hybridnet_cli.data.resampling import side_as_tensor
from hybridnet_cli.learn.input_checks import CONTRAST, MARGIN, MAX_AREA, PEAK
from hybridnet_cli.learn.model import Model
from hybridnet_cli.onnx.images import resize

ROUNDING_CONTRAST = 1e-5  # Resizing may give a flat image this much contrast.


class _Limits(NamedTuple):
    min_peak: float  # An image's peak is its brightest pixel.
    max_peak: float
    min_contrast: float  # as a share of the image's peak


def passed_checks(image: Tensor, model: Model) -> dict[str, Tensor]:
    """Return whether an image C×H×W passes each check. An image with a NaN does not.

    The key of a check is the message to show if it fails.
    """
    extractor = model.extractor
    preprocessing = extractor.preprocessing
    limits = _limits_of(model)

    height, width = image.shape[1:]
    longer_side = torch.maximum(side_as_tensor(height), side_as_tensor(width))
    if extractor.reads_originals:
        image = resize(image[None], within_area(preprocessing.size, MAX_AREA), "stretch")[0]
    peak = image.abs().max()
    gray = image.mean(dim=0)

    passed = {}
    if model.task.normal:
        deviation = (gray - gray.mean()).square().mean().sqrt()
        is_large_enough = longer_side >= extractor.min_side
        passed["the image is far smaller than the training images"] = is_large_enough
        min_contrast = max(limits.min_contrast, ROUNDING_CONTRAST)
        passed["the image is blank"] = deviation > min_contrast * peak
    if preprocessing.contrast == "none":
        training_peak = preprocessing.peak
        advice = f"check their scale, as those of the training images reached {training_peak:g}"
        passed[f"the pixels are far too bright; {advice}"] = peak <= limits.max_peak
        passed[f"the pixels are far too dark; {advice}"] = peak >= limits.min_peak
    return passed


def _limits_of(model: Model) -> _Limits:
    """Take the limits from the model's input checks, or else from its brightest training pixel."""
    if not model.input_checks:
        peak = model.extractor.preprocessing.peak
        return _Limits(min_peak=peak / SCALE_GAP, max_peak=peak * SCALE_GAP, min_contrast=0.0)

    low = model.input_checks.examples.min(0).tolist()
    high = model.input_checks.examples.max(0).tolist()
    return _Limits(
        min_peak=min(low[PEAK] / MARGIN, high[PEAK] / SCALE_GAP),
        max_peak=high[PEAK] * MARGIN,
        min_contrast=low[CONTRAST] / (high[PEAK] or 1) / MARGIN,
    )
