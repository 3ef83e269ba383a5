"""Rows of features as HDF5 chunks: standard gzip, coded outside HDF5's global lock."""

from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from hybridnet_cli.arrays import Array, Layout

SAMPLE_ROWS = 2


def write_features(file: h5py.File, count: int, rows: Iterable[bytes], layout: Layout) -> None:
    """Write /features, chunked one row at a time so that rows move without being decoded."""
    features = file.create_dataset(
        "features",
        (count, layout.size),
        layout.dtype,
        chunks=(1, layout.size),
        maxshape=(None, layout.size),
        compression="gzip",
        compression_opts=1,
        shuffle=np.dtype(layout.dtype).itemsize > 1,
    ).id
    for row, chunk in zip(range(count), rows, strict=True):
        features.write_direct_chunk((row, 0), chunk)


def read_chunk(features: h5py.h5d.DatasetID, row: int) -> bytes:
    return features.read_direct_chunk((row, 0))[1]


class Compressor:
    """Turns rows N×D into chunks. The first that it is given settle how."""

    def __init__(self) -> None:
        self._code: Any = None

    def __call__(self, rows: Array) -> list[bytes]:
        planes = rows.view(np.uint8).reshape(*rows.shape, -1).transpose(0, 2, 1)
        shuffled = np.ascontiguousarray(planes).reshape(len(rows), -1)
        if rows.dtype.kind != "u":
            return [isal_zlib.compress(row.data, 1) for row in shuffled]
        from hybridnet_cli.kernels.deflate import deflate, fit_code

        self._code = self._code or fit_code(shuffled[:SAMPLE_ROWS])
        return deflate(shuffled, self._code)


def decode(chunk: bytes, out: Array) -> None:
    """Raises ValueError if the chunk fails its checksum or has another length than `out`."""
    try:
        planes = np.frombuffer(isal_zlib.decompress(chunk, bufsize=out.nbytes + 1), np.uint8)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(error) from None
    target = out.view(np.uint8).reshape(len(out), -1)
    for byte, plane in enumerate(planes.reshape(out.itemsize, len(out))):
        target[:, byte] = plane
