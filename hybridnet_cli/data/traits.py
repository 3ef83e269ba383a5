"""The traits of an image that say how it was saved, and not what it shows."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.codecs.decoding import FileFormat
from hybridnet_cli.data.dataset import PREVIEW_SIZE, Dataset
from hybridnet_cli.runtime.arrays import Array, is_gray

# A pixel differs from an image's edge if it is off by more than this share of the image's range.
BORDER_TOLERANCE = 0.06
# In a line of a border, this share of the pixels may differ, which allows for compression and text.
MAX_BORDER_NOISE = 0.4
# In the next line, this share must differ. With less, an object's flat side could end a border.
MIN_BORDER_CONTRAST = 0.95
MAX_BORDER_SPREAD = 0.25  # The pixels of a border vary this much, beside those of other lines.
# Only so many pixels of each line are compared, which keeps large images quick.
LINE_SAMPLES = 64
JPEG_BLOCK = 8
# An image that was once a JPEG has steps this many times larger between its blocks than within.
MIN_BLOCKINESS = 1.15
BLOCKINESS_SIDE = 256  # It is measured on a corner of this size.


class Traits(NamedTuple):
    """The traits of one image. Each is a name, or else numbers of which near ones are alike."""

    size: tuple[float, ...]  # the logarithms of its height and width
    format: str
    compression: tuple[float, ...]  # the logarithm of a JPEG's coarseness; whether blocks show
    border: tuple[float, ...]  # for each side, whether it has one; whether they are bright


def traits_of(images: Dataset, index: int) -> Traits:
    """Read the traits of one image."""
    [pixels] = images.decode(index, PREVIEW_SIZE)
    saved = images.file_format(index) or FileFormat("array")
    size = saved.size or pixels.shape[:2]
    # A JPEG's own tables say more than its blocks do, which also depend on what it shows.
    shows_blocks = not saved.quantisation and _shows_blocks(pixels)
    channels = 1 if is_gray(pixels) else pixels.shape[2]
    return Traits(
        size=tuple(np.log(size).round(2)),
        format=f"{saved.name} {pixels.dtype} {channels}",
        compression=(round(np.log1p(saved.quantisation), 1), float(shows_blocks)),
        border=_borders(pixels),
    )


def _shows_blocks(pixels: Array) -> bool:
    """Return whether an image H×W×C has the grid of steps that JPEG leaves, along both axes."""
    gray = pixels[:BLOCKINESS_SIDE, :BLOCKINESS_SIDE].mean(axis=2, dtype=np.float32)
    if min(gray.shape) <= 4 * JPEG_BLOCK:
        return False
    for lines in gray, gray.T:
        steps = abs(np.diff(lines, axis=0)).mean(axis=1)
        by_phase = [steps[phase::JPEG_BLOCK].mean() for phase in range(JPEG_BLOCK)]
        if by_phase[-1] <= MIN_BLOCKINESS * max(by_phase[:-1]):
            return False
    return True


def _borders(pixels: Array) -> tuple[float, ...]:
    """Return whether each side of an image H×W×C has a border, and whether those are bright."""
    rows = _sampled_lines(pixels)
    columns = _sampled_lines(pixels.swapaxes(0, 1))
    sides = rows, rows[::-1], columns, columns[::-1]
    has_border = list(map(_starts_with_border, sides))
    edges = [lines[0].mean() for lines in compress(sides, has_border)]
    is_bright = bool(edges) and np.mean(edges) > rows.mean()
    return *map(float, has_border), float(is_bright)


def _sampled_lines(pixels: Array) -> Array:
    """Return some pixels of every line in gray, without any frame or bars at the lines' ends."""
    positions = np.linspace(0, pixels.shape[1] - 1, LINE_SAMPLES).astype(int)
    lines = pixels[:, positions].mean(axis=2, dtype=np.float32)
    varies = np.ptp(lines, axis=0) > BORDER_TOLERANCE * np.ptp(lines)
    return lines[:, varies] if varies.any() else lines


def _starts_with_border(lines: Array) -> bool:
    """Return whether the first lines are of one value, and end at a straight, sharp edge."""
    differs = abs(lines - np.median(lines[0])) > BORDER_TOLERANCE * np.ptp(lines)
    shares = differs.mean(axis=1)
    width = int(np.argmax(shares > MAX_BORDER_NOISE))
    if width == 0 or shares[width] < MIN_BORDER_CONTRAST:
        return False

    # In a pattern of stripes, the first line is no more even than the others.
    spreads = np.median(abs(lines - np.median(lines, axis=1, keepdims=True)), axis=1)
    return spreads[0] < MAX_BORDER_SPREAD * np.quantile(spreads, 0.75)
