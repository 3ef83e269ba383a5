"""NumPy's .npy and .npz. Pickled arrays are never loaded."""

import zipfile
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.containers import choose
from hybridnet_cli.data.sources.stacks import (
    FileStack,
    Stack,
    StackSource,
    require_image_size,
    unpacked,
    whole_stack,
)
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array


def open_npy(path: Path, request: Request) -> Source:
    with open(path, "rb") as file:
        return StackSource(str(path), _stack(path, file, *_header(file)), None, request.settings)


def read_npy(path: Path) -> Array:
    with open(path, "rb") as file:
        return whole_stack(_stack(path, file, *_header(file)))


def open_npz(path: Path, request: Request) -> Source:
    def stack(name: str) -> Stack:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as stream:
            shape, _, dtype = header = _header(stream)
            require_image_size(path, shape, request.settings)
            _refuse_pickles(path, dtype)
            with unpacked(path, stream, prod(shape) * dtype.itemsize) as file:
                return _stack(path, file, *header)

    with zipfile.ZipFile(path) as archive:
        if any(each.compress_type > zipfile.ZIP_DEFLATED for each in archive.infolist()):
            raise HybridNetError(f"{path}: NumPy did not compress this; save it with np.savez")
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        shapes = {name[:-4]: _header(archive.open(name))[0] for name in names}
    chosen = choose(path, shapes, request)
    labels = whole_stack(stack(chosen.labels)) if chosen.labels else None
    source = StackSource(chosen.name, stack(chosen.images), labels, request.settings)
    return chosen.complete(source, shapes, lambda name: whole_stack(stack(name)))


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _refuse_pickles(path: Path, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise HybridNetError(
            f"{path}: an array holds pickled objects, which are never loaded; save it with a "
            "numeric or string type"
        )


def _stack(
    path: Path, file: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: np.dtype[Any]
) -> Stack:
    _refuse_pickles(path, dtype)
    stack = FileStack(str(path), file, file.tell(), shape, dtype)
    return np.memmap(file, dtype, "r", file.tell(), shape, "F") if fortran else stack
