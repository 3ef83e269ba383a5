"""What a graph refuses to label. The limits come from `InputChecks`, or else from `peak`."""

import torch
from torch import Tensor

from hybridnet_cli.data.preprocessing import SCALE_GAP, within_area
from hybridnet_cli.data.resampling import side_as_tensor
from hybridnet_cli.learn.input_checks import CONTRAST, MARGIN, MAX_AREA, PEAK
from hybridnet_cli.learn.model import Model
from hybridnet_cli.onnx.images import fitted

ROUNDING = 1e-5  # Resizing may give a flat image this much contrast.


def requirements(image: Tensor, model: Model) -> dict[str, Tensor]:
    """For each cause of refusal, whether an image C×H×W is free of it. NaN never is."""
    extractor = model.extractor
    working, met = extractor.preprocessing, {}
    darkest, brightest, flattest = working.peak / SCALE_GAP, working.peak * SCALE_GAP, 0.0
    if model.input_checks:
        low, high = (
            model.input_checks.examples.min(0).tolist(),
            model.input_checks.examples.max(0).tolist(),
        )
        darkest, brightest = min(low[PEAK] / MARGIN, high[PEAK] / SCALE_GAP), high[PEAK] * MARGIN
        flattest = low[CONTRAST] / (high[PEAK] or 1) / MARGIN
    side = torch.maximum(*map(side_as_tensor, image.shape[1:]))
    if extractor.reads_originals:
        image = fitted(image[None], within_area(working.size, MAX_AREA), "stretch")[0]
    peak, gray = image.abs().max(), image.mean(dim=0)
    if model.task.normal:
        spread = (gray - gray.mean()).square().mean().sqrt()
        met["the image is far smaller than the training images"] = side >= extractor.min_side
        met["the image is blank"] = spread > max(flattest, ROUNDING) * peak
    if working.contrast == "none":
        scale = f"check their scale, as those of the training images reached {working.peak:g}"
        met[f"the pixels are far too bright; {scale}"] = peak <= brightest
        met[f"the pixels are far too dark; {scale}"] = peak >= darkest
    return met
