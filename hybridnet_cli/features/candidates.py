"""The fixed list of views that `run` weighs. docs/method.md gives the reason for each."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from math import ceil, prod
from typing import Any

from hybridnet_cli.data.preprocessing import within_area
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.branches import configured
from hybridnet_cli.features.families.backbone.family import backbone_views, choose_window_model
from hybridnet_cli.features.families.base import Branch, Shape, family_of
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.network import FeatureOptions

FULL = 0  # as a side: the working size itself
SMALLEST = 16  # Smaller images than twice this side are halved instead.
LEAST_BLOCK = 4
WINDOW_AREA = 2 * 128 * 128  # Images with more pixels than this are also read in windows,
MOST_WINDOW_AREA = 2**22  # and shrunk for that if they have more than this.
ODDNESS_SIZE = 512, 512

_WHOLE = {"net": "covariance", "turns": 4, "average": "mirror"}
_RINGS = _WHOLE | {"cells": "rings"}
_QUARTERS = {"net": "covariance", "cells": "quarters"}
_TFNET = {"net": "tfnet", "num_filters": (8, 8)}
_PCANET = {"net": "pcanet", "num_filters": (8, 8)}

# On large images these come first. Each is a family of windows, and what it divides a side by.
WINDOWS = [("windows", 1), ("contrast-windows", 1), ("windows", 2)]

# The most useful come first, for --effort. Each has the side of a square of the images' area, and
# its settings, in which `grid` stands for the blocks a side.
VIEWS: list[tuple[int, dict[str, Any]]] = [
    (32, _TFNET | {"patch": 7, "grid": 4}),
    (32, _TFNET | {"patch": 7, "grid": 2}),
    (FULL, _WHOLE),
    (FULL, {"net": "contrast"}),
    (32, _RINGS | {"zoom": 2}),
    (32, _RINGS),
    (64, _PCANET | {"contrast": "local", "grid": 8, "overlap": 0}),
    (64, _TFNET | {"grid": 4, "overlap": 0, "average": "mirror"}),
    (32, {"net": "colour", "cells": "rings"}),
    (FULL, {"net": "contrast", "pool": "centre"}),
    (FULL, _RINGS),
    (64, _WHOLE),
    (32, _WHOLE),
    (32, _QUARTERS),
    (SMALLEST, _RINGS),
    (32, _TFNET | {"grid": 4, "average": "mirror"}),
    (32, _TFNET | {"grid": 2, "overlap": 0, "average": "turns"}),
    (32, _PCANET | {"grid": 2, "overlap": 0, "average": "turns", "zoom": 2}),
    (FULL, {"net": "contrast", "pool": "ranked"}),
    (FULL, {"net": "contrast", "pool": "grid"}),
    (32, {"net": "patches", "atoms": 128, "grid": 4}),
    (32, {"net": "patches", "atoms": 128, "grid": 4, "average": "mirror"}),
    (32, {"net": "patches", "atoms": 128, "patch": 7, "grid": 3}),
    (32, _TFNET | {"grid": 2}),
    (32, _PCANET | {"patch": 7, "grid": 3}),
    (32, _TFNET | {"grid": 1, "average": "turns"}),
    (64, _TFNET | {"grid": 1}),
    (64, _RINGS),
    (64, _QUARTERS),
    (SMALLEST, _QUARTERS),
]


def candidate_branches(shape: Shape, original_area: int, options: FeatureOptions) -> list[Branch]:
    """The first --effort views that fit working images of this shape, and every backbone's.

    `original_area` is a typical image's before it is shrunk. A network flag that is given holds
    for all views, and --net leaves only those of its family.
    """
    flags, shrink = dict(options.network), ceil((original_area / MOST_WINDOW_AREA) ** 0.5)
    windows = WINDOWS if original_area > WINDOW_AREA else []
    offered: list[dict[str, Any]] = [{"net": net, "shrink": n * shrink} for net, n in windows]
    offered += [_settings_for(shape[1:], side, settings) for side, settings in VIEWS]
    if "net" in flags:
        offered = [view for view in offered if family_of(view["net"]) is family_of(flags["net"])]
    fitting = dict.fromkeys(_fitting(shape, [view | flags for view in offered]))
    branches = list(islice(fitting, options.effort)) or configured(shape, flags)
    pretrained = [view for name in options.blend.pretrained for view in backbone_views(name)]
    if pretrained and windows:
        network = {
            "net": "backbone-windows",
            "model": choose_window_model(options.blend.pretrained),
        }
        pretrained.append(network | {"shrink": shrink})
    return branches + [branch for view in pretrained for branch in configured(shape, view)]


def _settings_for(working: Size, side: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    area = side**2 or working[0] * working[1]
    if side == SMALLEST:
        area = min(area, working[0] * working[1] // 4)
    sized = {**settings, "size": (size := within_area(working, area))}
    if grid := sized.pop("grid", None):
        sized["block"] = tuple(min(length, max(LEAST_BLOCK, length // grid)) for length in size)
    return sized


def _fitting(shape: Shape, views: list[dict[str, Any]]) -> Iterator[Branch]:
    for view in views:
        with suppress(SettingsError):  # Its patches are larger than these images.
            yield from configured(shape, view)


def anomaly_branch(shape: Shape, original_area: int, options: FeatureOptions) -> Branch:
    """The view that tells an odd image. It reads images shrunk to about the area of --size."""
    area = prod(options.image.size or ODDNESS_SIZE)
    shrink = min(64, ceil((original_area / area) ** 0.5) or 1)
    view = {"net": "oddness", "shrink": shrink}
    if options.blend.pretrained:
        view |= {"net": "backbone-oddness", "model": choose_window_model(options.blend.pretrained)}
    return configured(shape, view)[0]
