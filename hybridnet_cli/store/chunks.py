"""Each row of /features is one HDF5 chunk, which this module compresses and decompresses.

The chunks are standard gzip, so any HDF5 program can read them. Coding them here, outside HDF5's
global lock, lets several threads work at once.
"""

from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array

# The Huffman code is fitted to this many rows. More would fit it better, but would take longer.
SAMPLE_ROWS = 2


def create_features(file: h5py.File, count: int, layout: Layout) -> h5py.Dataset:
    """Create an empty /features.

    Each row is a chunk, so that it can be copied to another file without being compressed again.
    """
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
    """A reader of /features. Its methods raise ValueError or OSError for a damaged row.

    Chunks are read directly as long as they are stored as we wrote them. If a tool such as h5repack
    has changed the chunks or the filters, HDF5 decodes them.
    """

    def __init__(self, file: h5py.File, layout: Layout) -> None:
        self.dataset = file["features"]
        self.dtype = np.dtype(layout.dtype)
        self.width = layout.size
        if self.dataset.shape[1:] != (self.width,) or self.dataset.dtype.name != self.dtype.name:
            raise ValueError("its shape or type is not the one in the header")

        self._reads_directly = self._is_stored_as_written()
        if not self._reads_directly and len(self.dataset):
            status = self.dataset.id.get_space_status()
            if status != h5py.h5d.SPACE_STATUS_ALLOCATED:
                raise ValueError("some rows were never written")

    def _is_stored_as_written(self) -> bool:
        """Tell whether the chunks, byte order and filters are those of `create_features`."""
        properties = self.dataset.id.get_create_plist()
        filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
        expected_filters = [h5py.h5z.FILTER_DEFLATE]
        if self.dtype.itemsize > 1:
            expected_filters.insert(0, h5py.h5z.FILTER_SHUFFLE)
        return (
            self.dataset.chunks == (1, self.width)
            and self.dataset.dtype == self.dtype
            and filters == expected_filters
        )

    def read(self, row: int, out: Array) -> bytes | None:
        """Fill `out` with a row, and return the row's chunk if it could be read directly."""
        if self._reads_directly:
            skipped_filters, chunk = self.dataset.id.read_direct_chunk((row, 0))
            if not skipped_filters:
                _decode(chunk, out)
                return chunk
        out[:] = self.dataset[row]
        return None

    def chunk(self, row: int) -> bytes:
        """Return a row as a chunk to copy into another file, once it has passed its checksum."""
        values = np.empty(self.width, self.dtype)
        chunk = self.read(row, values)
        if chunk:
            return chunk
        compress = Compressor()
        return compress(values[None])[0]


class Compressor:
    """A function that turns features N×D into N chunks.

    Counts are compressed with a Huffman code, which is fitted to the first rows that it is given.
    """

    def __init__(self) -> None:
        self._code: Any = None

    def __call__(self, features: Array) -> list[bytes]:
        shuffled = _shuffle_bytes(features)
        if features.dtype.kind != "u":
            return [isal_zlib.compress(row.data, 1) for row in shuffled]
        from hybridnet_cli.kernels.deflate import deflate, fit_code

        if not self._code:
            self._code = fit_code(shuffled[:SAMPLE_ROWS])
        return deflate(shuffled, self._code)


def _shuffle_bytes(features: Array) -> Array:
    """Order each row as HDF5's shuffle filter does: every value's lowest byte, then the next."""
    if features.itemsize == 1:
        return np.ascontiguousarray(features)
    count, width = features.shape
    integers = features.view(f"u{features.itemsize}")
    planes = np.empty((count, features.itemsize, width), np.uint8)
    for byte in range(features.itemsize):
        np.right_shift(integers, 8 * byte, planes[:, byte], casting="unsafe")
    return planes.reshape(count, -1)


def _decode(chunk: bytes, out: Array) -> None:
    """Decompress a chunk into `out`, and undo the shuffle of its bytes."""
    # This is libdeflate, which fills runs of zeros twice as fast as isal.
    from imagecodecs import DeflateError, deflate_decode

    shuffled = out.view(np.uint8) if out.itemsize == 1 else np.empty(out.nbytes, np.uint8)
    try:
        size = len(deflate_decode(chunk, out=shuffled.data))
    except DeflateError:
        raise ValueError("it fails its checksum") from None
    if size != out.nbytes:
        raise ValueError("it is too short")

    if out.itemsize > 1:
        planes = shuffled.reshape(out.itemsize, -1)
        integers = out.view(f"u{out.itemsize}")
        integers[:] = planes[-1]
        for plane in reversed(planes[:-1]):
            integers <<= 8
            integers |= plane
