"""Compressed input unpacks to no more than its header says, and only if that can fit."""

import gzip
import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from hybridnet_cli import HybridNetError
from tests.data.support import opened, pixels


def idx_with_header(shape, content):
    Path("x-idx3.gz").write_bytes(gzip.compress(struct.pack(">4B3I", 0, 0, 8, 3, *shape) + content))
    return "x-idx3.gz"


def npz_with_header(shape, content):
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    start = io.BytesIO()
    np.lib.format.write_array_header_1_0(start, header)
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("images.npy", start.getvalue() + content)
    return "x.npz"


@pytest.mark.parametrize("write", [idx_with_header, npz_with_header])
@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [
        ((2, 9, 9), 2**20, "more bytes than its header says"),
        ((2, 9, 9), 100, "truncated"),
        ((2, 20_000, 20_000), 100, "exceed --max-pixels"),
        ((2**32 - 1, 10_000, 10_000), 100, "would unpack to .* TMPDIR"),
    ],
)
def test_an_array_of_the_wrong_size_is_refused(write, shape, size, message):
    with pytest.raises(HybridNetError, match=f"^x.*{message}"):
        opened(write(shape, bytes(size)))


def test_an_oversized_image_in_a_zip_is_refused():
    with zipfile.ZipFile("x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.png", bytes(2**25))
    with pytest.raises(HybridNetError, match=r"a/1.png: .*would unpack to 33,554,432 bytes"):
        pixels(opened("x.zip", max_pixels=1000))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x-idx3", struct.pack(">4B3I", 0, 0, 8, 3, 0, 2**31, 2**32 - 1), "exceed --max-pixels"),
        ("x.json", b'[{"data": {}, "annotations": [{}]}]', "as Label Studio, CVAT"),
        ("x.amat", b"1 2 3 " + b"8" * 90 + b" 1", "x.amat:0: .*NaN or infinite"),
    ],
)
def test_malformed_files_are_refused_without_warnings(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(HybridNetError, match=message):
        pixels(opened(name))
