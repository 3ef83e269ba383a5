"""This decoder reads the formats that Pillow opens.

Pillow keeps only 8 bits of each colour, so imagecodecs decodes the files that have more.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from imagecodecs import avif_decode, jpeg8_decode, png_decode
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixel_limit
from hybridnet_cli.data.codecs.decoding import FileFormat
from hybridnet_cli.data.codecs.planes import (
    ORIENTATION_TAG,
    apply_orientation,
    composite_on_white,
    project_stack,
)
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import process_wide
from hybridnet_cli.settings.fields import Size

FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "AVIF")
# A JPEG is decoded at a reduced size only while it stays this many times larger than needed.
# A smaller margin is faster, but its pixels differ more from those of a full decoding.
DRAFT_MARGIN = 4
JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
AVIF_BIT_DEPTHS = {0x40: 10, 0x60: 12}  # by two flags in the av1C box
# The groups are the PPM's kind (3 for text, 6 for binary), width, height and maximum value.
COLOUR_PPM_HEADER = re.compile(rb"P([36])" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d+)" * 3)

# These are PNG's colour types.
PNG_GRAY = 0
PNG_RGB = 2
PNG_PALETTE = 3
PNG_GRAY_ALPHA = 4
PNG_RGBA = 6
PNG_CHANNELS = {PNG_GRAY: 1, PNG_RGB: 3, PNG_PALETTE: 1, PNG_GRAY_ALPHA: 2, PNG_RGBA: 4}


@process_wide
@contextmanager
def _without_pillow_limit() -> Iterator[None]:
    """Lift Pillow's limit on pixels, which --max-pixels replaces, and restore it afterwards."""
    limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def decode(name: str, content: bytes, size: Size, max_pixels: int, plane: str) -> Array:
    """Decode an image file to H×W×1 or H×W×3."""
    ppm_header = COLOUR_PPM_HEADER.match(content)
    if ppm_header and int(ppm_header[4]) > 255:
        # Pillow keeps the bit depth of gray, so read this as gray that is three times as wide.
        kind, width, height, white = map(int, ppm_header.groups())
        require_pixel_limit(name, (height, width), max_pixels)
        gray_header = b"P%d %d %d %d" % (kind - 1, 3 * width, height, white)
        gray_content = gray_header + content[ppm_header.end() :]
        return decode(name, gray_content, size, 3 * max_pixels, plane).reshape(height, width, 3)

    bits, openable = _bit_depth(content)
    try:
        with _without_pillow_limit(), Image.open(BytesIO(openable), formats=FORMATS) as image:
            require_pixel_limit(name, (image.height, image.width), max_pixels)
            if image.format != "MPO" and getattr(image, "is_animated", False):
                return _decode_animation(name, image, plane)
            if bits > 8:
                return _remove_alpha(_high_depth_samples(image, content, bits))
            _request_draft(image, size)
            if image.format == "PNG":
                return _decode_png(image, content)
            return _remove_alpha(_samples(image))
    except UnidentifiedImageError:
        reason = "it is damaged, or is not an image in a supported format"
        raise UnreadableImage(name, reason) from None


def jpeg_downscale_factor(content: bytes, size: Size) -> int:
    """Return the factor by which `decode` shrinks each side of a JPEG.

    A damaged file gives 1 here, and gets its error when it is decoded.
    """
    with suppress(Exception), _without_pillow_limit(), Image.open(BytesIO(content)) as image:
        full_width = image.width
        _request_draft(image, size)
        return round(full_width / image.width)
    return 1


def describe_file(content: bytes) -> FileFormat:
    """Describe a file that `decode` has read."""
    _, openable = _bit_depth(content)
    with _without_pillow_limit(), Image.open(BytesIO(openable), formats=FORMATS) as image:
        if not isinstance(image, JpegImageFile):
            return FileFormat(image.format or "")
        is_turned = image.getexif().get(ORIENTATION_TAG) in (5, 6, 7, 8)
        size = image.size if is_turned else (image.height, image.width)
        steps = next(iter(image.quantization.values()), [0])
        return FileFormat("JPEG", size, float(np.mean(steps)))


def _request_draft(image: Image.Image, size: Size) -> None:
    """Let Pillow decode a JPEG at a reduced size. Other formats are not affected."""
    min_side = DRAFT_MARGIN * max(size)
    image.draft(None, (min_side, min_side))


def _bit_depth(content: bytes) -> tuple[int, bytes]:
    """Return the bits in a sample, and the file's content with a header that Pillow accepts."""
    if content.startswith(b"\x89PNG"):
        return content[24], content

    if content[4:8] == b"ftyp":
        box_offset = content.find(b"av1C")
        if box_offset > 0:
            flags = content[box_offset + 6] & 0x60
            return AVIF_BIT_DEPTHS.get(flags, 8), content

    if content.startswith(b"\xff\xd8"):
        offset = _jpeg_precision_offset(content)
        if offset is not None and content[offset] > 8:
            return content[offset], content[:offset] + b"\x08" + content[offset + 1 :]
    return 8, content


def _jpeg_precision_offset(content: bytes) -> int | None:
    """Find the byte of a JPEG's frame header that gives the bits in a sample."""
    offset = 2
    while content[offset] == 0xFF:
        marker = content[offset + 1]
        if marker in JPEG_FRAME_MARKERS:
            return offset + 4
        if marker == 0xFF:  # a fill byte
            offset += 1
        else:
            segment_length = int.from_bytes(content[offset + 2 : offset + 4])
            offset += 2 + segment_length
    return None


def _high_depth_samples(image: Image.Image, content: bytes, bits: int) -> Array:
    """Decode samples of more than 8 bits to H×W×C, stretched to the range of 16 bits."""
    decoders: dict[str | None, Any] = {"PNG": png_decode, "AVIF": avif_decode}
    decoder = decoders.get(image.format, jpeg8_decode)
    samples = np.atleast_3d(decoder(content))
    # The highest bits are repeated in the lowest, so that white becomes exactly 65535.
    samples = (samples << (16 - bits)) | (samples >> (2 * bits - 16))
    return apply_orientation(samples, image.getexif().get(ORIENTATION_TAG, 1))


def _decode_animation(name: str, image: Image.Image, plane: str) -> Array:
    """Make one image of the frames that have the same size as the first."""
    sizes = [frame.size for frame in ImageSequence.Iterator(image)]
    indices = [index for index, size in enumerate(sizes) if size == sizes[0]]
    return project_stack(name, indices, partial(_read_frame, image), plane)


def _read_frame(image: Image.Image, index: int) -> Array:
    image.seek(index)
    return _remove_alpha(_samples(image.copy()))


def _samples(image: Image.Image) -> Array:
    """Return the upright image as H×W×C: gray or RGB, perhaps followed by alpha."""
    is_16_bit_pgm = image.format == "PPM" and image.mode == "I"
    ImageOps.exif_transpose(image, in_place=True)

    if image.mode == "1":
        image = image.convert("L")
    elif image.mode == "La":
        image = image.convert("LA")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")

    samples = np.atleast_3d(np.asarray(image))
    return samples.astype(np.uint16) if is_16_bit_pgm else samples


def _remove_alpha(samples: Array) -> Array:
    """Lay the image on white, if it has an alpha channel."""
    if samples.shape[2] in (1, 3):
        return samples
    return composite_on_white(samples[..., :-1], samples[..., -1:])


def _decode_png(image: Image.Image, content: bytes) -> Array:
    """Decode a PNG of up to 8 bits."""
    width, height, bits, colour_type = struct.unpack_from(">IIBB", content, 16)
    transparent_colour = None
    if colour_type in (PNG_GRAY, PNG_RGB):
        transparent_colour = image.info.get("transparency")
    samples = _samples(image)

    # Pillow leaves rows blank where the data ends early. In a palette, blank may be any colour.
    if colour_type == PNG_PALETTE or _has_blank_edge(samples):
        row_bits = width * bits * PNG_CHANNELS[colour_type]
        row_bytes = 1 + (row_bits + 7) // 8  # Each row starts with the number of its filter.
        _require_png_data(content, height * row_bytes)

    if transparent_colour is not None:
        # Pillow scales gray of 2 or 4 bits up to 8, but not the value that means transparent.
        scale = 255 // (2**bits - 1) if bits in (2, 4) else 1
        is_clear = (samples == np.multiply(transparent_colour, scale)).all(axis=2, keepdims=True)
        samples = np.where(is_clear, np.iinfo(samples.dtype).max, samples)
    return _remove_alpha(samples)


def _has_blank_edge(samples: Array) -> bool:
    """Return whether one of the two outermost lines on any side is all zeros.

    Missing rows touch an edge, whichever way the image has been turned.
    """
    transposed = samples.swapaxes(0, 1)
    edges = samples[:2], samples[-2:], transposed[:2], transposed[-2:]
    return not all(edge.any(axis=(1, 2)).all() for edge in edges)


def _require_png_data(content: bytes, expected_bytes: int) -> None:
    """Refuse a PNG whose image data unpacks to fewer bytes than its header promises."""
    inflater = zlib.decompressobj()
    missing_bytes = expected_bytes
    offset = 8
    while missing_bytes > 0 and offset + 8 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type == b"IDAT":
            chunk = content[offset + 8 : offset + 8 + length]
            missing_bytes -= len(inflater.decompress(chunk, missing_bytes))
        offset += length + 12  # The length, the type and the checksum take four bytes each.
    if missing_bytes > 0:
        raise ValueError("its header promises more rows than it has")
