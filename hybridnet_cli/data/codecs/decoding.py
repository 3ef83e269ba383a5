"""The first bytes of an image file choose its decoder, which is imported on first use."""

from importlib import import_module
from typing import NamedTuple

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.naming import DICOM_SUFFIXES
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

HEADER_BYTES = 132  # `decoder_for` needs this many bytes of a file.
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
JPEG_SIGNATURE = b"\xff\xd8\xff"
# Pillow opens more formats, but only these signatures leave no doubt that a file is an image.
PILLOW_SIGNATURES = b"\x89PNG", JPEG_SIGNATURE, b"GIF8"
# Old DICOM files have no preamble, and start with one of the first tags of group 8.
BARE_DICOM_SIGNATURES = tuple(bytes([8, 0, element, 0]) for element in (0, 1, 5, 8, 0x12, 0x16))
HEIF_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"


class FileFormat(NamedTuple):
    """How an image's file was saved."""

    name: str
    size: Size | None = None  # of a JPEG, upright, as it may be decoded smaller
    quantisation: float = 0  # a JPEG's mean step, which rises as its quality falls


def file_format(content: bytes) -> FileFormat:
    """Describe a file from its header."""
    decoder = decoder_for(content)
    if decoder not in (None, "pillow"):
        return FileFormat(decoder)
    from hybridnet_cli.data.codecs.pillow import describe_file

    return describe_file(content)


def decoder_for(header: bytes) -> str | None:
    """Return the name of the module that decodes a file, if its first bytes show the format."""
    if header[128:132] == b"DICM" or header.startswith(BARE_DICOM_SIGNATURES):
        return "dicom"
    if header.startswith(TIFF_SIGNATURES):
        return "tiff"
    if header[4:8] == b"ftyp" and b"avif" in header[8:40]:
        return "pillow"
    if header[4:8] == b"ftyp" and header[8:12] in HEIF_BRANDS:
        return "heif"
    if header.startswith(PILLOW_SIGNATURES):
        return "pillow"
    return None


def decode(name: str, content: bytes, size: Size, max_pixels: int, plane: str) -> Array:
    """Decode an image file to an upright, opaque array H×W×C.

    A JPEG may be decoded at a reduced size, but never below `size`. `plane` is the value of
    --plane. Each decoder's module has a `decode` that takes these same arguments.
    """
    module_name = decoder_for(content)
    if module_name is None:
        module_name = "dicom" if name.lower().endswith(DICOM_SUFFIXES) else "pillow"
    decoder = import_module(f"{__package__}.{module_name}")

    try:
        return decoder.decode(name, content, size, max_pixels, plane)
    except (HybridNetError, MemoryError):
        raise
    except Exception as error:  # The libraries raise many kinds of error.
        cause = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, NotImplementedError):
            problem = "in a form that is not supported"
        else:
            problem = "damaged or truncated"
        raise UnreadableImage(name, f"it is {problem} ({cause})") from None


def downscale_factor(content: bytes, size: Size) -> int:
    """Return the factor by which `decode` shrinks each side of this file's image."""
    if not content.startswith(JPEG_SIGNATURE):
        return 1
    from hybridnet_cli.data.codecs.pillow import jpeg_downscale_factor

    return jpeg_downscale_factor(content, size)
