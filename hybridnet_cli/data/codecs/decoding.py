"""Choosing the decoder for an image file, by its first bytes. Each is imported on first use."""

from importlib import import_module

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.naming import DICOM_SUFFIXES
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

HEADER_BYTES = 132  # enough for `format_of`
TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
JPEG_START = b"\xff\xd8\xff"
PILLOW_STARTS = b"\x89PNG", JPEG_START, b"GIF8"  # those that are beyond doubt
# Old DICOM files have no preamble, and start with one of the first tags of group 8.
BARE_DICOM_STARTS = tuple(bytes([8, 0, element, 0]) for element in (0, 1, 5, 8, 0x12, 0x16))
HEIF_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"


def format_of(start: bytes) -> str | None:
    """The module that decodes a file, if its first bytes tell."""
    if start[128:132] == b"DICM" or start.startswith(BARE_DICOM_STARTS):
        return "dicom"
    if start.startswith(TIFF_STARTS):
        return "tiff"
    if start[4:8] == b"ftyp" and b"avif" in start[8:40]:
        return "pillow"
    if start[4:8] == b"ftyp" and start[8:12] in HEIF_BRANDS:
        return "heif"
    return "pillow" if start.startswith(PILLOW_STARTS) else None


def decode(name: str, content: bytes, size: Size, most_pixels: int, plane: str) -> Array:
    """H×W×C, upright and opaque. A JPEG may be decoded smaller, but never below `size`."""
    module = format_of(content) or ("dicom" if name.lower().endswith(DICOM_SUFFIXES) else "pillow")
    decoder = import_module(f"{__package__}.{module}")
    try:
        return decoder.decode(name, content, size, most_pixels, plane)
    except (HybridNetError, MemoryError):
        raise
    except Exception as error:  # Decoders raise many kinds.
        cause = " ".join(str(error).split()) or type(error).__name__
        valid = isinstance(error, NotImplementedError)
        fault = "in a form that is not supported" if valid else "damaged or truncated"
        raise UnreadableImage(name, f"it is {fault} ({cause})") from None


def draft_scale(content: bytes, size: Size) -> int:
    """By how much `decode` divides each side of this file."""
    if not content.startswith(JPEG_START):
        return 1
    from hybridnet_cli.data.codecs.pillow import jpeg_scale

    return jpeg_scale(content, size)
