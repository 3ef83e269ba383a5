"""This decoder reads TIFF files at their full bit depth, with any number of bands."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from io import BytesIO
from math import prod
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from hybridnet_cli.data.codecs import pillow
from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixel_limit
from hybridnet_cli.data.codecs.planes import (
    ORIENTATION_TAG,
    apply_orientation,
    composite_on_white,
    project_stack,
)
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.fields import Size

# These axes are rows, columns and channels. Any other, such as depth or time, makes a stack.
IMAGE_AXES = "YXCSE"
# An image's axes are sorted into rows, columns, any others, and then the samples of a pixel.
AXIS_RANKS = {"Y": 0, "X": 1, "S": 3}
OTHER_AXIS_RANK = 2
NO_DATA_TAG = 42113  # GDAL defines this tag.
# These are given by number, because their names differ between versions of tifffile.
FAX_COMPRESSIONS = 2, 3, 4
# For each supported colour space, this is the number of samples that make up a colour.
COLOUR_SAMPLES = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.CFA: 1,
    PHOTOMETRIC.LINEAR_RAW: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
# This takes XYZ, as fractions of the white point D50, to linear sRGB.
XYZ_TO_RGB = np.array(
    [[3.0217, -1.6169, -0.4048], [-0.9437, 1.9161, 0.0276], [0.0694, -0.2290, 1.1596]]
)
# An unnamed last axis up to this long is taken for bands. A higher limit would also take stacks
# of narrow images for bands.
MAX_UNNAMED_BANDS = 16
# A fourth channel is alpha if more than this fraction of its nonzero pixels are fully opaque.
# A lower value would take a stain for alpha, and a higher one would miss soft cut-outs.
MIN_OPAQUE_FRACTION = 0.25

OME_FILE_UUID = re.compile(r'OME\s[^>]*?UUID="([^"]*)"')
OME_PLANE_UUID = re.compile(r"<[\w:]*UUID\b[^>]*>([^<]*)")


def decode(name: str, content: bytes, size: Size, max_pixels: int, plane: str) -> Array:
    """Decode the first image that is not a thumbnail to H×W×C, with all of its channels."""
    with _open_tiff(content) as file:
        full_size_series = [series for series in file.series if not series.keyframe.is_reduced]
        first = full_size_series[0] if full_size_series else file.series[0]
        page = first.keyframe
        if _needs_libtiff(page):
            return pillow.decode(name, content, size, max_pixels, plane)
        if page.dtype is None or page.dtype.kind == "c":
            raise UnreadableImage(name, "its pixels are complex numbers, or of an unknown type")

        # A stack that was written plane by plane has a series for each plane. In an OME file,
        # further series are separate scenes.
        stack = [first]
        if not file.is_ome:
            for series in full_size_series[1:]:
                if series.shape == first.shape and series.dtype == first.dtype:
                    stack.append(series)
        if len(full_size_series) > len(stack):
            note("some files have several images, and only the first is read", name)

        readers = []
        for series in stack:
            readers += _plane_readers(name, series, len(content), max_pixels)

        def read_plane(reader: Callable[[], Array]) -> Array:
            return _to_gray_or_rgb(name, reader(), page)

        samples = project_stack(name, readers, read_plane, plane)
        samples = _remove_alpha(samples, page)
        return apply_orientation(samples, page.tags.valueof(ORIENTATION_TAG, 1))


def _open_tiff(content: bytes) -> TiffFile:
    """Open a TIFF. An OME image that is not all in this file is read as its plain pages."""
    file = TiffFile(BytesIO(content))
    xml = file.ome_metadata or ""
    match = OME_FILE_UUID.search(xml)
    file_uuid = match[1] if match else None
    names_other_files = any(uuid != file_uuid for uuid in OME_PLANE_UUID.findall(xml))
    if names_other_files or (file.is_ome and any(page is None for page in file.series[0].pages)):
        return TiffFile(BytesIO(content), is_ome=False)
    return file


def _needs_libtiff(page: Any) -> bool:
    """Return whether tifffile cannot decode this page, or would not convert it to RGB."""
    if page.compression in FAX_COMPRESSIONS or page.compression == COMPRESSION.OJPEG:
        return True
    if page.bitspersample != 8:
        return False
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression != COMPRESSION.JPEG
    return page.photometric == PHOTOMETRIC.CIELAB


def _axis_names(series: Any) -> str:
    """Return a letter for each axis of a series.

    An array H×W×C that was saved with no names for its axes has become H pages of W×C.
    """
    if series.axes == "QYX":
        height, width, bands = series.shape
        if bands <= MAX_UNNAMED_BANDS and 2 * bands < min(height, width):
            return "YXC"
    return series.axes


def _page_axis_count(series: Any) -> int | None:
    """Return how many leading axes count pages. The other axes lie within a page.

    Return None if the file lists only its first page, so that the series must be read whole.
    """
    shape = series.shape
    page_size = series.keyframe.size
    count = max(axis for axis in range(len(shape) + 1) if prod(shape[axis:]) >= page_size)
    return count if len(series.pages) == prod(shape[:count]) else None


def _plane_readers(
    name: str, series: Any, file_bytes: int, max_pixels: int
) -> list[Callable[[], Array]]:
    """For each position in depth, time or any such axis, return a function that reads its H×W×C."""
    axes = _axis_names(series)
    if axes != series.axes:
        note("some files do not name their axes, which are read as rows, columns and bands", name)
    shape = series.shape
    height = shape[axes.index("Y")] if "Y" in axes else 1
    width = shape[axes.index("X")] if "X" in axes else 1
    is_stack_axis = [letter not in IMAGE_AXES for letter in axes]

    # Only the pages of one plane are read at a time. This is the shape that they have together.
    page_axis_count = _page_axis_count(series)
    page_axes = page_axis_count or 0
    read_shape = [
        1 if is_stack_axis[axis] and axis < page_axes else side for axis, side in enumerate(shape)
    ]
    value_count = max(prod(read_shape), prod(series.keyframe.chunks))
    require_pixel_limit(name, (height, width), max_pixels, value_count)

    axis_ranks = [AXIS_RANKS.get(letter, OTHER_AXIS_RANK) for letter in axes]
    axis_order = sorted(range(len(axes)), key=lambda axis: axis_ranks[axis])
    stack_shape = [
        side if stacked else 1 for side, stacked in zip(shape, is_stack_axis, strict=True)
    ]
    positions = list(np.ndindex(*stack_shape))

    @lru_cache(maxsize=1 if len(positions) > 1 else 0)  # A page may hold many planes.
    def read_pages(page_numbers: tuple[int, ...]) -> Array:
        if page_axis_count is None:
            return series.asarray(maxworkers=1)
        return np.array([_read_page(series.pages[number], file_bytes) for number in page_numbers])

    def read_plane(position: tuple[int, ...]) -> Array:
        slices = tuple(
            slice(index, index + 1) if is_stack_axis[axis] else slice(None)
            for axis, index in enumerate(position)
        )
        page_grid = np.arange(prod(shape[:page_axes])).reshape(shape[:page_axes])
        page_numbers = page_grid[slices[:page_axes]].ravel().tolist()
        pages = read_pages(tuple(page_numbers)).reshape(read_shape)
        values = pages[..., *slices[page_axes:]]
        return values.transpose(axis_order).reshape(height, width, -1)

    return [partial(read_plane, position) for position in positions]


def _read_page(page: Any, file_bytes: int) -> Array:
    """Read a page, unless part of it is missing. tifffile would give zeros for that part."""
    if page is None or len(page.dataoffsets) < prod(page.keyframe.chunked):
        raise ValueError("part of the image is missing")
    if np.add(page.dataoffsets, page.databytecounts).max() > file_bytes:
        raise ValueError("the file ends before the image does")
    return page.asarray(maxworkers=1)


def _no_data_value(page: Any) -> float | None:
    text = str(page.tags.valueof(NO_DATA_TAG))
    try:
        return float(text.replace(",", "."))
    except ValueError:  # The text may be `None` or `-1.#INF`, for example.
        return None


def _fill_missing(name: str, samples: Array, page: Any) -> Array:
    """Replace no-data values, NaN and infinity by the mean of the rest of their band."""
    is_float = samples.dtype.kind == "f"
    no_data = _no_data_value(page)
    if not is_float and no_data is None:
        return samples

    with np.errstate(over="ignore"):
        is_missing = ~np.isfinite(samples.astype(np.float32))
        if no_data is not None and page.photometric != PHOTOMETRIC.PALETTE:
            if is_float:  # The tag's value may have been rounded.
                is_missing |= np.isclose(samples, no_data, rtol=1e-5, atol=0)
            else:  # An integer such as 0 also occurs in real colours, so all bands must have it.
                is_missing |= (samples == no_data).all(axis=2, keepdims=True)
    if not is_missing.any():
        return samples

    note("some files have no-data, NaN or infinite pixels, which get their band's mean", name)
    sums = np.where(is_missing, 0, samples).sum(axis=(0, 1), dtype=float)
    means = sums / np.count_nonzero(~is_missing, axis=(0, 1)).clip(1)
    if not is_float:
        means = np.rint(means)
    return np.where(is_missing, means.astype(samples.dtype), samples)


def _to_gray_or_rgb(name: str, samples: Array, page: Any) -> Array:
    """Convert to gray or RGB in which a higher value is brighter, followed by any other bands."""
    samples = _fill_missing(name, samples, page)
    photometric = page.photometric
    if photometric not in COLOUR_SAMPLES:
        raise UnreadableImage(name, f"its colour space, {photometric!r}, is not supported")

    bits = page.bitspersample
    if isinstance(bits, int) and bits < 8 and photometric != PHOTOMETRIC.PALETTE:
        samples = np.rint(samples * (255 / (2**bits - 1))).astype(np.uint8)
        bits = 8
    if samples.shape[2] > page.samplesperpixel:  # Its channels are pages.
        return _invert(samples, bits) if photometric == PHOTOMETRIC.MINISWHITE else samples

    colour_count = COLOUR_SAMPLES[photometric]
    colour = samples[..., :colour_count]
    other_bands = samples[..., colour_count:]
    if photometric == PHOTOMETRIC.MINISWHITE:
        colour = _invert(colour, bits)
    elif photometric == PHOTOMETRIC.PALETTE:
        palette = _palette(page)
        colour = palette[colour[..., 0].astype(int)]
        other_bands = other_bands.astype(palette.dtype)
    elif photometric == PHOTOMETRIC.SEPARATED:
        colour = _cmyk_to_rgb(colour, bits)
    elif photometric == PHOTOMETRIC.CIELAB:
        colour = _lab_to_rgb(colour)
    elif photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        raise NotImplementedError(f"YCbCr of {bits} bits")

    if other_bands.shape[2] == 0:
        return colour
    return np.concatenate([colour, other_bands], axis=2)


def _remove_alpha(samples: Array, page: Any) -> Array:
    """Lay the image on white, if one of its bands is alpha.

    Some writers mark any fourth channel of an RGB image as alpha, and others never do, so the
    values of that channel decide.
    """
    is_gray = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    colour_count = 1 if is_gray else 3
    is_rgb_plus_one = is_rgb and samples.shape[2] == 4
    white = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max

    extra_kinds = list(page.extrasamples)
    if is_rgb_plus_one:
        is_padding_byte = white == 255 and samples[..., 3].min() == white
        if not extra_kinds or is_padding_byte:
            extra_kinds = [EXTRASAMPLE.UNASSALPHA]
    if samples.shape[2] != colour_count + len(extra_kinds):  # Its channels are pages.
        return samples

    for band, kind in enumerate(extra_kinds, colour_count):
        alpha = samples[..., [band]]
        if kind == EXTRASAMPLE.UNSPECIFIED or alpha.max() > white:
            continue
        premultiplied = kind == EXTRASAMPLE.ASSOCALPHA
        opaque_count = np.count_nonzero(alpha == white)
        is_cut_out = opaque_count > MIN_OPAQUE_FRACTION * np.count_nonzero(alpha)
        if is_cut_out or premultiplied or not is_rgb_plus_one:
            colour = composite_on_white(samples[..., :colour_count], alpha, premultiplied)
            other_bands = np.delete(samples, band, axis=2)[..., colour_count:]
            return np.dstack([colour, other_bands])
    return samples


def _palette(page: Any) -> Array:
    """Return a page's colours, N×3. They are uint8 if they carry only 8 bits of information."""
    palette = page.colormap.T
    if palette.max() < 256:
        return palette.astype(np.uint8)
    is_scaled_up = (palette % 256 == 0).all() or (palette % 257 == 0).all()
    return (palette >> 8).astype(np.uint8) if is_scaled_up else palette


def _cmyk_to_rgb(cmyk: Array, bits: int) -> Array:
    is_float = cmyk.dtype.kind == "f"
    white = 1 if is_float else 2**bits - 1
    light = _invert(cmyk, bits)
    rgb = light[..., :3] * (light[..., 3:] / white)
    if not is_float:
        rgb = np.rint(rgb)
    return rgb.astype(cmyk.dtype)


def _lab_to_rgb(lab: Array) -> Array:
    """Convert 16-bit CIE L*a*b*, in which a* and b* are signed 256ths, to sRGB."""
    y = (lab[..., 0] / 655.35 + 16) / 116
    a = lab[..., 1].astype("i2")
    b = lab[..., 2].astype("i2")
    cube_roots = np.dstack([y + a / 256 / 500, y, y - b / 256 / 200])
    xyz = np.where(cube_roots > 6 / 29, cube_roots**3, (cube_roots - 4 / 29) * 108 / 841)

    linear = (xyz @ XYZ_TO_RGB.T).clip(0, 1)
    rgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return np.rint(rgb * 65535).astype(np.uint16)


def _invert(samples: Array, bits: int) -> Array:
    """Swap black and white."""
    if samples.dtype.kind == "f":
        return max(1, samples.max()) - samples
    if samples.dtype.kind == "u":
        return 2**bits - 1 - samples
    return ~samples
