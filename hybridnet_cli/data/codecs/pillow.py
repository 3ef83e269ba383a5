"""The formats that Pillow opens. It keeps 8 bits of colour, so imagecodecs decodes the deeper."""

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

from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixels
from hybridnet_cli.data.codecs.planes import ORIENTATION, flattened, on_white, upright
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import process_wide
from hybridnet_cli.settings.fields import Size

FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "AVIF")
DRAFT_MARGIN = 4  # A JPEG is decoded smaller only as long as it stays this many times too large.
PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
COLOUR_PPM = re.compile(rb"P([36])" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d+)" * 3)


@process_wide
@contextmanager
def _own_pixel_limit() -> Iterator[None]:
    """Lift Pillow's limit, for which --max-pixels stands, and then give the caller's back."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def decode(name: str, content: bytes, size: Size, most_pixels: int, plane: str) -> Array:
    """H×W×1 or H×W×3."""
    if (ppm := COLOUR_PPM.match(content)) and int(ppm[4]) > 255:
        # Pillow keeps the depth of gray, so this is read as gray that is three times as wide.
        kind, width, height, white = map(int, ppm.groups())
        require_pixels(name, (height, width), most_pixels)
        gray = b"P%d %d %d %d" % (kind - 1, 3 * width, height, white) + content[ppm.end() :]
        return decode(name, gray, size, 3 * most_pixels, plane).reshape(height, width, 3)
    bits, shallow = _depth(content)
    try:
        with _own_pixel_limit(), Image.open(BytesIO(shallow), formats=FORMATS) as image:
            require_pixels(name, image.size[::-1], most_pixels)
            if image.format != "MPO" and getattr(image, "is_animated", False):
                sizes = [frame.size for frame in ImageSequence.Iterator(image)]
                steps = [step for step, sides in enumerate(sizes) if sides == sizes[0]]
                return flattened(name, steps, partial(_frame, image), plane)
            if bits > 8:
                return _on_white(_deep_samples(image, content, bits))
            image.draft(None, (DRAFT_MARGIN * max(size),) * 2)
            return _png(image, content) if image.format == "PNG" else _on_white(_samples(image))
    except UnidentifiedImageError:
        raise UnreadableImage(name, "it is damaged, or no image in a supported format") from None


def jpeg_scale(content: bytes, size: Size) -> int:
    """By how much `decode` divides each side. A damaged file gets its error when it is decoded."""
    with suppress(Exception), _own_pixel_limit(), Image.open(BytesIO(content)) as image:
        width = image.width
        image.draft(None, (DRAFT_MARGIN * max(size),) * 2)
        return round(width / image.width)
    return 1


def _depth(content: bytes) -> tuple[int, bytes]:
    """The bits of a sample, and the file with a header that Pillow accepts."""
    if content.startswith(b"\x89PNG"):
        return content[24], content
    if content[4:8] == b"ftyp" and (at := content.find(b"av1C")) > 0:
        return {0x40: 10, 0x60: 12}.get(content[at + 6] & 0x60, 8), content
    at = 2
    while content.startswith(b"\xff\xd8") and content[at] == 0xFF:
        if content[at + 1] in JPEG_FRAME_MARKERS and content[at + 4] > 8:
            return content[at + 4], content[: at + 4] + b"\x08" + content[at + 5 :]
        if content[at + 1] in JPEG_FRAME_MARKERS:
            break
        at += 1 if content[at + 1] == 0xFF else 2 + int.from_bytes(content[at + 2 : at + 4])
    return 8, content


def _deep_samples(image: Image.Image, content: bytes, bits: int) -> Array:
    """H×W×C, brought to the range of 16 bits."""
    decoder: Any = {"PNG": png_decode, "AVIF": avif_decode}.get(image.format or "", jpeg8_decode)
    samples = np.atleast_3d(decoder(content))
    samples = samples << 16 - bits | samples >> 2 * bits - 16
    return upright(samples, image.getexif().get(ORIENTATION, 1))


def _frame(image: Image.Image, step: int) -> Array:
    image.seek(step)
    return _on_white(_samples(image.copy()))


def _samples(image: Image.Image) -> Array:
    """H×W×C: gray or RGB, perhaps followed by alpha."""
    wide_pgm = image.format == "PPM" and image.mode == "I"
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("1", "La"):
        image = image.convert("L" if image.mode == "1" else "LA")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    samples = np.atleast_3d(np.asarray(image))
    return samples.astype(np.uint16) if wide_pgm else samples


def _on_white(samples: Array) -> Array:
    return samples if samples.shape[2] in (1, 3) else on_white(samples[..., :-1], samples[..., -1:])


def _png(image: Image.Image, content: bytes) -> Array:
    """A PNG of up to 8 bits. Pillow does not scale the gray that stands for transparent."""
    width, height, depth, colour_type = struct.unpack_from(">IIBB", content, 16)
    key = image.info.get("transparency") if colour_type in (0, 2) else None
    samples = _samples(image)
    # Pillow leaves rows blank where the data ends early. They touch an edge, however turned.
    edges = samples[:2], samples[-2:], samples[:, :2].swapaxes(0, 1), samples[:, -2:].swapaxes(0, 1)
    if colour_type == 3 or not all(edge.any(axis=(1, 2)).all() for edge in edges):
        _require_rows(content, height * (1 + (width * depth * PNG_CHANNELS[colour_type] + 7) // 8))
    if key is not None:
        step = 255 // (2**depth - 1) if depth in (2, 4) else 1
        clear = (samples == np.multiply(key, step)).all(axis=2, keepdims=True)
        samples = np.where(clear, np.iinfo(samples.dtype).max, samples)
    return _on_white(samples)


def _require_rows(content: bytes, promised: int) -> None:
    inflater, at = zlib.decompressobj(), 8
    while promised > 0 and at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        if kind == b"IDAT":
            promised -= len(inflater.decompress(content[at + 8 : at + 8 + length], promised))
        at += length + 12
    if promised > 0:
        raise ValueError("its header promises more rows than it has")
