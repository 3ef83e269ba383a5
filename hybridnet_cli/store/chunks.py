"""Rows of features as HDF5 chunks: standard gzip, coded by isal outside HDF5's global lock."""

from collections.abc import Iterable

import h5py
import numpy as np
from isal import isal_zlib

from hybridnet_cli.arrays import Array, Layout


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


def encode(rows: Array) -> list[bytes]:
    """One chunk for each of the rows N×D."""
    planes = rows.view(np.uint8).reshape(*rows.shape, -1).transpose(0, 2, 1)
    return [isal_zlib.compress(np.ascontiguousarray(each).data, 1) for each in planes]


def decode(chunk: bytes, out: Array) -> None:
    """Raises ValueError if the chunk fails its checksum or has another length than `out`."""
    try:
        planes = np.frombuffer(isal_zlib.decompress(chunk, bufsize=out.nbytes + 1), np.uint8)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(error) from None
    target = out.view(np.uint8).reshape(len(out), -1)
    for byte, plane in enumerate(planes.reshape(out.itemsize, len(out))):
        target[:, byte] = plane
