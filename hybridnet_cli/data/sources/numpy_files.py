"""These sources read NumPy's .npy and .npz files. Pickled arrays are never loaded."""

import zipfile
from contextlib import AbstractContextManager, nullcontext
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
from hybridnet_cli.data.sources.unpacking import unpacked
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array


def open_npy(path: Path, request: Request) -> Source:
    """Open a .npy file as a stack of images without labels."""
    with open(path, "rb") as file:
        return StackSource(str(path), _open_stack(path, file), None, request.settings)


def read_npy(path: Path) -> Array:
    """Read a whole .npy file."""
    with open(path, "rb") as file:
        return stacks.read_all(_open_stack(path, file))


def open_npz(path: Path, request: Request) -> Source:
    """Open the images and labels in a .npz file."""
    shapes = _npz_shapes(path)

    def open_array(name: str) -> Stack:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as stream:
            stacks.require_image_size(path, shapes[name], request.settings)
            return _open_stack(path, stream, in_zip=True)

    return open_container(path, request, shapes, open_array)


def _npz_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in archive.infolist()):
            raise HybridNetError(
                f"{path}: it is compressed in a way that NumPy does not use; save it again with "
                "np.savez"
            )
        for name in archive.namelist():
            if name.endswith(".npy"):
                shape, _, _ = _read_header(archive.open(name))
                shapes[name.removesuffix(".npy")] = shape
    return shapes


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read an array's shape, whether it is in Fortran order, and its dtype."""
    if npy.read_magic(file) == (1, 0):
        return npy.read_array_header_1_0(file)
    return npy.read_array_header_2_0(file)


def _open_stack(path: Path, stream: IO[bytes], in_zip: bool = False) -> Stack:
    shape, is_fortran_order, dtype = _read_header(stream)
    if dtype.hasobject:
        raise HybridNetError(
            f"{path}: an array holds pickled objects, which are never loaded; save it with a "
            "numeric or string type"
        )

    plain_file: AbstractContextManager[IO[bytes]] = nullcontext(stream)
    if in_zip:
        plain_file = unpacked(path, stream, prod(shape) * dtype.itemsize)
    with plain_file as file:
        # FileStack refuses a truncated file, so it is made even for Fortran order.
        stack = FileStack(path, file, shape, dtype)
        if is_fortran_order:
            return np.memmap(file, dtype, mode="r", offset=file.tell(), shape=shape, order="F")
        return stack
