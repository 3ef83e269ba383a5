"""This decoder reads the pixels of DICOM files, and the header fields that group them."""

from collections.abc import Callable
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

from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixel_limit
from hybridnet_cli.data.codecs.planes import project_stack
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

YBR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])
INTEGER_KINDS = "u", "i"  # NumPy's letter for each value of PixelRepresentation


def decode(name: str, content: bytes, size: Size, max_pixels: int, plane: str) -> Array:
    """Decode a DICOM file to H×W×C.

    A gray image of more than 8 bits gives its rescaled values, as float32.
    """
    scan = pydicom.dcmread(BytesIO(content), force=True)
    if "Rows" not in scan:
        raise UnreadableImage(name, "it is damaged, or is a DICOM file that holds no image")
    require_pixel_limit(name, (scan.Rows, scan.Columns), max_pixels)

    if "TransferSyntaxUID" not in scan.file_meta:  # Old files lack the file header.
        is_implicit = scan.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        scan.file_meta.TransferSyntaxUID = syntax
    return project_stack(name, range(_frame_count(scan)), partial(_read_frame, scan), plane)


def _frame_count(scan: pydicom.Dataset) -> int:
    return int(scan.get("NumberOfFrames") or 1)


def _read_frame(scan: pydicom.Dataset, index: int) -> Array:
    """Return one frame H×W×C: RGB, or gray in which a higher value is brighter."""
    stored = _stored_values(scan, index)
    photometric = scan.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        return apply_color_lut(stored, scan)[..., :3]
    if stored.ndim == 3:
        return stored

    values = _rescale(stored, _rescale_fields(scan, index))
    is_8_bit = scan.BitsAllocated == 8 and stored.dtype == np.uint8
    stays_8_bit = is_8_bit and np.array_equal(values, stored)

    is_padding = _padding_mask(scan, stored)
    visible = values if is_padding.all() else values[~is_padding]
    if photometric == "MONOCHROME1":  # The lowest value is white.
        values = visible.min() + visible.max() - values
    values[is_padding] = visible.min()
    return values.astype(np.uint8 if stays_8_bit else np.float32)[..., None]


def _stored_values(scan: pydicom.Dataset, index: int) -> Array:
    """Return a frame's values before any rescaling. Colour comes as RGB."""
    decoder = _jpeg_decoder(scan)
    if decoder is None:
        return pixel_array(scan, index=index)

    shape = [scan.Rows, scan.Columns]
    if scan.SamplesPerPixel > 1:
        shape.append(scan.SamplesPerPixel)
    stream = get_frame(scan.PixelData, index, number_of_frames=_frame_count(scan))
    # The buffer stops a stream that is larger than the header says. It has four bytes for each
    # sample, because the stream's samples may be wider than the header's.
    stored = decoder(stream, out=bytearray(4 * prod(shape))).reshape(shape)

    bits = scan.BitsStored
    # Called with its defaults, jpeg8_decode has already converted to RGB.
    if scan.PhotometricInterpretation.startswith("YBR_FULL") and decoder is not jpeg8_decode:
        centred = stored - np.array([0, 1, 1]) * 2 ** (bits - 1)
        stored = np.rint(centred @ YBR_TO_RGB).clip(0, 2**bits - 1)

    # Shifting up and back down clears the unused high bits, or extends the sign into them.
    sample_bytes = np.min_scalar_type(2**bits - 1).itemsize
    unused_bits = 8 * sample_bytes - bits
    kind = INTEGER_KINDS[scan.PixelRepresentation]
    stored = stored.astype(f"u{sample_bytes}") << unused_bits
    return stored.view(f"{kind}{sample_bytes}") >> unused_bits


def _jpeg_decoder(scan: pydicom.Dataset) -> Callable[..., Any] | None:
    """Return a decoder for the kinds of JPEG that pydicom alone does not fully decode."""
    syntax = scan.file_meta.TransferSyntaxUID
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        # With one colour space for both, nothing is converted, whatever the stream's markers say.
        colour_space = "RGB" if scan.SamplesPerPixel > 1 else "GRAYSCALE"
        return partial(jpeg8_decode, colorspace=colour_space, outcolorspace=colour_space)
    if syntax == uid.JPEGExtended12Bit:
        return jpeg8_decode
    if syntax in uid.JPEGLSTransferSyntaxes:
        return jpegls_decode
    if syntax in uid.JPEG2000TransferSyntaxes:
        return jpeg2k_decode
    return None


def _rescale_fields(scan: pydicom.Dataset, index: int) -> pydicom.Dataset:
    """Return the part of the header that has a frame's slope and intercept.

    Enhanced files keep them in a functional group, of the frame or of all frames.
    """
    frame_groups = scan.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
    shared_groups = scan.get("SharedFunctionalGroupsSequence", [])
    for group in [*frame_groups, *shared_groups]:
        transformations = group.get("PixelValueTransformationSequence", [])
        if transformations:
            return transformations[0]
    return scan


def _rescale(stored: Array, fields: pydicom.Dataset) -> Array:
    """Apply the modality's look-up table, or else its slope and intercept."""
    slope = float(fields.get("RescaleSlope") or 1)
    intercept = float(fields.get("RescaleIntercept") or 0)
    if fields.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, fields).astype(float)
    return stored * slope + intercept


def _padding_mask(scan: pydicom.Dataset, stored: Array) -> Array:
    """Mark the pixels that only fill the frame, such as those around the circle of a CT slice."""
    fields = scan.get("PixelPaddingValue"), scan.get("PixelPaddingRangeLimit")
    # A signed value is often written as unsigned, which the change of dtype undoes.
    limits = np.array([field for field in fields if isinstance(field, int)]).astype(stored.dtype)
    if len(limits) == 0:
        return np.zeros(stored.shape, bool)
    return (stored >= limits.min()) & (stored <= limits.max())


def is_imageless(file: IO[bytes]) -> bool:
    """Return whether a file is meant to have no pixels.

    That is true of a report, for example, and false of an image that was cut short.
    """
    tags: list[Any] = ["SOPClassUID", "BitsAllocated"]
    scan = pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=tags)
    sop_class = scan.get("SOPClassUID") or scan.file_meta.get("MediaStorageSOPClassUID")
    if not sop_class:
        return False
    return "Image" not in sop_class.name and "BitsAllocated" not in scan


def field_keyword(name: str) -> str | None:
    """Return DICOM's own spelling of a header field, if it has a field of this name."""
    for keyword in pydicom.datadict.keyword_dict:
        if keyword.lower() == name.lower():
            return keyword
    return None


def read_header_field(file: IO[bytes], keyword: str) -> str:
    """Read one field of the header as text, which is empty if the field is absent."""
    scan = pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=[keyword])
    return str(scan.get(keyword) or "").strip()
