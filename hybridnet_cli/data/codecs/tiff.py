"""TIFF at full depth, with any number of bands."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from io import BytesIO
from math import prod
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from hybridnet_cli.data.codecs import pillow
from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixels
from hybridnet_cli.data.codecs.planes import ORIENTATION, flattened, on_white, upright
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.fields import Size

IMAGE_AXES = "YXCSE"  # Rows, columns and channels. Any other, such as depth or time, makes a stack.
NO_DATA = 42113  # GDAL's tag
# The samples that make a colour, where that is more than one.
COLOURS = dict.fromkeys([PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB], 3)
COLOURS[PHOTOMETRIC.SEPARATED] = 4
FAX = 2, 3, 4  # compressions, whose names differ between versions of tifffile
MOST_TRAILING_BANDS = 16
XYZ_TO_RGB = np.array(  # from shares of the white D50 to linear sRGB
    [[3.0217, -1.6169, -0.4048], [-0.9437, 1.9161, 0.0276], [0.0694, -0.2290, 1.1596]]
)
LEAST_OPAQUE = 0.25  # Of what transparency leaves visible, at least this share is opaque.


def decode(name: str, content: bytes, size: Size, most_pixels: int, plane: str) -> Array:
    """The first image that is no thumbnail, H×W×C, with all of its channels."""
    with _opened(content) as file:
        images = [series for series in file.series if not series.keyframe.is_reduced]
        first = (images or file.series)[0]
        page = first.keyframe
        if _is_for_libtiff(page):
            return pillow.decode(name, content, size, most_pixels, plane)
        if page.dtype is None or page.dtype.kind == "c":
            raise UnreadableImage(name, "its samples are complex, or of an unknown type")
        # A stack that was written plane by plane has a series for each. In OME they are scenes.
        alike = [s for s in images[1:] if (s.shape, s.dtype) == (first.shape, first.dtype)]
        stack = [first] if file.is_ome else [first, *alike]
        if len(images) > len(stack):
            note("some files have several images, and only the first is read", name)
        readers = [read for s in stack for read in _planes(name, s, len(content), most_pixels)]
        samples = flattened(name, readers, lambda read: _as_seen(name, read(), page), plane)
        return upright(_opaque(samples, page), page.tags.valueof(ORIENTATION, 1))


def _opened(content: bytes) -> TiffFile:
    """An OME image that is not all in this file is read as its plain pages."""
    file = TiffFile(BytesIO(content))
    xml = file.ome_metadata or ""
    this_file = re.findall(r'OME\s[^>]*?UUID="([^"]*)"', xml)[:1]
    spread = any(uuid not in this_file for uuid in re.findall(r"<[\w:]*UUID\b[^>]*>([^<]*)", xml))
    if spread or (file.is_ome and any(page is None for page in file.series[0].pages)):
        return TiffFile(BytesIO(content), is_ome=False)
    return file


def _is_for_libtiff(page: Any) -> bool:
    """Forms that tifffile does not decode, or does not bring to RGB."""
    jpeg = page.compression == COMPRESSION.JPEG
    colours = (PHOTOMETRIC.CIELAB,) if jpeg else (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR)
    shallow_colour = page.photometric in colours and page.bitspersample == 8
    return page.compression in (*FAX, COMPRESSION.OJPEG) or shallow_colour


def _axes(series: Any) -> str:
    """An array H×W×C that was saved with no names for its axes has become H pages of W×C."""
    *sides, last = series.shape
    unnamed = series.axes == "QYX" and last <= MOST_TRAILING_BANDS and 2 * last < min(sides)
    return "YXC" if unnamed else series.axes


def _planes(name: str, series: Any, file_bytes: int, most_pixels: int) -> list[Callable[[], Array]]:
    """For each step in depth, time or any such axis, a function that reads its H×W×C."""
    axes, shape, page = _axes(series), series.shape, series.keyframe
    if axes != series.axes:
        note("some files do not name their axes, and are taken for rows, columns, bands", name)
    kept = [axis in IMAGE_AXES for axis in axes]
    # The outer axes count pages, and the others lie within a page.
    outer = max(at for at in range(len(shape) + 1) if prod(shape[at:]) >= page.size)
    by_page = len(series.pages) == prod(shape[:outer])  # Else only the first page is listed.
    paged = outer if by_page else 0  # So many axes are taken by choosing pages.
    read_shape = [side if kept[at] or at >= paged else 1 for at, side in enumerate(shape)]
    height, width = (shape[axes.index(axis)] if axis in axes else 1 for axis in "YX")
    require_pixels(name, (height, width), most_pixels, max(prod(read_shape), prod(page.chunks)))
    order = sorted(range(len(axes)), key=lambda at: {"Y": 0, "X": 1, "S": 3}.get(axes[at], 2))
    steps = list(np.ndindex(*(1 if keep else n for n, keep in zip(shape, kept, strict=True))))

    @lru_cache(maxsize=1 if len(steps) > 1 else 0)  # A page may hold many planes.
    def pages(numbers: tuple[int, ...]) -> Array:
        if not by_page:
            return series.asarray(maxworkers=1)
        return np.array([_page_values(series.pages[n], file_bytes) for n in numbers])

    def plane(step: tuple[int, ...]) -> Array:
        picks = [slice(None) if kept[at] else slice(n, n + 1) for at, n in enumerate(step)]
        numbers = np.arange(prod(shape[:paged])).reshape(shape[:paged])[*picks[:paged]]
        values = pages(tuple(numbers.ravel().tolist())).reshape(read_shape)[..., *picks[paged:]]
        return values.transpose(order).reshape(height, width, -1)

    return [partial(plane, step) for step in steps]


def _page_values(page: Any, file_bytes: int) -> Array:
    """tifffile would give zeros for what is missing."""
    if page is None or len(page.dataoffsets) < prod(page.keyframe.chunked):
        raise ValueError("part of the image is missing")
    if np.add(page.dataoffsets, page.databytecounts).max() > file_bytes:
        raise ValueError("its data end early")
    return page.asarray(maxworkers=1)


def _filled(name: str, samples: Array, page: Any) -> Array:
    """No-data values, NaN and infinity become the mean of the rest of their band."""
    marker, real = None, samples.dtype.kind == "f"
    with suppress(ValueError):  # such as `None`, or `-1.#INF`
        marker = float(str(page.tags.valueof(NO_DATA)).replace(",", "."))
    if not real and marker is None:
        return samples
    with np.errstate(over="ignore"):
        missing = ~np.isfinite(samples.astype(np.float32))
        if marker is not None and page.photometric != PHOTOMETRIC.PALETTE:
            # The tag may be rounded. A whole number, such as 0, is also a band's value in a colour.
            marked = np.isclose(samples, marker, 1e-5, 0) if real else samples == marker
            missing |= marked if real else marked.all(axis=2, keepdims=True)
    if not missing.any():
        return samples
    note("some files have no-data, NaN or infinite pixels, which get their band's mean", name)
    sums = np.where(missing, 0, samples).sum(axis=(0, 1), dtype=float)
    means = sums / np.count_nonzero(~missing, axis=(0, 1)).clip(1)
    means = means if real else np.rint(means)
    return np.where(missing, means.astype(samples.dtype), samples)


def _as_seen(name: str, samples: Array, page: Any) -> Array:
    """Gray or RGB in which more is brighter, and then any other bands."""
    samples = _filled(name, samples, page)
    meaning, bits = page.photometric, page.bitspersample
    if meaning not in (*COLOURS, *range(4), PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise UnreadableImage(name, f"its colour space, {meaning!r}, is not supported")
    if isinstance(bits, int) and bits < 8 and meaning != PHOTOMETRIC.PALETTE:
        samples, bits = np.rint(samples * (255 / (2**bits - 1))).astype(np.uint8), 8
    count = COLOURS.get(meaning, 1)
    if samples.shape[2] > page.samplesperpixel:  # Its channels are pages.
        return _inverted(samples, bits) if meaning == PHOTOMETRIC.MINISWHITE else samples
    colour, bands = samples[..., :count], samples[..., count:]
    if meaning == PHOTOMETRIC.MINISWHITE:
        colour = _inverted(colour, bits)
    elif meaning == PHOTOMETRIC.PALETTE:
        table = page.colormap.T
        narrow = table.max() < 256 or not (table & 255).any() or (table % 257 == 0).all()
        table = (table >> 8 * (table.max() > 255)).astype(np.uint8) if narrow else table
        colour, bands = table[colour[..., 0].astype(int)], bands.astype(table.dtype)
    elif meaning == PHOTOMETRIC.SEPARATED:
        light, white = _inverted(colour, bits), 1 if samples.dtype.kind == "f" else 2**bits - 1
        mixed = light[..., :3] * (light[..., 3:] / white)
        colour = (mixed if white == 1 else np.rint(mixed)).astype(samples.dtype)
    elif meaning == PHOTOMETRIC.CIELAB:
        colour = _lab_as_rgb(colour)
    elif meaning == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        raise NotImplementedError(f"YCbCr of {bits} bits")
    return np.concatenate([colour, bands], axis=2) if bands.shape[2] else colour


def _opaque(samples: Array, page: Any) -> Array:
    """Laid on white, if a band is transparency.

    Writers mark any fourth channel as that, or leave the mark out, so there its values decide.
    """
    start = 1 if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE) else 3
    fourth = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and samples.shape[2] == 4
    white = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
    extras = list(page.extrasamples)
    if fourth and (not extras or (white == 255 and samples[..., 3].min() == white)):
        extras = [EXTRASAMPLE.UNASSALPHA]  # RGBA that lacks the tag, or RGB with a byte of padding
    if samples.shape[2] != start + len(extras):  # Its channels are pages.
        return samples
    for place, kind in enumerate(extras, start):
        alpha, premultiplied = samples[..., [place]], kind == EXTRASAMPLE.ASSOCALPHA
        if kind == EXTRASAMPLE.UNSPECIFIED or alpha.max() > white:
            continue
        cut_out = np.count_nonzero(alpha == white) > LEAST_OPAQUE * np.count_nonzero(alpha)
        if cut_out or premultiplied or not fourth:
            colour = on_white(samples[..., :start], alpha, premultiplied)
            return np.dstack([colour, np.delete(samples, place, axis=2)[..., start:]])
    return samples


def _lab_as_rgb(lab: Array) -> Array:
    """CIE L*a*b* of 16 bits, in which a* and b* are signed 256ths, as sRGB."""
    y, (a, b) = (lab[..., 0] / 655.35 + 16) / 116, np.moveaxis(lab[..., 1:].astype("i2"), 2, 0)
    roots = np.dstack([y + a / 256 / 500, y, y - b / 256 / 200])
    xyz = np.where(roots > 6 / 29, roots**3, (roots - 4 / 29) * 108 / 841)
    linear = (xyz @ XYZ_TO_RGB.T).clip(0, 1)
    rgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return np.rint(rgb * 65535).astype(np.uint16)


def _inverted(samples: Array, bits: int) -> Array:
    if samples.dtype.kind == "f":
        return max(1, samples.max()) - samples
    return 2**bits - 1 - samples if samples.dtype.kind == "u" else ~samples
