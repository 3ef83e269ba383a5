"""IDX, the format of MNIST: plain or gzipped, with the labels in a file beside the images."""

import gzip
import re
import struct
from math import prod
from pathlib import Path

import numpy as np

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.stacks import (
    FileStack,
    StackSource,
    require_image_size,
    unpacked,
    whole_stack,
)
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.sources import SourceSettings

NAME = re.compile(r"idx\d|ubyte", re.IGNORECASE)
TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def open_idx(path: Path, request: Request) -> StackSource:
    stack = _stack(path, request.settings)
    if len(stack.shape) == 1:
        raise HybridNetError(f"{path}: this IDX file holds labels; give the file of images")
    name = path.name.removesuffix(".gz").replace("images", "labels")
    beside = [path.with_name(re.sub(r"idx\d", "idx1", name) + end) for end in ("", ".gz")]
    labels = next((each for each in beside if each != path and each.exists()), None)
    return StackSource(str(path), stack, read_idx(labels) if labels else None, request.settings)


def read_idx(path: Path) -> Array:
    return whole_stack(_stack(path, SourceSettings()))


def _stack(path: Path, settings: SourceSettings) -> FileStack:
    packed = path.suffix.lower() == ".gz"
    with gzip.open(path) if packed else open(path, "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in TYPES or not magic[3]:
            raise HybridNetError(f"{path}: the file does not start with an IDX header")
        sides = file.read(4 * magic[3])
        if len(sides) < 4 * magic[3]:
            raise HybridNetError(f"{path}: the file is truncated within its IDX header")
        shape, dtype = struct.unpack(f">{magic[3]}I", sides), np.dtype(TYPES[magic[2]])
        require_image_size(path, shape, settings)
        if packed:
            with unpacked(path, file, prod(shape) * dtype.itemsize) as plain:
                return FileStack(str(path), plain, 0, shape, dtype)
        stack = FileStack(str(path), file, 4 + len(sides), shape, dtype)
    if stack.spare:
        raise HybridNetError(
            f"{path}: the file is damaged: it has {stack.spare:,} bytes more than its header says"
        )
    return stack
