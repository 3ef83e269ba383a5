"""Rows of features as HDF5 chunks: standard gzip, coded outside HDF5's global lock."""

from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array

SAMPLE_ROWS = 2


def create_features(file: h5py.File, count: int, layout: Layout) -> h5py.Dataset:
    """An empty /features, chunked one row at a time so that rows move without being coded again."""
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


class RowReader:
    """Reads /features. Its methods raise ValueError or OSError for a damaged row.

    Chunks are read directly as long as they lie as we wrote them. If a tool such as h5repack has
    changed the chunks or the filters, HDF5 decodes them.
    """

    def __init__(self, file: h5py.File, layout: Layout) -> None:
        self.dataset, self.dtype, self.width = file["features"], np.dtype(layout.dtype), layout.size
        if self.dataset.shape[1:] != (self.width,) or self.dataset.dtype.name != self.dtype.name:
            raise ValueError("its shape or type is not the one in the header")
        created = self.dataset.id.get_create_plist()
        filters = [created.get_filter(n)[0] for n in range(created.get_nfilters())]
        ours = [h5py.h5z.FILTER_SHUFFLE] * (self.dtype.itemsize > 1) + [h5py.h5z.FILTER_DEFLATE]
        stored_as = self.dataset.chunks, self.dataset.dtype, filters
        self._direct = stored_as == ((1, self.width), self.dtype, ours)
        if not self._direct and len(self.dataset):
            status = self.dataset.id.get_space_status()
            if status != h5py.h5d.SPACE_STATUS_ALLOCATED:
                raise ValueError("some rows were never written")

    def read(self, row: int, out: Array) -> bytes | None:
        """Fill `out`, and return the row's chunk if it is in our own form."""
        if self._direct:
            skipped_filters, chunk = self.dataset.id.read_direct_chunk((row, 0))
            if not skipped_filters:
                _decode(chunk, out)
                return chunk
        out[:] = self.dataset[row]
        return None

    def chunk(self, row: int) -> bytes:
        """The row as a chunk to copy into another file, once it has passed its checksum."""
        values = np.empty(self.width, self.dtype)
        return self.read(row, values) or Compressor()(values[None])[0]


class Compressor:
    """Turns rows N×D into chunks. The Huffman code for counts is fitted to the first rows."""

    def __init__(self) -> None:
        self._code: Any = None

    def __call__(self, rows: Array) -> list[bytes]:
        shuffled = _shuffled(rows)
        if rows.dtype.kind != "u":
            return [isal_zlib.compress(row.data, 1) for row in shuffled]
        from hybridnet_cli.kernels.deflate import deflate, fit_code

        self._code = self._code or fit_code(shuffled[:SAMPLE_ROWS])
        return deflate(shuffled, self._code)


def _shuffled(rows: Array) -> Array:
    """In each row, the lowest byte of every value, then the next, as HDF5's filter has them."""
    if rows.itemsize == 1:
        return np.ascontiguousarray(rows)
    planes = np.empty((len(rows), rows.itemsize, rows.shape[1]), np.uint8)
    for byte in range(rows.itemsize):
        np.right_shift(rows.view(f"u{rows.itemsize}"), 8 * byte, planes[:, byte], casting="unsafe")
    return planes.reshape(len(rows), -1)


def _decode(chunk: bytes, out: Array) -> None:
    """By libdeflate, which fills runs of zeros twice as fast as isal."""
    from imagecodecs import DeflateError, deflate_decode

    planes = out.view(np.uint8) if out.itemsize == 1 else np.empty(out.nbytes, np.uint8)
    try:
        size = len(deflate_decode(chunk, out=planes.data))
    except DeflateError:
        raise ValueError("it fails its checksum") from None
    if size != out.nbytes:
        raise ValueError("it is too short")
    if out.itemsize > 1:
        target, (*lower, highest) = out.view(f"u{out.itemsize}"), planes.reshape(out.itemsize, -1)
        target[:] = highest
        for plane in reversed(lower):
            target <<= 8
            target |= plane
