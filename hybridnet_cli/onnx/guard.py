"""This module applies a model's checks to an image in torch, to decide what a graph refuses."""

import torch
from torch import Tensor

from hybridnet_cli.data.preprocessing import SCALE_GAP
from hybridnet_cli.data.resampling import side_as_tensor
from hybridnet_cli.learn.input_checks import InputChecks
from hybridnet_cli.learn.measurements import (
    Measurements,
    detail_ratio,
    measure,
    octave_contrasts,
)
from hybridnet_cli.learn.model import DEFAULTS, Model
from hybridnet_cli.onnx.images import resize
from hybridnet_cli.tasks.reasons import DARK, FOREIGN, MAGNIFICATION, SCALE, UNREADABLE


def failed_checks(image: Tensor, features: Tensor, model: Model) -> dict[str, Tensor]:
    """Tell whether an image C×H×W fails each check that `classify` makes, under its reason.

    `features` are the image's, 1×D. Each result has the shape [1], and the first check that
    fails gives the reason.
    """
    size = torch.stack([side_as_tensor(side) for side in image.shape[1:]]).float()
    failures = {UNREADABLE: (~image.isfinite()).float().sum()[None] > 0}
    if model.input_checks and model.checks_inputs(DEFAULTS):
        failures |= model.input_checks.failures(_measure(image, size, model.input_checks))
    else:
        failures |= _scale_failures(image, model)
        if model.extractor.reads_originals and model.declines_guesses(DEFAULTS):
            failures[MAGNIFICATION] = size.max()[None] < model.extractor.min_side

    novelty = model.novelty
    if novelty and novelty.foreign_threshold is not None:
        is_novel = novelty.novelty(features) > novelty.foreign_threshold
        failures[FOREIGN] = failures.get(FOREIGN, is_novel) | is_novel
    return failures


def _measure(image: Tensor, size: Tensor, checks: InputChecks) -> Measurements:
    max_side = checks.inspection.side if checks.inspection else None
    pixels = resize(image[None], checks.size, "stretch", max_side)
    fine_textures = fine_texture(image, size, checks.crop_side) if checks.reads_originals else None
    measurements = measure(pixels, size.max()[None], fine_textures, checks.colours is not None)
    return measurements._replace(detail_ratios=detail_ratio(image, pixels[0]))


def fine_texture(image: Tensor, size: Tensor, side: int) -> Tensor:
    """Measure the central crop at full size. A smaller image is padded to the size of the crop."""
    corner = ((size - side) / 2).floor().clamp(0)
    positions = corner[:, None] + torch.arange(side)  # of the rows and of the columns
    is_inside = positions < size[:, None]
    indices = (positions * is_inside).long()
    crop = image.index_select(1, indices[0]).index_select(2, indices[1]).mean(dim=0)
    padded = crop * (is_inside[0][:, None] & is_inside[1])
    return octave_contrasts(padded[None], size.clamp(max=side))


def _scale_failures(image: Tensor, model: Model) -> dict[str, Tensor]:
    """Check an image as `Preprocessing.scale_error` checks a set that has only this one."""
    preprocessing = model.extractor.preprocessing
    if preprocessing.contrast != "none" or not preprocessing.peak:
        return {}
    peak = image.abs().max()[None]
    return {
        SCALE: peak >= preprocessing.peak * SCALE_GAP,
        DARK: (peak > 0) & (peak <= preprocessing.peak / SCALE_GAP),
    }
