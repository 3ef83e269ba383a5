"""Rows of features as HDF5 chunks: standard gzip, coded by isal outside HDF5's global lock."""

import h5py
import numpy as np
from isal import isal_zlib

from hybridnet_cli.arrays import Array, Layout


def create_features(file: h5py.File, count: int, layout: Layout) -> h5py.Dataset:
    """An empty /features, chunked one row at a time so that rows move without being decoded."""
    return file.create_dataset(
        "features",
        (count, layout.size),
        layout.dtype,
        chunks=(1, layout.size),
        maxshape=(None, layout.size),
        compression="gzip",
        compression_opts=1,
        shuffle=np.dtype(layout.dtype).itemsize > 1,
    )


def encode(row: Array) -> bytes:
    shuffled = np.ascontiguousarray(row.view(np.uint8).reshape(len(row), -1).T)
    return isal_zlib.compress(shuffled.data, 1)


def decode(chunk: bytes, out: Array) -> None:
    """Raises ValueError if the chunk fails its checksum or has another length than `out`."""
    try:
        planes = np.frombuffer(isal_zlib.decompress(chunk, bufsize=out.nbytes + 1), np.uint8)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(error) from None
    target = out.view(np.uint8).reshape(len(out), -1)
    for byte, plane in enumerate(planes.reshape(out.itemsize, len(out))):
        target[:, byte] = plane
