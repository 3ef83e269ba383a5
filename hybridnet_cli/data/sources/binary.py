"""The binary formats in which MNIST and CIFAR are published."""

import gzip
import re
import struct
from math import prod
from pathlib import Path

import numpy as np

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import stacks
from hybridnet_cli.data.sources.stacks import FileStack, StackSource
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.sources import SourceSettings

IDX_NAME = re.compile(r"idx\d|ubyte", re.IGNORECASE)
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
CIFAR_PIXELS = 3 * 32 * 32
# By label bytes a record: the classes and the file of their names. CIFAR-100's fine label is last.
CIFAR_VARIANTS = {1: (10, "batches.meta.txt"), 2: (100, "fine_label_names.txt")}


def open_idx(path: Path, request: Request) -> StackSource:
    """Plain or gzipped, with the labels in a file beside the images."""
    stack = _idx_stack(path, request.settings)
    if len(stack.shape) == 1:
        raise HybridNetError(f"{path}: this IDX file holds labels; give the file of images")
    name = path.name.removesuffix(".gz").replace("images", "labels")
    beside = [path.with_name(re.sub(r"idx\d", "idx1", name) + end) for end in ("", ".gz")]
    labels = next((file for file in beside if file != path and file.exists()), None)
    return StackSource(str(path), stack, read_idx(labels) if labels else None, request.settings)


def read_idx(path: Path) -> Array:
    return stacks.whole_stack(_idx_stack(path, SourceSettings()))


def _idx_stack(path: Path, settings: SourceSettings) -> FileStack:
    packed = path.suffix.lower() == ".gz"
    with gzip.open(path) if packed else open(path, "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in IDX_TYPES or not magic[3]:
            raise HybridNetError(f"{path}: the file does not start with an IDX header")
        sides = file.read(4 * magic[3])
        if len(sides) < 4 * magic[3]:
            raise HybridNetError(f"{path}: the file is truncated within its IDX header")
        shape, dtype = struct.unpack(f">{magic[3]}I", sides), np.dtype(IDX_TYPES[magic[2]])
        stacks.require_image_size(path, shape, settings)
        if packed:
            with stacks.unpacked(path, file, prod(shape) * dtype.itemsize) as plain:
                return FileStack(path, plain, shape, dtype)
        stack = FileStack(path, file, shape, dtype)
    if stack.spare:
        raise HybridNetError(
            f"{path}: the file is damaged: it has {stack.spare:,} bytes more than its header says"
        )
    return stack


def open_cifar(path: Path, request: Request) -> StackSource:
    """Each record has label bytes, then 32×32 planes of red, green and blue."""
    size = path.stat().st_size
    for label_bytes, (classes, names) in CIFAR_VARIANTS.items():
        count, rest = divmod(size, label_bytes + CIFAR_PIXELS)
        if rest or not count:
            continue
        with open(path, "rb") as file:
            stack = FileStack(path, file, (count, label_bytes + CIFAR_PIXELS), np.uint8)
        labels = _cifar_labels(stack)
        if labels.max() < classes:
            named = _class_names(labels, path.with_name(names))
            return StackSource(str(path), stack, named, request.settings, _cifar_images)
    raise HybridNetError(
        f"{path}: the file is truncated or no CIFAR batch: its {size:,} bytes are not whole "
        "records of valid labels and 3,072 pixel values"
    )


def _cifar_labels(stack: FileStack) -> Array:
    return collect(lambda rows: stack[rows][:, -CIFAR_PIXELS - 1], stack.shape[0], 1024, "labels")


def _class_names(labels: Array, path: Path) -> Array:
    if not path.exists():
        return labels
    names = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    if (highest := labels.max()) >= len(names):
        raise HybridNetError(f"{path}: it names {len(names)} classes, but label {highest} occurs")
    return np.array(names)[labels]


def _cifar_images(records: Array) -> Array:
    return records[:, -CIFAR_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
