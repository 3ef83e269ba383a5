"""Common image files are decoded and prepared to the right pixel values."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hybridnet_cli import HybridNetError
from tests.data.support import opened, pixels
from tests.support import shared, stripes

GRAY = stripes(1, (10, 14))[0][1]
COLOUR = stripes(1, (10, 14))[0].transpose(1, 2, 0)


def read(path, **settings):
    return pixels(opened(path), **settings)[0]


def png_chunks(content):
    chunks = {}
    offset = 8
    while offset < len(content):
        length, kind = struct.unpack_from(">I4s", content, offset)
        chunks[kind] = chunks.get(kind, b"") + content[offset + 8 : offset + 8 + length]
        offset += length + 12
    return chunks


def undo_png_filters(lines, pixel_bytes):
    """Return the bytes of each line, whose first byte names its filter."""
    grid = np.pad(lines[:, 1:], [(1, 0), (pixel_bytes, 0)])
    for y, x in np.ndindex(lines[:, 1:].shape):
        left = grid[y + 1, x]
        above = grid[y, x + pixel_bytes]
        corner = grid[y, x]
        paeth = min((left, above, corner), key=lambda value: abs(left + above - corner - value))
        predictions = [0, left, above, (left + above) // 2, paeth]
        grid[y + 1, x + pixel_bytes] += predictions[lines[y, 0]]
        grid[y + 1, x + pixel_bytes] %= 256
    return grid[1:, pixel_bytes:].astype("u1")


def png_by_the_book(path):
    """Decode a PNG without interlacing as the specification says, and lay it on white.

    Return its values from 0 to 1, and the highest level of the dtype that should hold them.
    """
    chunks = png_chunks(path.read_bytes())
    width, height, depth, colour = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    lines = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), "u1").reshape(height, -1).astype(int)
    lines = undo_png_filters(lines, pixel_bytes=max(1, channels * depth // 8))
    bits = np.unpackbits(lines, axis=1)[:, : width * channels * depth]
    samples = bits.reshape(height, width, channels, depth) @ 2 ** np.arange(depth)[::-1]

    values = samples / (2**depth - 1)
    alpha = 1
    if colour == 3:
        values = np.frombuffer(chunks[b"PLTE"], "u1").reshape(-1, 3)[samples[..., 0]] / 255
        alpha = np.frombuffer(chunks.get(b"tRNS", b"").ljust(256, b"\xff"), "u1")[samples] / 255
    elif colour in (4, 6):
        alpha = values[..., -1:]
        values = values[..., :-1]
    elif b"tRNS" in chunks:
        alpha = (samples != np.frombuffer(chunks[b"tRNS"], ">u2")).any(axis=2, keepdims=True)
    return values * alpha + 1 - alpha, 65535 if depth == 16 else 255


def write_png(path, samples, depth, colour, extra_chunks=(), height=None):
    """Write a PNG, whose header may claim another `height` than the samples have."""
    bits = (samples[..., None] >> np.arange(depth)[::-1] & 1).reshape(len(samples), -1)
    data = np.pad(np.packbits(bits, axis=1), [(0, 0), (1, 0)]).tobytes()
    header = struct.pack(">II5B", samples.shape[1], height or len(samples), depth, colour, 0, 0, 0)
    chunks = [(b"IHDR", header), *extra_chunks, (b"IDAT", zlib.compress(data)), (b"IEND", b"")]

    content = b"\x89PNG\r\n\x1a\n"
    for kind, body in chunks:
        content += struct.pack(">I", len(body)) + kind + body
        content += struct.pack(">I", zlib.crc32(kind + body))
    Path(path).write_bytes(content)
    return Path(path)


def assert_png(path, reference_path):
    wanted, levels = png_by_the_book(reference_path)
    assert abs(read(path) - wanted).max() <= 0.51 / levels, path.name


def test_pngsuite():
    paths = list(shared("formats/pngsuite").glob("*.png"))
    assert len(paths) > 40
    for path in paths:
        assert_png(path, path.with_name(path.name.replace("basi", "basn")))


@pytest.mark.parametrize(
    ("depth", "colour", "channels"),
    [
        (1, 0, 1),
        (2, 0, 1),
        (4, 0, 1),
        (16, 0, 1),
        (8, 2, 3),
        (16, 2, 3),
        (8, 4, 2),
        (16, 4, 2),
        (16, 6, 4),
    ],
)
def test_depth_and_transparency(depth, colour, channels):
    samples = np.random.default_rng(0).integers(0, 2**depth, (5, 7, channels))
    key = [(b"tRNS", samples[0, 0].astype(">u2").tobytes())] if colour < 4 else []
    for extra_chunks in ([], key):
        path = write_png("x.png", samples, depth, colour, extra_chunks)
        assert_png(path, path)


def test_a_png_header_that_promises_more_rows_is_refused():
    with pytest.raises(HybridNetError, match=r"x.png: it is damaged"):
        read(write_png("x.png", np.ones((9, 9, 1), int), 8, 0, height=4000))


@pytest.mark.parametrize("suffix", ["PNG", "tif", "TIFF", "bmp", "pgm", "gif", "WebP"])
def test_formats(suffix):
    Image.fromarray(GRAY).save(f"x.{suffix}", lossless=True)
    np.testing.assert_array_equal(read(f"x.{suffix}"), GRAY[..., None] / np.float32(255))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_kept(suffix):
    wide = np.random.default_rng(0).integers(0, 2**16, (6, 8), np.uint16)
    Image.fromarray(wide).save(f"x.{suffix}")
    np.testing.assert_array_equal(read(f"x.{suffix}")[..., 0], wide / np.float32(65535))


def test_cmyk_and_gray_mix_with_colour():
    Image.fromarray(COLOUR).convert("CMYK").save("a.tif")
    Image.fromarray(GRAY).save("b.png")
    wanted = np.stack([COLOUR, np.dstack([GRAY] * 3)]) / np.float32(255)
    np.testing.assert_array_equal(pixels(opened(["a.tif", "b.png"])), wanted)
    luma = wanted @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(pixels(opened(["a.tif", "b.png"]), gray=True)[..., 0], luma, 1e-5)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, GRAY[:, ::-1]),
        (3, GRAY[::-1, ::-1]),
        (5, GRAY.T),
        (6, np.rot90(GRAY)),
        (8, np.rot90(GRAY, 3)),
    ],
)
def test_orientation(suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(stored).save(f"x.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(read(f"x.{suffix}")[..., 0], GRAY / np.float32(255))


def test_exif_photographs():
    for orientation, turns in {1: 0, 3: 2, 6: 3, 8: 1}.items():
        path = shared(f"formats/exif/Landscape_{orientation}.jpg")
        upright = np.rot90(np.asarray(Image.open(path)), turns) / np.float32(255)
        np.testing.assert_array_equal(read(path, size=upright.shape[:2]), upright)
        small = upright.reshape(40, 30, 60, 30, 3).mean(axis=(1, 3))
        assert abs(read(path, size="40x60") - small).mean() < 0.02


def test_fit_rules():
    wide = np.tile(np.repeat(np.uint8([51, 255, 255, 102]), 20), (40, 1))
    Image.fromarray(wide).save("x.png")
    crop, pad, stretch = (read("x.png", size=8, fit=f)[..., 0] for f in ("crop", "pad", "stretch"))
    np.testing.assert_allclose(crop[:, 1:-1], 1)
    np.testing.assert_allclose(stretch[:, [0, 3, 7]], [[0.2, 1, 0.4]] * 8, 1e-5)
    np.testing.assert_allclose(pad[:, 3], [0, 0, 1, 1, 1, 1, 0, 0])


@pytest.mark.parametrize("contrast", ["unit", "standard", "local"])
def test_contrast_does_not_depend_on_brightness(contrast):
    np.save("x.npy", np.stack([GRAY * 1.0, GRAY * 0.01, GRAY * 0.0]))
    bright, dim, black = pixels(opened("x.npy"), contrast=contrast)
    np.testing.assert_allclose(bright, dim, atol=1e-4)
    assert bright.any()
    assert not black.any()


def test_the_pixel_limit_names_its_flag():
    write_png("x.png", np.ones((9, 9, 1), int), 8, 0, height=2**30)
    with pytest.raises(HybridNetError, match=r"x.png: .*--max-pixels"):
        read("x.png")
