"""TIFF at full depth, with any number of bands."""

import re
from contextlib import suppress
from io import BytesIO
from math import prod
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from hybridnet_cli.data.codecs import pillow
from hybridnet_cli.data.codecs.alpha import on_white
from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.fields import Size

CHANNEL_AXES, AXIS_NAMES = "CSE", {"Z": "depth", "T": "time"}
ORIENTATION, NO_DATA = 274, 42113  # tags
COLOURS = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}  # else one sample
FAX = COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4
MOST_TRAILING_BANDS = 16
NEVER_OPAQUE = (
    "some files mark a band as transparency though it is nowhere opaque, and are laid on white; "
    "if that band is data, save it as an unspecified extra sample"
)


def decode(name: str, content: bytes, size: Size, most_pixels: int) -> Array:
    """One plane of the first image, H×W×C, with all of its channels."""
    with _opened(content) as file:
        series = _main_series(file)
        page = series.keyframe
        if _is_for_libtiff(page):
            return pillow.decode(name, content, size, most_pixels)
        if page.dtype is None or page.dtype.kind == "c":
            raise UnreadableImage(name, "its samples are complex, or of an unknown type")
        if sum(not each.keyframe.is_reduced for each in file.series) > 1:
            note("some files have several images, and only the first is read", name)
        samples = _first_plane(name, series, len(content), most_pixels)
        samples = _as_seen(name, _filled(name, samples, page), page)
        turn = page.tags.valueof(ORIENTATION, 1)
    samples = samples.swapaxes(0, 1) if turn in (5, 6, 7, 8) else samples
    return samples[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def _opened(content: bytes) -> TiffFile:
    """An OME image that is not all in this file is read as its plain pages."""
    file = TiffFile(BytesIO(content), _multifile=False)
    spread = file.is_ome and len(set(re.findall('FileName="([^"]*)"', file.ome_metadata or ""))) > 1
    if spread or (file.is_ome and any(page is None for page in file.series[0].pages)):
        return TiffFile(BytesIO(content), is_ome=False)
    return file


def _main_series(file: TiffFile) -> Any:
    """The first image that is no thumbnail."""
    return next((each for each in file.series if not each.keyframe.is_reduced), file.series[0])


def _is_for_libtiff(page: Any) -> bool:
    """Forms that tifffile does not decode, or does not bring to RGB."""
    jpeg = page.compression == COMPRESSION.JPEG
    colours = (PHOTOMETRIC.CIELAB,) if jpeg else (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR)
    return page.compression in (*FAX, COMPRESSION.OJPEG) or page.photometric in colours


def _axes(series: Any) -> str:
    """An array H×W×C that was saved with no names for its axes has become H pages of W×C."""
    *sides, last = series.shape
    unnamed = series.axes == "QYX" and last <= MOST_TRAILING_BANDS and 2 * last < min(sides)
    return "YXC" if unnamed else series.axes


def _first_plane(name: str, series: Any, file_bytes: int, most_pixels: int) -> Array:
    """H×W×C. Of every other axis, such as depth or time, the first step is taken."""
    axes, shape, page = _axes(series), series.shape, series.keyframe
    if axes != series.axes:
        note("some files do not name their axes, and are taken for rows, columns, bands", name)
    kept = [axis in "YX" + CHANNEL_AXES for axis in axes]
    dropped = [(a, n) for a, n, keep in zip(axes, shape, kept, strict=True) if not keep and n > 1]
    if dropped:
        steps = " and ".join(
            f"{count} in {AXIS_NAMES.get(axis, 'a stack')}" for axis, count in dropped
        )
        note("some files have several planes, and only plane 1 is read", f"{name}, with {steps}")
    outer = len(shape) - next(
        n for n in range(len(shape) + 1) if prod(shape[len(shape) - n :]) >= page.size
    )
    by_page = len(series.pages) == prod(shape[:outer])  # Else only the first page is listed.
    picks = tuple(slice(None) if keep else slice(1) for keep in kept)
    read = [
        n if keep or at >= outer or not by_page else 1
        for at, (n, keep) in enumerate(zip(shape, kept, strict=True))
    ]
    height, width = (shape[axes.index(axis)] if axis in axes else 1 for axis in "YX")
    require_pixels(name, (height, width), most_pixels, max(prod(read), prod(page.chunks)))
    if by_page:
        numbers = np.arange(len(series.pages)).reshape(shape[:outer])[picks[:outer]].ravel()
        values = np.array([_page_values(series.pages[int(n)], file_bytes) for n in numbers])
    else:
        values = series.asarray(maxworkers=1)
    values = values.reshape(read)[picks]
    order = sorted(range(len(axes)), key=lambda at: {"Y": 0, "X": 1, "S": 3}.get(axes[at], 2))
    return values.transpose(order).reshape(height, width, -1)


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
    means = means if samples.dtype.kind == "f" else np.rint(means)
    return np.where(missing, means.astype(samples.dtype), samples)


def _as_seen(name: str, samples: Array, page: Any) -> Array:
    """Gray or RGB in which more is brighter, on white, and then any other bands."""
    meaning, bits = page.photometric, page.bitspersample
    if meaning not in (*COLOURS, *range(4), PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise UnreadableImage(name, f"its colour space, {meaning!r}, is not supported")
    if isinstance(bits, int) and bits < 8 and meaning != PHOTOMETRIC.PALETTE:
        samples, bits = np.rint(samples * (255 / (2**bits - 1))).astype(np.uint8), 8
    count, extras = COLOURS.get(meaning, 1), list(page.extrasamples)
    if samples.shape[2] > page.samplesperpixel:  # Its channels are pages, and have no alpha.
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
    if count == 3 and bands.shape[2] == 1 and (not extras or (bits == 8 and bands.min() == 255)):
        extras = [EXTRASAMPLE.UNASSALPHA]  # RGBA that lacks the tag, or RGB with a byte of padding
    for place, kind in enumerate(extras[: bands.shape[2]]):
        most = bands[..., place].max()
        if kind != EXTRASAMPLE.UNSPECIFIED and (bands.dtype.kind != "f" or most <= 1):
            if most < (1 if bands.dtype.kind == "f" else np.iinfo(bands.dtype).max):
                note(NEVER_OPAQUE, name)
            colour = on_white(colour, bands[..., [place]], kind == EXTRASAMPLE.ASSOCALPHA)
            bands = np.delete(bands, place, axis=2)
            break
    return np.concatenate([colour, bands], axis=2) if bands.shape[2] else colour


def _inverted(samples: Array, bits: int) -> Array:
    if samples.dtype.kind == "f":
        return max(1, samples.max()) - samples
    return 2**bits - 1 - samples if samples.dtype.kind == "u" else ~samples
