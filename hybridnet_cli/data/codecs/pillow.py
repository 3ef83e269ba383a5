"""The formats that Pillow decodes."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from hybridnet_cli.data.codecs.alpha import on_white
from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.threads import process_wide
from hybridnet_cli.settings.fields import Size

FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "AVIF")
DRAFT_MARGIN = 4  # A JPEG is decoded smaller only as long as it stays this many times too large.
PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type


@process_wide
@contextmanager
def _own_pixel_limit() -> Iterator[None]:
    """Lift Pillow's limit, for which --max-pixels stands, and then give the caller's back."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def decode(name: str, content: bytes, size: Size, most_pixels: int) -> Array:
    """H×W×1 or H×W×3."""
    try:
        with _own_pixel_limit(), Image.open(BytesIO(content), formats=FORMATS) as image:
            require_pixels(name, image.size[::-1], most_pixels)
            if image.format != "MPO" and getattr(image, "is_animated", False):
                note("some files have several frames, and only the first is read", name)
            image.draft(None, (DRAFT_MARGIN * max(size),) * 2)
            return _png(image, content) if image.format == "PNG" else _on_white(_samples(image))
    except UnidentifiedImageError:
        raise UnreadableImage(name, "it is damaged, or no image in a supported format") from None


def jpeg_scale(content: bytes, size: Size) -> int:
    """From the header alone. A damaged file gets its error when it is decoded."""
    with suppress(Exception), _own_pixel_limit(), Image.open(BytesIO(content)) as image:
        width = image.width
        image.draft(None, (DRAFT_MARGIN * max(size),) * 2)
        return round(width / image.width)
    return 1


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
    """Pillow drops the low bytes of 16-bit colour and alpha, and scales no transparent gray."""
    width, height, depth, colour_type = struct.unpack_from(">IIBB", content, 16)
    key = image.info.get("transparency") if colour_type in (0, 2) else None
    if depth == 16 and colour_type == 4:
        samples = np.ascontiguousarray(_unpacked_as("RGBA", content)).view(">u2")
    elif depth == 16 and colour_type:
        samples = _samples(image).astype(np.uint16) << 8 | _unpacked_as(
            f"{image.mode};16L", content
        )
    else:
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


def _unpacked_as(raw_mode: str, content: bytes) -> Array:
    with Image.open(BytesIO(content)) as image:
        image.tile = [tile._replace(args=raw_mode) for tile in image.tile]
        return _samples(image)


def _require_rows(content: bytes, promised: int) -> None:
    inflater, at = zlib.decompressobj(), 8
    while promised > 0 and at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        if kind == b"IDAT":
            promised -= len(inflater.decompress(content[at + 8 : at + 8 + length], promised))
        at += length + 12
    if promised > 0:
        raise ValueError("its header promises more rows than it has")
