"""NumPy's .npy and .npz. Pickled arrays are never loaded."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.stacks import FileStack, Stack, StackSource, unpacked


def open_npy(path: Path) -> StackSource:
    with open(path, "rb") as file:
        return StackSource(str(path), npy_stack(str(path), file))


def open_npz(path: Path) -> StackSource:
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if "images" not in names:
            raise HybridNetError(f"{path}: there is no array `images` among {', '.join(names)}")
        labels = np.load(archive.open("labels.npy")) if "labels" in names else None
        with unpacked(archive.open("images.npy")) as file:
            return StackSource(str(path), npy_stack(str(path), file), labels)


def npy_stack(name: str, file: IO[bytes]) -> Stack:
    first = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        raise HybridNetError(
            f"{name}: the array holds pickled objects, which are never loaded; save it with a "
            "numeric or string type"
        )
    stack = FileStack(name, file, file.tell(), shape, dtype)
    return np.memmap(file, dtype, "r", file.tell(), shape, "F") if fortran else stack
