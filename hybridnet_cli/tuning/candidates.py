"""The networks that the search may try, the likeliest first."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.fields import Size, show_size
from hybridnet_cli.settings.network import Branch, branches_for

LEAST_BLOCK = 6  # Smaller blocks cost most, and hold too few pixels for a histogram.
LEAST_HALF = 14  # Images are not halved to a shorter side than this.
PATCHES, HALF = {"net": "patches"}, {"size": "half"}

# What sets a front apart, and into how many blocks a side is cut for it.
POOL: list[tuple[dict[str, Any], tuple[int, ...]]] = [
    ({}, (4, 1, 8, 2)),
    (PATCHES, (4, 1, 8, 2)),
    ({"contrast": "local"}, (8, 4)),
    ({"patch": 3}, (4, 2, 1)),
    ({"patch": 7}, (4, 2, 1)),
    ({"smooth": 3}, (4, 2)),
    (HALF, (4, 1)),
    ({"contrast": "local"}, (2, 1)),
    ({"patch": 7}, (8,)),
    ({"patch": 3}, (8,)),
    (PATCHES | {"patch": 7}, (4, 2, 1)),
    (PATCHES | {"patch": 3}, (4, 2, 1)),
    ({"patch": 9}, (4, 2, 1)),
    (PATCHES | HALF, (4, 2, 1)),
    (PATCHES | {"contrast": "local"}, (8, 4, 2, 1)),
]


def candidates(
    shape: tuple[int, int, int], held: Mapping[str, Any], pyramids: bool
) -> dict[str, list[Branch]]:
    """Distinct networks that fit images of shape C×H×W, by their text for --branch.

    Settings that are `held` are not varied. `pyramids` pool small blocks into fewer cells.
    """
    found: dict[str, list[Branch]] = {}
    for own in _settings((shape[1], shape[2]), pyramids):
        text = ":".join(f"{name}={value}" for name, value in own.items() if name not in held)
        with suppress(SettingsError):
            branches = branches_for(shape, {**held, "branch": [text]})
            if branches not in found.values():
                found[text] = branches
    return found


def _settings(whole: Size, pyramids: bool) -> Iterator[dict[str, Any]]:
    for front, grids in POOL:
        size = whole
        if "size" in front:
            size = whole[0] // 2, whole[1] // 2
            if min(size) < LEAST_HALF:
                continue
            front = front | {"size": show_size(size)}
        for grid in grids:
            height, width = (min(side, max(LEAST_BLOCK, side // grid)) for side in size)
            pooling: dict[str, Any] = {"block": show_size((height, width))}
            if grid == 8:
                if max(size) < grid * LEAST_BLOCK:
                    continue
                pooling["overlap"] = 0
            elif grid == 4 and pyramids:
                pooling["pyramid"] = "4,2,1"
            yield front | pooling
