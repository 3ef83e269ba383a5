"""This source reads MATLAB files of versions 5 and 7.3.

Flattened images are taken to be column-major, as they are in Deng Cai's data sets.
"""

from math import prod
from pathlib import Path

import numpy as np

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import hdf5
from hybridnet_cli.data.sources.arrangement import Arrange, require_flat_shape
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.containers import open_container
from hybridnet_cli.data.sources.stacks import StackSource, fits_uint8
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.memory import require_memory
from hybridnet_cli.settings.sources import SourceSettings


def open_mat(path: Path, request: Request) -> Source:
    """Open the images and labels in a .mat file. Each variable is read whole into memory."""
    hdf5_variables = hdf5.matlab_variables(path)
    if hdf5_variables is None:
        from scipy.io import whosmat

        shapes = {name: shape for name, shape, _ in whosmat(path)}
    else:
        shapes = {name: variable.shape for name, variable in hdf5_variables.items()}

    def read_variable(name: str) -> Array:
        min_bytes = prod(shapes[name])  # Each value takes at least one byte.
        require_memory(min_bytes, f"{path}: unpacking {name}", "save it as .npy, or in parts")
        if hdf5_variables is None:
            return _read_version_5(path, name)
        return hdf5.read_matlab_variable(path, hdf5_variables[name])

    return open_container(path, request, shapes, read_variable, _make_source)


def _read_version_5(path: Path, name: str) -> Array:
    from scipy import io, sparse

    values = io.loadmat(path, variable_names=[name], mat_dtype=True)[name]
    if values.dtype == object:  # a cell array
        return np.array([cell.item() if cell.size == 1 else cell for cell in values.flat])
    if values.dtype.kind == "U":  # Rows of characters are padded with blanks.
        return np.strings.rstrip(values)
    return values.toarray() if sparse.issparse(values) else values


def _make_source(
    name: str, images: Array, labels: Array | None, settings: SourceSettings
) -> Source:
    if _last_axis_counts_images(name, images.shape, labels, settings):
        images = np.moveaxis(images, -1, 0)
    if images.dtype.kind in "if" and fits_uint8(images):  # MATLAB keeps even bytes as doubles.
        images = images.astype(np.uint8)

    arrange = None
    if images.ndim == 2:
        arrange = _column_major_arrangement(name, images.shape[1], settings)
    return StackSource(name, images, labels, settings, arrange)


def _last_axis_counts_images(
    name: str, shape: tuple[int, ...], labels: Array | None, settings: SourceSettings
) -> bool:
    """Return whether the images lie along the last axis, as in MATLAB, and not along the first."""
    if len(shape) < 2:
        return False
    if labels is not None:
        first_fits_labels = shape[0] == labels.size
        last_fits_labels = shape[-1] == labels.size
        if first_fits_labels != last_fits_labels:
            return last_fits_labels
    if len(shape) == 2:
        return False
    if settings.shape:
        return shape[:2] == settings.shape[:2]

    starts_with_square = shape[0] == shape[1]
    square_follows = shape[1] == shape[2]
    if starts_with_square != square_follows:
        return starts_with_square
    raise HybridNetError(
        f"{name}: in an array of shape {shape}, either the first axis or the last could count the "
        "images; give their --shape"
    )


def _column_major_arrangement(name: str, length: int, settings: SourceSettings) -> Arrange:
    height, width, channels = require_flat_shape(name, length, settings)
    return lambda batch: batch.reshape(-1, channels, width, height).transpose(0, 3, 2, 1)
