"""MATLAB files, version 5 and 7.3. Flattened images are column-major, as Deng Cai's are."""

from math import prod
from pathlib import Path

import numpy as np

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import hdf5
from hybridnet_cli.data.sources.arrangement import Arrange, required_shape
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.containers import open_container
from hybridnet_cli.data.sources.stacks import StackSource, is_bytes
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.memory import require_memory
from hybridnet_cli.settings.sources import SourceSettings


def open_mat(path: Path, request: Request) -> Source:
    if (variables := hdf5.matlab_variables(path)) is not None:
        shapes = {name: variable.shape for name, variable in variables.items()}
    else:
        from scipy.io import whosmat

        shapes = {name: shape for name, shape, _ in whosmat(path)}

    def read(name: str) -> Array:
        """A variable is read whole, at a byte a value or more."""
        advice = "save it as .npy, or in parts"
        require_memory(prod(shapes[name]), f"{path}: unpacking {name}", advice)
        if variables:
            return hdf5.read_matlab_variable(path, variables[name])
        return _read_version_5(path, name)

    return open_container(path, request, shapes, read, _source)


def _read_version_5(path: Path, name: str) -> Array:
    from scipy import io, sparse

    values = io.loadmat(path, variable_names=[name], mat_dtype=True)[name]
    if values.dtype == object:  # a cell array
        return np.array([cell.item() if cell.size == 1 else cell for cell in values.flat])
    if values.dtype.kind == "U":  # Rows of characters are padded with blanks.
        return np.strings.rstrip(values)
    return values.toarray() if sparse.issparse(values) else values


def _source(name: str, images: Array, labels: Array | None, settings: SourceSettings) -> Source:
    if _counted_last(name, images.shape, labels, settings):
        images = np.moveaxis(images, -1, 0)
    if images.dtype.kind in "if" and is_bytes(images):  # MATLAB keeps even bytes as doubles.
        images = images.astype(np.uint8)
    arrange = _column_major(name, images.shape[1], settings) if images.ndim == 2 else None
    return StackSource(name, images, labels, settings, arrange)


def _counted_last(
    name: str, shape: tuple[int, ...], labels: Array | None, settings: SourceSettings
) -> bool:
    """Whether the last axis counts the images, as is MATLAB's custom, and not Python's."""
    if len(shape) < 2:
        return False
    if labels is not None and (shape[0] == labels.size) != (shape[-1] == labels.size):
        return shape[-1] == labels.size
    if len(shape) == 2:
        return False
    if settings.shape:
        return shape[:2] == settings.shape[:2]
    if (shape[0] == shape[1]) != (shape[1] == shape[2]):
        return shape[0] == shape[1]
    raise HybridNetError(
        f"{name}: images could lie along either end of {shape}; give their --shape"
    )


def _column_major(name: str, length: int, settings: SourceSettings) -> Arrange:
    height, width, channels = required_shape(name, length, settings)
    return lambda rows: rows.reshape(-1, channels, width, height).transpose(0, 3, 2, 1)
