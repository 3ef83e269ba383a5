"""TIFF, DICOM, HEIC and AVIF files are decoded to the right pixel values."""

import logging
import shutil
import zipfile
from functools import partial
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
from hybridnet_cli.data.preprocessing import Preprocessing
from tests.data.support import opened, write_dicom
from tests.support import SMALL, dataset, stripes

RANDOM = np.random.default_rng(0)
COLOUR = stripes(1, (24, 32))[0].transpose(1, 2, 0).copy()


def read(path, max_pixels=10**6, plane="mean"):
    return decode(str(path), Path(path).read_bytes(), (99, 99), max_pixels, plane)


def tiff(array, **options):
    """Write an array to `x.tif`, and read it back."""
    defaults = {"photometric": "minisblack", "metadata": None}
    tifffile.imwrite("x.tif", array, **(defaults | options))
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
        image.putalpha(Image.fromarray(np.where(COLOUR[..., 0] > 99, 255, COLOUR[..., 0])))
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
    composited = tiff(half, photometric="rgb", extrasamples=["assocalpha"])
    assert composited[0, 0].tolist() == [42767, 32767, 62767]


@pytest.mark.parametrize(
    "kind", [dict(imagej=True), dict(ome=True), dict(imagej=True, truncate=True)]
)
def test_channels_are_kept_and_a_stack_says_how_it_was_read(kind, caplog):
    stack = RANDOM.integers(0, 999, (2, 3, 4, 10, 12), np.uint16)
    tiff(stack, metadata={"axes": "TZCYX"}, **kind)
    planes = stack.reshape(6, 4, 10, 12).transpose(0, 2, 3, 1)
    wanted = dict(first=planes[0], middle=planes[3], max=planes.max(0), mean=planes.mean(0).round())
    for plane, image in wanted.items():
        np.testing.assert_array_equal(read("x.tif", plane=plane), image.astype("u2"), strict=True)
        message = f"some files are stacks, and each becomes one image by --plane {plane}"
        assert f"x.tif (6 planes): {message}" in caplog.text


def test_any_format_may_hold_a_stack():
    stack = RANDOM.integers(0, 256, (3, 16, 32), np.uint8)
    first, *rest = map(Image.fromarray, stack)
    for name in "x.gif", "x.png", "x.webp", "x.tif":
        first.save(name, save_all=True, append_images=rest, lossless=True)
    for plane in stack:
        tifffile.imwrite("appended.tif", plane, append=True)
    tifffile.imwrite("volume.tif", stack, photometric="minisblack", volumetric=True, tile=(16, 16))
    write_dicom("x.dcm", stack)
    for path in Path().glob("*.*"):
        assert (read(path)[..., 0] == stack.mean(0).round()).all(), path


def test_a_model_reads_stacks_as_it_was_trained_to():
    images, labels = stripes()
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        noise = RANDOM.integers(0, 256, (4, *image.shape), np.uint8)
        for folder, pixels in ("stacks", np.insert(noise, 2, image, 0)), ("plain", image):
            Path(folder, str(label)).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(f"{folder}/{label}/{n}.tif", pixels)
    model = api.run("stacks", **SMALL, plane="middle", holdout=0)["model"]
    for folder in "stacks", "plain":
        api.extract(folder, filters=model, out=f"{folder}.h5")
        api.classify(folder, model=model, out=f"{folder}-labels.h5")
    for store in "stacks.h5", "hybridnet-run/train.h5":
        np.testing.assert_array_equal(dataset(store, "features"), dataset("plain.h5", "features"))
    scores = [dataset(f"{folder}-labels.h5", "scores") for folder in ("stacks", "plain")]
    np.testing.assert_array_equal(*scores)
    assert Preprocessing.restore({"size": [8, 8], "channels": 1}).plane == "first"


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_fourth_channel_is_transparency_only_if_it_cuts_something_out(dtype):
    white = 1 if dtype == "f4" else np.iinfo(dtype).max
    four = (RANDOM.random((6, 8, 4)) * white / 2).astype(dtype)
    four[0, 0, 3] = white
    np.testing.assert_array_equal(tiff(four, photometric="rgb"), four)
    four[..., 3] = 0
    np.testing.assert_array_equal(tiff(four, photometric="rgb"), four)
    four[:2, :, 3] = white
    wanted = np.where(four[..., 3:], four[..., :3], white)
    np.testing.assert_allclose(tiff(four, photometric="rgb"), wanted, atol=1e-6)


def test_deep_colour_keeps_its_low_bits():
    deep = np.full((8, 16, 3), [1001, 2002, 3003], np.uint16)
    deep[:, 8:] += 1
    Path("x.ppm").write_bytes(b"P6 # a remark\n16 8\n4095\n" + deep.astype(">u2").tobytes())
    Path("x.avif").write_bytes(imagecodecs.avif_encode(deep, level=100, bitspersample=12))
    for name in "x.ppm", "x.avif":
        assert abs(read(name) / 65535 * 4095 - deep).max() < 0.1, name

    exif = Image.Exif()
    exif[0x112] = 6
    turned = b"\xff\xd8\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes()
    Path("x.jpg").write_bytes(turned + imagecodecs.jpeg8_encode(deep, 100)[2:])
    assert abs(read("x.jpg") / 65535 * 4095 - np.rot90(deep, 3)).max() < 2
    with pytest.raises(HybridNetError, match="8x16 pixels exceed"):
        read("x.jpg", max_pixels=99)

    white_and_red = np.array([[[100, 0, 0], [54.29, 80.8, 69.89]]]) * [655.35, 256, 256]
    rgb = tiff(white_and_red.astype("u2"), photometric="cielab") / 65535
    np.testing.assert_allclose(rgb, [[[1, 1, 1], [1, 0, 0]]], atol=0.01)


def test_an_array_saved_without_axes_keeps_its_bands():
    bands = RANDOM.random((20, 24, 5), np.float32)
    np.testing.assert_array_equal(tiff(bands, metadata={}), bands)


def test_missing_values_get_the_mean_of_their_band(caplog):
    image = np.float32([[[1, 10], [3, -9]], [[np.nan, 30], [np.inf, 20]]])
    filled = tiff(image, planarconfig="contig", extratags=[(42113, "s", 0, "-9", True)])
    assert filled.tolist() == [[[1, 10], [3, 20]], [[2, 30], [2, 20]]]
    assert "band's mean" in caplog.text


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_truncated_tiff_is_refused(compression):
    tiff(RANDOM.integers(0, 256, (60, 60), np.uint8), compression=compression, rowsperstrip=8)
    Path("x.tif").write_bytes(Path("x.tif").read_bytes()[:-700])
    with pytest.raises(HybridNetError, match=r"x.tif: it is damaged"):
        read("x.tif")


def test_dicom_values():
    gray = RANDOM.integers(0, 4096, (6, 8), np.uint16)
    rescale = dict(RescaleSlope=2, RescaleIntercept=-9)
    np.testing.assert_array_equal(
        read(write_dicom("a", gray))[..., 0], gray.astype("f4"), strict=True
    )
    rescaled = 2.0 * gray - 9
    inverted = read(write_dicom("b", gray.min() + gray.max() - gray, "MONOCHROME1", **rescale))
    np.testing.assert_array_equal(inverted[..., 0], rescaled)

    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 0, 16])
    table.add_new("LUTData", "US", [10, 20, 100])
    looked_up = write_dicom("b", np.uint16([[0, 1, 2]]), "MONOCHROME1", ModalityLUTSequence=[table])
    assert read(looked_up).ravel().tolist() == [100, 90, 10]

    padded = np.int16([[-2000, -1990, 5, 7, 40]])
    padding = dict(PixelPaddingValue=-2000, PixelPaddingRangeLimit=-1900)
    assert read(write_dicom("b", padded, **padding)).ravel().tolist() == [5, 5, 5, 7, 40]
    inverted_padded = read(write_dicom("b", padded, "MONOCHROME1", **padding))
    assert inverted_padded.ravel().tolist() == [5, 5, 40, 38, 5]

    signed = gray.astype("i2") - 2048
    np.testing.assert_array_equal(read(write_dicom("c", signed, lossless=True))[..., 0], signed)
    np.testing.assert_array_equal(read(write_dicom("d", COLOUR, "RGB")), COLOUR, strict=True)


def test_dicom_compressions():
    def compressed(syntax, stream, stored, meaning):
        scan = pydicom.dcmread(write_dicom("x.dcm", stored, meaning))
        scan.file_meta.TransferSyntaxUID = syntax
        scan.PixelData = encapsulate([bytes(stream)])
        scan.save_as("x.dcm")
        return read("x.dcm")

    uid = pydicom.uid
    lossless = partial(imagecodecs.jpeg8_encode, lossless=True)
    j2k = partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True)
    gray = COLOUR[..., :1].copy()
    deep = COLOUR.astype("u2") * 16
    signed = deep[..., :1].astype("i2") - 2048
    jfif = b"\xff\xd8\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0" + lossless(COLOUR)[2:]
    for syntax, stream, image, meaning in [
        (uid.JPEGLosslessSV1, jfif, COLOUR, "RGB"),
        (uid.JPEGLossless, lossless(gray.astype("u2"), bitspersample=16), gray, "MONOCHROME2"),
        (uid.JPEG2000Lossless, j2k(deep, bitspersample=12), deep, "RGB"),
        (uid.JPEG2000Lossless, j2k(signed, bitspersample=12), signed, "MONOCHROME2"),
    ]:
        np.testing.assert_array_equal(compressed(syntax, stream, image.squeeze(), meaning), image)

    ybr = pydicom.pixels.convert_color_space(COLOUR, "RGB", "YBR_FULL")
    rgb = compressed(uid.JPEGLSLossless, imagecodecs.jpegls_encode(ybr), ybr, "YBR_FULL")
    assert abs(rgb.astype(int) - COLOUR).max() <= 1
    with pytest.raises(HybridNetError, match="in a form that is not supported"):
        compressed(uid.MPEG2MPML, b"film", COLOUR, "RGB")
    with pytest.raises(HybridNetError, match="damaged"):
        compressed(uid.JPEG2000Lossless, j2k(COLOUR), COLOUR[:2], "RGB")


def test_dicom_that_is_meant_to_have_no_image_is_passed_over():
    content = Path(write_dicom("scans/a/1.dcm", COLOUR, "RGB")).read_bytes()
    Path("scans/a/cut.dcm").write_bytes(content[: content.index(b"\x28\0\2\0US")])
    state = pydicom.dcmread("scans/a/cut.dcm")
    state.SOPClassUID = pydicom.uid.GrayscaleSoftcopyPresentationStateStorage
    for name in "state.dcm", "PS0001":
        state.save_as(f"scans/a/{name}", enforce_file_format=True)
    assert opened("scans").ids() == ["scans/a/1.dcm", "scans/a/cut.dcm"]


def test_dicom_of_mixed_depth_is_refused():
    for n, (image, label) in enumerate(zip(*stripes(), strict=True)):
        write_dicom(f"scans/{label}/{n}.dcm", image.astype("u2") * 16 if n % 2 else image)
    with pytest.raises(HybridNetError, match="one bit depth and scale"):
        api.run("scans", **SMALL)


def test_patients_are_groups_and_no_file_names_one():
    images, labels = stripes()
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        who = f"MRN-{n // 2:05}"
        write_dicom(f"scans/{label}/1.2.840.{n}", image, PatientID=who, PatientName="Secret^Name")
    assert "12 groups, by PatientID" in api.run("scans", **SMALL, holdout=0)["about"]["grouped"]
    source = shutil.make_archive("scans", "zip", "scans")
    assert api.run(source, **SMALL, groups="patientid", report="r.html")["group_count"] == 12
    assert len(set(dataset("hybridnet-run/train.h5", "groups"))) == 12

    written = b"".join(p.read_bytes() for p in [*Path("hybridnet-run").iterdir(), Path("r.html")])
    hashes = [hashed(b"MRN-00003").hexdigest()[:8].encode() for hashed in (md5, sha1, sha256)]
    assert not any(secret in written for secret in [b"MRN-", b"Secret", *hashes])
    for image, name, who in zip(stripes(1, seed=1)[0], "abc", (0, 4, 99), strict=True):
        write_dicom(f"new/0/{name}.dcm", image, PatientID=f"MRN-{who:05}")
    scores = api.run("scans", "new", **SMALL)
    assert (scores["count"], scores["left_out"]) == (1, 2)


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_phone_photographs_are_upright(suffix):
    pillow_heif.register_heif_opener()
    gray = np.dstack([COLOUR[..., 1]] * 3)
    exif = Image.Exif()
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
    write_dicom("x.dcm", COLOUR[..., 0].copy())
    for name in "x.heic", "x.avif", "x.tif", "bands.tif", "x.dcm":
        with pytest.raises(HybridNetError, match=f"{name}: .*--max-pixels 500"):
            read(name, max_pixels=500)


def test_images_that_are_passed_over_get_a_warning(made, caplog):
    folder = shutil.copytree(made.folder, Path("set/train"))
    shutil.copytree(made.folder / "0", "set/test/0")
    shutil.copytree(made.folder / "0", "set/spare")
    (folder / "0/a.czi").write_bytes(b"ZISRAWFILE")
    (folder / "0/notes.md").write_text("fine")
    shutil.copy(folder / "0/000.png", folder / "0/no suffix")
    assert len(opened("set", split="train")) == 24
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert "passed over 2 images of another format" in warnings[0]
    assert "passed over 8 images that are in none of the splits" in warnings[1]


def test_zips_from_windows_and_macos(made):
    with zipfile.ZipFile("x.zip", "w") as archive:
        for name in "set\\a\\", "set\\a\\1.png", "set/eee/2.png", "__MACOSX/set/._2.png":
            archive.writestr(zipfile.ZipInfo(name), (made.folder / "0/000.png").read_bytes())
    Path("x.zip").write_bytes(Path("x.zip").read_bytes().replace(b"/eee/", "/e\u0301/".encode()))
    images = opened("x.zip")
    assert images.labels.tolist() == ["a", "é"]
    assert len(images.digests()) == 2


def test_forms_that_could_be_mistaken():
    red = np.full((4, 4, 3), [200, 0, 0], np.uint8)
    for marker in "0", "None", "-1.#INF":
        np.testing.assert_array_equal(
            tiff(red, photometric="rgb", extratags=[(42113, "s", 0, marker, True)]), red
        )

    hole = np.float32([[np.finfo("f4").min, 2]])
    assert tiff(hole, extratags=[(42113, "s", 0, "-3.40282e+38", True)]).ravel().tolist() == [2, 2]

    four = RANDOM.uniform(0, 3000, (6, 8, 4))
    np.testing.assert_array_equal(tiff(four, photometric="rgb"), four)

    with tifffile.TiffWriter("x.tif") as writer:
        writer.write(COLOUR[::4, ::4], subfiletype=1, metadata=None)
        writer.write(COLOUR, metadata=None)
    np.testing.assert_array_equal(read("x.tif"), COLOUR)

    gray = COLOUR[..., 0].astype("u2")
    scan = pydicom.dcmread(write_dicom("a", gray, RescaleSlope=None))
    scan.preamble = None
    scan.file_meta = pydicom.dataset.FileMetaDataset()
    scan.save_as("bare", implicit_vr=False, little_endian=True)
    np.testing.assert_array_equal(read("bare")[..., 0], gray)
    assert len(opened("bare")) == 1
