"""MATLAB files, version 5 and 7.3. Flattened images are column-major, as Deng Cai's are."""

from collections.abc import Callable
from math import prod
from pathlib import Path

import numpy as np

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import hdf5
from hybridnet_cli.data.sources.arrangement import Arrange, required_shape
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.containers import Shapes, choose
from hybridnet_cli.data.sources.stacks import StackSource, is_bytes
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.memory import require_memory
from hybridnet_cli.settings.sources import SourceSettings


def open_mat(path: Path, request: Request) -> Source:
    shapes, read = _variables(path)
    chosen, settings = choose(path, shapes, request), request.settings
    images, labels = read(chosen.images), read(chosen.labels) if chosen.labels else None
    if _counted_last(chosen.name, images.shape, labels, settings):
        images = np.moveaxis(images, -1, 0)
    if images.dtype.kind in "if" and is_bytes(images):  # MATLAB keeps even bytes as doubles.
        images = images.astype(np.uint8)
    arrange = _column_major(chosen.name, images.shape[1], settings) if images.ndim == 2 else None
    source = StackSource(chosen.name, images, labels, settings, arrange)
    return chosen.complete(source, shapes, read)


def _variables(path: Path) -> tuple[Shapes, Callable[[str], Array]]:
    """Each variable's shape, and a way to read one."""
    if hdf5.is_hdf5(path):
        found = hdf5.matlab_variables(path)

        def read_dataset(name: str) -> Array:
            _require_room(path, name, found[name].shape)
            return hdf5.read_matlab_variable(path, found[name])

        return {name: each.shape for name, each in found.items()}, read_dataset

    from scipy import io, sparse

    shapes = {name: shape for name, shape, _ in io.whosmat(path)}

    def read(name: str) -> Array:
        _require_room(path, name, shapes[name])
        values = io.loadmat(path, variable_names=[name], mat_dtype=True)[name]
        if values.dtype == object:  # a cell array
            return np.array([cell.item() if cell.size == 1 else cell for cell in values.flat])
        if values.dtype.kind == "U":  # Rows of characters are padded with blanks.
            return np.strings.rstrip(values)
        return values.toarray() if sparse.issparse(values) else values

    return shapes, read


def _require_room(path: Path, name: str, shape: tuple[int, ...]) -> None:
    """A variable is read whole, at a byte a value or more."""
    require_memory(prod(shape), f"{path}: unpacking {name}", "save it as .npy, or in parts")


def _counted_last(
    name: str, shape: tuple[int, ...], labels: Array | None, settings: SourceSettings
) -> bool:
    """MATLAB's custom is H×W×N; files written from Python have N first."""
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
