"""DICOM: the pixels, and the header fields that group images."""

from io import BytesIO
from typing import IO

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

from hybridnet_cli.data.codecs.checks import UnreadableImage, require_pixels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.settings.fields import Size

# pydicom has no decoder of its own for these, and they are common in hospitals.
DECODERS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
}


def decode(name: str, content: bytes, size: Size, most_pixels: int) -> Array:
    """The first frame, H×W×C. Gray of more than 8 bits gives its rescaled values, as float32."""
    scan = pydicom.dcmread(BytesIO(content), force=True)
    if "Rows" not in scan:
        raise UnreadableImage(name, "it is damaged, or a DICOM file that holds no image")
    require_pixels(name, (scan.Rows, scan.Columns), most_pixels)
    if (frames := int(scan.get("NumberOfFrames") or 1)) > 1:
        note("some files have several frames, and only frame 1 is read", f"{name}, of {frames}")
    if "TransferSyntaxUID" not in scan.file_meta:  # Old files lack the file header.
        implicit = scan.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        scan.file_meta.TransferSyntaxUID = syntax
    stored, meaning = _stored_values(scan, frames), scan.PhotometricInterpretation
    if meaning == "PALETTE COLOR":
        return apply_color_lut(stored, scan)[..., :3]
    if stored.ndim == 3:
        return stored
    if meaning == "MONOCHROME1":  # The least value is white.
        stored = 2**scan.BitsStored - 1 - stored if stored.dtype.kind == "u" else -1 - stored
    rescale = _rescale_of(scan)
    values = stored * float(rescale.get("RescaleSlope") or 1) + float(
        rescale.get("RescaleIntercept") or 0
    )
    if rescale.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored, rescale)
    if scan.BitsAllocated == 8 and stored.dtype == np.uint8 and np.array_equal(values, stored):
        return stored[..., None]
    return values.astype(np.float32)[..., None]


def _stored_values(scan: pydicom.Dataset, frames: int) -> Array:
    decoder = DECODERS.get(scan.file_meta.TransferSyntaxUID)
    if not decoder or scan.PhotometricInterpretation.startswith("YBR"):
        return pixel_array(scan, index=0)
    shape = scan.Rows, scan.Columns, scan.SamplesPerPixel
    out = np.empty(shape if shape[2] > 1 else shape[:2], "u1" if scan.BitsStored <= 8 else "u2")
    getattr(imagecodecs, decoder)(get_frame(scan.PixelData, 0, number_of_frames=frames), out=out)
    spare = 8 * out.itemsize - scan.BitsStored
    return (out << spare).view(f"{'ui'[scan.PixelRepresentation]}{out.itemsize}") >> spare


def _rescale_of(scan: pydicom.Dataset) -> pydicom.Dataset:
    """Enhanced files keep the slope and the intercept in a functional group."""
    for groups in "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence":
        for group in scan.get(groups, [])[:1]:
            for rescale in group.get("PixelValueTransformationSequence", []):
                return rescale
    return scan


def field_keyword(name: str) -> str | None:
    """DICOM's own spelling of a header field, if it has one of this name."""
    return next((k for k in pydicom.datadict.keyword_dict if k.lower() == name.lower()), None)


def header_field(file: IO[bytes], keyword: str) -> str:
    scan = pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=[keyword])
    return str(scan.get(keyword) or "").strip()
