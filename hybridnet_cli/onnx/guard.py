"""What a graph refuses to label. The limits are those of `Screen`, or else follow from `peak`."""

import torch
from torch import Tensor

from hybridnet_cli.data.preprocessing import SCALE_GAP, within_area
from hybridnet_cli.data.resampling import side_as_tensor
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.screening import MARGIN, MOST_AREA, PEAK, SPREAD
from hybridnet_cli.onnx.images import fitted

ROUNDING = 1e-5  # Resizing may give a flat image this much contrast.


def requirements(image: Tensor, extractor: Extractor, model: Model) -> dict[str, Tensor]:
    """For each cause of refusal, whether an image C×H×W is free of it. NaN never is."""
    working, met = extractor.preprocessing, {}
    darkest, brightest, flattest = working.peak / SCALE_GAP, working.peak * SCALE_GAP, 0.0
    if model.screen:
        low, high = model.screen.examples.min(0).tolist(), model.screen.examples.max(0).tolist()
        darkest, brightest = min(low[PEAK] / MARGIN, high[PEAK] / SCALE_GAP), high[PEAK] * MARGIN
        flattest = low[SPREAD] / (high[PEAK] or 1) / MARGIN
    side = torch.maximum(*map(side_as_tensor, image.shape[1:]))
    if extractor.reads_originals:
        image = fitted(image[None], within_area(working.size, MOST_AREA), "stretch")[0]
    peak, gray = image.abs().max(), image.mean(dim=0)
    if model.normal:
        least = max(family.least_side for family in extractor.blend.families)
        spread = (gray - gray.mean()).square().mean().sqrt()
        met["the image is far smaller than the training images"] = side >= least
        met["the image is blank"] = spread > max(flattest, ROUNDING) * peak
    if working.contrast == "none":
        scale = f"check their scale, as those of the training images reached {working.peak:g}"
        met[f"the pixels are far too bright; {scale}"] = peak <= brightest
        met[f"the pixels are far too dark; {scale}"] = peak >= darkest
    return met
