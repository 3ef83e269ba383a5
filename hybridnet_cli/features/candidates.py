"""This is the fixed list of views that `run` weighs. docs/method.md gives the reason for each."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import ceil, prod
from typing import Any

from hybridnet_cli.data.preprocessing import within_area
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.branches import configure_branches
from hybridnet_cli.features.families.backbone.family import backbone_views, choose_window_model
from hybridnet_cli.features.families.base import Branch, Shape, family_of
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.network import FeatureOptions

# As a side in VIEWS, this stands for the working size itself.
FULL_SIDE = 0
# The smallest side in VIEWS. Images of less than twice this side are halved instead.
SMALL_SIDE = 16
# A block has at least this side, even if the grid then has fewer blocks than it asks for.
MIN_BLOCK_SIDE = 4
# Images larger than the minimum are also read in windows, and any above the maximum are shrunk
# first. Windows see small details, but their time grows with the area.
MIN_AREA_FOR_WINDOWS = 2 * 128 * 128
MAX_AREA_FOR_WINDOWS = 2**22
# Without --size, images are shrunk to about this area for their anomaly scores. A larger one shows
# smaller faults, but takes longer.
DEFAULT_ANOMALY_SIZE = (512, 512)
MAX_ANOMALY_SHRINK = 64

_WHOLE = {"net": "covariance", "turns": 4, "average": "mirror"}
_RINGS = _WHOLE | {"cells": "rings"}
_TFNET = {"net": "tfnet", "num_filters": (8, 8)}
_PCANET = {"net": "pcanet", "num_filters": (8, 8)}

# On large images these come first. Each is a `net`, and the factor by which it shrinks a side.
WINDOWS = [("windows", 1), ("contrast-windows", 1), ("windows", 2)]

# The most useful come first, for --effort. Each has a side, and shrinks the images to the area of
# a square with that side. In its settings, `grid` is the number of blocks along each side.
VIEWS: list[tuple[int, dict[str, Any]]] = [
    (32, _TFNET | {"patch": 7, "grid": 2}),
    (FULL_SIDE, _WHOLE),
    (FULL_SIDE, {"net": "contrast"}),
    (32, _RINGS | {"zoom": 2}),
    (32, _RINGS),
    (64, _PCANET | {"contrast": "local", "grid": 8, "overlap": 0}),
    (64, _TFNET | {"grid": 4, "overlap": 0, "average": "mirror"}),
    (32, {"net": "colour", "cells": "rings"}),
    (FULL_SIDE, {"net": "contrast", "pool": "centre"}),
    (32, _WHOLE),
    (32, {"net": "covariance", "cells": "quarters"}),
    (SMALL_SIDE, _RINGS),
    (32, _TFNET | {"grid": 2, "overlap": 0, "average": "turns"}),
    (32, _PCANET | {"grid": 2, "overlap": 0, "average": "turns", "zoom": 2}),
    (FULL_SIDE, {"net": "contrast", "pool": "ranked"}),
    (FULL_SIDE, {"net": "contrast", "pool": "grid"}),
    (32, {"net": "patches", "atoms": 128, "grid": 4, "average": "mirror"}),
    (32, _PCANET | {"patch": 7, "grid": 3}),
    (32, _TFNET | {"grid": 1, "average": "turns"}),
    (64, _TFNET | {"grid": 1}),
]

# Eight filters are too few for the patterns of colour images. These views have more, which pays
# for their time only with this many images.
MIN_IMAGES_FOR_WIDE_VIEWS = 400
_WIDE = {"num_filters": (16, 8), "grid": 2, "overlap": 0, "average": "mirror"}
WIDE_VIEWS = [(32, _WIDE | {"net": "hybrid", "patch": 3}), (32, _WIDE | {"net": "pcanet"})]


def candidate_branches(
    shape: Shape, original_area: int, image_count: int, options: FeatureOptions
) -> list[Branch]:
    """Return the first --effort views that fit working images of this shape, and every backbone's.

    `original_area` is a typical image's before it is shrunk. A network flag that is given holds
    for all views, and --net leaves only those of its family.
    """
    flags = dict(options.network)
    uses_windows = original_area > MIN_AREA_FOR_WINDOWS
    window_shrink = _shrink_factor(original_area, MAX_AREA_FOR_WINDOWS)

    candidates: list[dict[str, Any]] = []
    if uses_windows:
        candidates += [{"net": net, "shrink": factor * window_shrink} for net, factor in WINDOWS]
    uses_wide_views = shape[0] > 1 and image_count >= MIN_IMAGES_FOR_WIDE_VIEWS
    views = VIEWS + WIDE_VIEWS if uses_wide_views else VIEWS
    candidates += [_sized_settings(shape[1:], side, settings) for side, settings in views]
    if "net" in flags:
        family = family_of(flags["net"])
        candidates = [settings for settings in candidates if family_of(settings["net"]) is family]

    fitting = _branches_that_fit(shape, [settings | flags for settings in candidates])
    distinct = list(dict.fromkeys(fitting))
    branches = distinct[: options.effort] or configure_branches(shape, flags)

    models = options.blend.pretrained
    pretrained = [settings for name in models for settings in backbone_views(name)]
    if pretrained and uses_windows:
        model = choose_window_model(models)
        pretrained.append({"net": "backbone-windows", "model": model, "shrink": window_shrink})
    for settings in pretrained:
        branches += configure_branches(shape, settings)
    return branches


def anomaly_branch(shape: Shape, original_area: int, options: FeatureOptions) -> Branch:
    """Return the branch that gives anomaly scores, from images shrunk to the area of --size."""
    area = prod(options.image.size or DEFAULT_ANOMALY_SIZE)
    shrink = min(MAX_ANOMALY_SHRINK, max(1, _shrink_factor(original_area, area)))
    settings = {"net": "oddness", "shrink": shrink}
    if options.blend.pretrained:
        settings["net"] = "backbone-oddness"
        settings["model"] = choose_window_model(options.blend.pretrained)
    return configure_branches(shape, settings)[0]


def _shrink_factor(area: int, max_area: int) -> int:
    """Return the least whole number to divide an image's sides by, to bring it within an area."""
    return ceil((area / max_area) ** 0.5)


def _sized_settings(working_size: Size, side: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn an entry of VIEWS into the settings of a branch, for images of this working size."""
    working_area = prod(working_size)
    if side == FULL_SIDE:
        area = working_area
    elif side == SMALL_SIDE:
        area = min(side**2, working_area // 4)
    else:
        area = side**2

    size = within_area(working_size, area)
    sized = {**settings, "size": size}
    grid = sized.pop("grid", None)
    if grid:
        sized["block"] = tuple(min(length, max(MIN_BLOCK_SIDE, length // grid)) for length in size)
    return sized


def _branches_that_fit(shape: Shape, candidates: list[dict[str, Any]]) -> Iterator[Branch]:
    for settings in candidates:
        with suppress(SettingsError):  # Its patches are larger than these images.
            yield from configure_branches(shape, settings)
