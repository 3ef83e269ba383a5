"""NumPy's .npy and .npz. Pickled arrays are never loaded."""

import zipfile
from contextlib import nullcontext
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import stacks
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.containers import open_container
from hybridnet_cli.data.sources.stacks import FileStack, Stack, StackSource
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array


def open_npy(path: Path, request: Request) -> Source:
    with open(path, "rb") as file:
        return StackSource(str(path), _stack(path, file), None, request.settings)


def read_npy(path: Path) -> Array:
    with open(path, "rb") as file:
        return stacks.whole_stack(_stack(path, file))


def open_npz(path: Path, request: Request) -> Source:
    def stack_of(name: str) -> Stack:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as stream:
            stacks.require_image_size(path, shapes[name], request.settings)
            return _stack(path, stream, packed=True)

    with zipfile.ZipFile(path) as archive:
        if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in archive.infolist()):
            raise HybridNetError(f"{path}: NumPy did not compress this; save it with np.savez")
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        shapes = {name[:-4]: _header(archive.open(name))[0] for name in names}
    return open_container(path, request, shapes, stack_of)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _stack(path: Path, stream: IO[bytes], packed: bool = False) -> Stack:
    shape, fortran, dtype = _header(stream)
    if dtype.hasobject:
        raise HybridNetError(
            f"{path}: an array holds pickled objects, which are never loaded; save it with a "
            "numeric or string type"
        )
    size = prod(shape) * dtype.itemsize
    with stacks.unpacked(path, stream, size) if packed else nullcontext(stream) as file:
        stack = FileStack(path, file, shape, dtype)
        return np.memmap(file, dtype, "r", file.tell(), shape, "F") if fortran else stack
