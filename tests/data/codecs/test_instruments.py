"""TIFF, DICOM, HEIC and AVIF, checked on pixel values."""

import logging
import shutil
import zipfile
from hashlib import md5, sha1, sha256
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.encaps import encapsulate

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.data.codecs.decoding import decode
from tests.data.support import opened
from tests.support import SMALL, dataset, stripes

RANDOM = np.random.default_rng(0)
COLOUR = stripes(1, (24, 32))[0].transpose(1, 2, 0).copy()


def read(path, most=10**6):
    return decode(str(path), Path(path).read_bytes(), (99, 99), most)


def tiff(array, **options):
    tifffile.imwrite("x.tif", array, **{"photometric": "minisblack", "metadata": None} | options)
    return read("x.tif")


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [
        dict(byteorder=">", planarconfig="contig"),
        dict(byteorder=">", planarconfig="separate", compression="lzw", predictor=True),
        dict(planarconfig="contig", compression="zstd", tile=(16, 16), bigtiff=True),
    ],
)
def test_any_type_order_layout_and_compression(dtype, options):
    bands = RANDOM.uniform(0, 120, (20, 18, 5)).astype(dtype)
    stored = bands.transpose(2, 0, 1) if options["planarconfig"] == "separate" else bands
    np.testing.assert_array_equal(tiff(stored, **options), bands, strict=True)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *(
            (mode, "tiff_lzw")
            for mode in ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK")
        ),
        *((mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")),
        ("1", "group4"),
        ("YCbCr", "tiff_lzw"),
        ("LAB", "raw"),
        ("RGB", "packbits"),
    ],
)
def test_what_pillow_writes_is_read_as_pillow_shows_it(mode, compression):
    image = Image.fromarray(COLOUR).convert(mode.replace("PA", "P")).convert(mode)
    if mode in ("LA", "PA", "RGBA"):
        image.putalpha(Image.fromarray(COLOUR[..., 0]))
    image.save("x.tif", compression=compression)
    shown = Image.open("x.tif")
    shown = (shown.convert("RGB") if mode == "LAB" else shown).convert("RGBA")
    wanted = np.asarray(Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown))
    assert abs(read("x.tif").astype(int) - wanted[..., :3]).max() <= 1


def test_what_the_samples_mean():
    gray = RANDOM.integers(0, 4096, (6, 8), np.uint16)
    np.testing.assert_array_equal(tiff(65535 - gray, photometric="miniswhite")[..., 0], gray)
    np.testing.assert_array_equal(
        tiff(gray > 99, photometric="miniswhite")[..., 0], 255 * (gray <= 99)
    )
    four = RANDOM.integers(0, 256, (6, 8, 4), np.uint8)
    np.testing.assert_array_equal(tiff(four, photometric="rgb", extrasamples=["unspecified"]), four)
    half = np.full((6, 8, 4), [10000, 0, 30000, 32768], np.uint16)
    assert tiff(half, photometric="rgb", extrasamples=["assocalpha"])[0, 0].tolist() == [
        42767,
        32767,
        62767,
    ]


@pytest.mark.parametrize(
    "kind", [dict(imagej=True), dict(ome=True), dict(imagej=True, truncate=True)]
)
def test_channels_are_kept_and_a_stack_says_which_plane_it_took(kind, caplog):
    stack = RANDOM.integers(0, 999, (2, 3, 4, 10, 12), np.uint16)
    found = tiff(stack, metadata={"axes": "TZCYX"}, **kind)
    np.testing.assert_array_equal(found, stack[0, 0].transpose(1, 2, 0))
    assert "2 in time and 3 in depth" in caplog.text and "only plane 1" in caplog.text


def test_an_array_saved_without_axes_keeps_its_bands():
    bands = RANDOM.random((20, 24, 5), np.float32)
    np.testing.assert_array_equal(tiff(bands, metadata={}), bands)


def test_missing_values_get_the_mean_of_their_band(caplog):
    image = np.float32([[[1, 10], [3, -9]], [[np.nan, 30], [np.inf, 20]]])
    found = tiff(image, planarconfig="contig", extratags=[(42113, "s", 0, "-9", True)])
    assert found.tolist() == [[[1, 10], [3, 20]], [[2, 30], [2, 20]]]
    assert "band's mean" in caplog.text


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_truncated_tiff_is_refused(compression):
    tiff(RANDOM.integers(0, 256, (60, 60), np.uint8), compression=compression, rowsperstrip=8)
    Path("x.tif").write_bytes(Path("x.tif").read_bytes()[:-700])
    with pytest.raises(HybridNetError, match=r"x.tif: it is damaged"):
        read("x.tif")


def dicom(path, stored, meaning="MONOCHROME2", lossless=False, **fields):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    scan.set_pixel_data(
        stored, meaning, 12 if stored.itemsize > 1 else 8, generate_instance_uid=False
    )
    scan.update(fields)
    if lossless:
        scan.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
        scan.PixelData = encapsulate([bytes(imagecodecs.jpegls_encode(stored.view("u2") & 4095))])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path


def test_dicom_values():
    gray, rescale = (
        RANDOM.integers(0, 4096, (6, 8), np.uint16),
        dict(RescaleSlope=2, RescaleIntercept=-9),
    )
    np.testing.assert_array_equal(read(dicom("a", gray))[..., 0], gray.astype("f4"), strict=True)
    inverted = read(dicom("b", 4095 - gray, "MONOCHROME1", **rescale))
    np.testing.assert_array_equal(inverted[..., 0], 2.0 * gray - 9)
    signed = gray.astype("i2") - 2048
    np.testing.assert_array_equal(read(dicom("c", signed, lossless=True))[..., 0], signed)
    np.testing.assert_array_equal(read(dicom("d", COLOUR, "RGB")), COLOUR, strict=True)


def test_patients_are_groups_and_no_file_names_one():
    images, labels = stripes()
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        who = f"MRN-{n // 2:05}"
        dicom(f"scans/{label}/1.2.840.{n}", image, PatientID=who, PatientName="Secret^Name")
    assert "12 groups, by PatientID" in api.run("scans", **SMALL, holdout=0)["about"]["grouped"]
    source = shutil.make_archive("scans", "zip", "scans")
    assert api.run(source, **SMALL, groups="patientid", report="r.html")["group_count"] == 12
    assert len(set(dataset("hybridnet-run/train.h5", "groups"))) == 12
    written = b"".join(p.read_bytes() for p in [*Path("hybridnet-run").iterdir(), Path("r.html")])
    hashes = [hashed(b"MRN-00003").hexdigest()[:8].encode() for hashed in (md5, sha1, sha256)]
    assert not any(secret in written for secret in [b"MRN-", b"Secret", *hashes])
    for image, name, who in zip(stripes(1, seed=1)[0], "abc", (0, 4, 99), strict=True):
        dicom(f"new/0/{name}.dcm", image, PatientID=f"MRN-{who:05}")
    scores = api.run("scans", "new", **SMALL)
    assert (scores["count"], scores["left_out"]) == (1, 2)


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_phone_photographs_are_upright(suffix):
    pillow_heif.register_heif_opener()
    gray, exif = np.dstack([COLOUR[..., 1]] * 3), Image.Exif()
    exif[0x112] = 6
    Image.fromarray(np.rot90(gray)).save(f"x.{suffix}", quality=95, exif=exif.tobytes())
    assert abs(read(f"x.{suffix}").astype(int) - gray).mean() < 3
    assert len(opened(f"x.{suffix}")) == 1


def test_the_pixel_limit_holds_before_decoding():
    pillow_heif.from_pillow(Image.fromarray(COLOUR)).save("x.heic")
    Image.fromarray(COLOUR).save("x.avif")
    tifffile.imwrite(
        "bands.tif", np.zeros((5, 5, 99), "u1"), photometric="minisblack", planarconfig="contig"
    )
    tiff(COLOUR[..., 0])
    for name in "x.heic", "x.avif", "x.tif", "bands.tif", dicom("x.dcm", COLOUR[..., 0].copy()):
        with pytest.raises(HybridNetError, match=f"{name}: .*--max-pixels 500"):
            read(name, most=500)


def test_images_that_are_passed_over_get_a_warning(made, caplog):
    folder = shutil.copytree(made.folder, Path("set/train"))
    shutil.copytree(made.folder / "0", "set/test/0")
    shutil.copytree(made.folder / "0", "set/spare")
    (folder / "0/a.czi").write_bytes(b"ZISRAWFILE")
    (folder / "0/notes.md").write_text("fine")
    shutil.copy(folder / "0/000.png", folder / "0/no suffix")
    assert len(opened("set", split="train")) == 24
    said = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert "passed over 2 images of another format" in said[0]
    assert "passed over 8 images that are in none of the splits" in said[1]


def test_zips_from_windows_and_macos(made):
    with zipfile.ZipFile("x.zip", "w") as archive:
        for name in "set\\a\\", "set\\a\\1.png", "set/eee/2.png", "__MACOSX/set/._2.png":
            archive.writestr(zipfile.ZipInfo(name), (made.folder / "0/000.png").read_bytes())
    Path("x.zip").write_bytes(Path("x.zip").read_bytes().replace(b"/eee/", "/e\u0301/".encode()))
    images = opened("x.zip")
    assert (images.labels.tolist(), len(images.digests())) == (["a", "é"], 2)


def test_forms_that_could_be_mistaken(caplog):
    red = np.full((4, 4, 3), [200, 0, 0], np.uint8)
    for marker in "0", "None", "-1.#INF":
        np.testing.assert_array_equal(
            tiff(red, photometric="rgb", extratags=[(42113, "s", 0, marker, True)]), red
        )
    hole = np.float32([[np.finfo("f4").min, 2]])
    assert tiff(hole, extratags=[(42113, "s", 0, "-3.40282e+38", True)]).ravel().tolist() == [2, 2]
    four = RANDOM.uniform(0, 3000, (6, 8, 4))
    np.testing.assert_array_equal(tiff(four, photometric="rgb"), four)
    tiff(four.astype("u2"), photometric="rgb")
    assert "nowhere opaque" in caplog.text
    with tifffile.TiffWriter("x.tif") as writer:
        writer.write(COLOUR[::4, ::4], subfiletype=1, metadata=None)
        writer.write(COLOUR, metadata=None)
    np.testing.assert_array_equal(read("x.tif"), COLOUR)
    scan = pydicom.dcmread(dicom("a", gray := COLOUR[..., 0].astype("u2"), RescaleSlope=None))
    scan.preamble, scan.file_meta = None, pydicom.dataset.FileMetaDataset()
    scan.save_as("bare", implicit_vr=False, little_endian=True)
    np.testing.assert_array_equal(read("bare")[..., 0], gray)
    assert len(opened("bare")) == 1
