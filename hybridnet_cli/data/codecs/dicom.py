"""DICOM: the pixels, and the header fields that group images."""

from functools import partial
from io import BytesIO
from math import prod
from typing import IO, Any

import numpy as np
import pydicom
from imagecodecs import jpeg2k_decode, jpeg8_decode, jpegls_decode
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixels
from hybridnet_cli.data.codecs.planes import flattened
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

YBR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])


def decode(name: str, content: bytes, size: Size, most_pixels: int, plane: str) -> Array:
    """H×W×C. Gray of more than 8 bits gives its rescaled values, as float32."""
    scan = pydicom.dcmread(BytesIO(content), force=True)
    if "Rows" not in scan:
        raise UnreadableImage(name, "it is damaged, or a DICOM file that holds no image")
    require_pixels(name, (scan.Rows, scan.Columns), most_pixels)
    if "TransferSyntaxUID" not in scan.file_meta:  # Old files lack the file header.
        implicit = scan.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        scan.file_meta.TransferSyntaxUID = syntax
    frames = range(int(scan.get("NumberOfFrames") or 1))
    return flattened(name, frames, partial(_frame, scan), plane)


def _frame(scan: pydicom.Dataset, index: int) -> Array:
    stored, meaning = _stored_values(scan, index), scan.PhotometricInterpretation
    if meaning == "PALETTE COLOR":
        return apply_color_lut(stored, scan)[..., :3]
    if stored.ndim == 3:
        return stored
    rescale = _rescale_of(scan, index)
    slope, intercept = rescale.get("RescaleSlope") or 1, rescale.get("RescaleIntercept") or 0
    values = stored * float(slope) + float(intercept)
    if rescale.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored, rescale).astype(float)
    plain = scan.BitsAllocated == 8 and stored.dtype == np.uint8 and np.array_equal(values, stored)
    padding = _padding(scan, stored)
    shown = values if padding.all() else values[~padding]
    if meaning == "MONOCHROME1":  # The least value is white.
        values = shown.min() + shown.max() - values
    values[padding] = shown.min()
    return values.astype(np.uint8 if plain else np.float32)[..., None]


def _stored_values(scan: pydicom.Dataset, index: int) -> Array:
    """Colour comes as RGB. pydicom alone decodes only some of the kinds of JPEG."""
    syntax, colour = scan.file_meta.TransferSyntaxUID, scan.SamplesPerPixel > 1
    decoder: Any
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        space = "RGB" if colour else "GRAYSCALE"  # Nothing is converted, whatever a marker says.
        decoder = partial(jpeg8_decode, colorspace=space, outcolorspace=space)
    elif syntax == uid.JPEGExtended12Bit:
        decoder = jpeg8_decode
    elif syntax in uid.JPEGLSTransferSyntaxes:
        decoder = jpegls_decode
    elif syntax in uid.JPEG2000TransferSyntaxes:
        decoder = jpeg2k_decode
    else:
        return pixel_array(scan, index=index)
    shape = (scan.Rows, scan.Columns, scan.SamplesPerPixel)[: 2 + colour]
    stream = get_frame(scan.PixelData, index, number_of_frames=int(scan.get("NumberOfFrames") or 1))
    # The buffer holds a stream to the header's size. Its samples may be wider than the header's.
    stored = decoder(stream, out=bytearray(4 * prod(shape))).reshape(shape)
    bits = scan.BitsStored
    if scan.PhotometricInterpretation.startswith("YBR_FULL") and decoder is not jpeg8_decode:
        centred = stored - np.array([0, 1, 1]) * 2 ** (bits - 1)
        stored = np.rint(centred @ YBR_TO_RGB).clip(0, 2**bits - 1)
    width = np.min_scalar_type(2**bits - 1).itemsize
    spare = 8 * width - bits
    stored = stored.astype(f"u{width}") << spare
    return stored.view(f"{'ui'[scan.PixelRepresentation]}{width}") >> spare


def _padding(scan: pydicom.Dataset, stored: Array) -> Array:
    """Where the stored values only fill the frame, as around the circle of a CT slice."""
    fields = scan.get("PixelPaddingValue"), scan.get("PixelPaddingRangeLimit")
    # A signed value is often written as unsigned, which the change of type undoes.
    ends = np.array([end for end in fields if isinstance(end, int)]).astype(stored.dtype)
    if not len(ends):
        return np.zeros(stored.shape, bool)
    return (stored >= ends.min()) & (stored <= ends.max())


def _rescale_of(scan: pydicom.Dataset, index: int) -> pydicom.Dataset:
    """Enhanced files keep the slope and the intercept in a functional group."""
    of_frame = scan.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
    for group in *of_frame, *scan.get("SharedFunctionalGroupsSequence", []):
        for rescale in group.get("PixelValueTransformationSequence", []):
            return rescale
    return scan


def is_imageless(file: IO[bytes]) -> bool:
    """Whether it is meant to have no pixels, as a report is, unlike an image that was cut short."""
    tags: list[Any] = ["SOPClassUID", "BitsAllocated"]
    scan = pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=tags)
    kind = scan.get("SOPClassUID") or scan.file_meta.get("MediaStorageSOPClassUID")
    return bool(kind) and "Image" not in kind.name and "BitsAllocated" not in scan


def field_keyword(name: str) -> str | None:
    """DICOM's own spelling of a header field, if it has one of this name."""
    return next((k for k in pydicom.datadict.keyword_dict if k.lower() == name.lower()), None)


def header_field(file: IO[bytes], keyword: str) -> str:
    scan = pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=[keyword])
    return str(scan.get(keyword) or "").strip()
