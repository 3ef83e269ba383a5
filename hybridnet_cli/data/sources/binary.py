"""These sources read the binary formats in which MNIST and CIFAR are published."""

import gzip
import re
import struct
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import stacks
from hybridnet_cli.data.sources.stacks import FileStack, StackSource
from hybridnet_cli.data.sources.unpacking import Stream, unpacked
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.sources import SourceSettings


class CifarVariant(NamedTuple):
    """The layout of CIFAR-10 or of CIFAR-100."""

    label_bytes: int  # These start each record. The last one is used: CIFAR-100's fine label.
    class_count: int
    names_file: str  # lists the names of the classes


IDX_NAME = re.compile(r"idx\d|ubyte", re.IGNORECASE)
IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
CIFAR_PIXELS = 3 * 32 * 32
CIFAR_VARIANTS = (
    CifarVariant(label_bytes=1, class_count=10, names_file="batches.meta.txt"),
    CifarVariant(label_bytes=2, class_count=100, names_file="fine_label_names.txt"),
)


def open_idx(path: Path, request: Request) -> StackSource:
    """Open a plain or gzipped IDX file of images, with the labels from the file beside it."""
    stack = _idx_stack(path, request.settings)
    if len(stack.shape) == 1:
        raise HybridNetError(f"{path}: this IDX file holds labels; give the file of images")
    labels_path = _idx_labels_path(path)
    labels = read_idx(labels_path) if labels_path else None
    return StackSource(str(path), stack, labels, request.settings)


def read_idx(path: Path) -> Array:
    """Read a whole IDX file into memory."""
    return stacks.read_all(_idx_stack(path, SourceSettings()))


def _idx_labels_path(images_path: Path) -> Path | None:
    """Find the `train-labels-idx1-ubyte` of `train-images-idx3-ubyte`, plain or gzipped."""
    name = images_path.name.removesuffix(".gz").replace("images", "labels")
    name = re.sub(r"idx\d", "idx1", name)
    for suffix in "", ".gz":
        path = images_path.with_name(name + suffix)
        if path != images_path and path.exists():
            return path
    return None


def _idx_stack(path: Path, settings: SourceSettings) -> FileStack:
    is_compressed = path.suffix.lower() == ".gz"
    with gzip.open(path) if is_compressed else open(path, "rb") as file:
        shape, dtype = _read_idx_header(path, file)
        stacks.require_image_size(path, shape, settings)
        if is_compressed:
            with unpacked(path, file, prod(shape) * dtype.itemsize) as plain_file:
                return FileStack(path, plain_file, shape, dtype)
        stack = FileStack(path, file, shape, dtype)

    if stack.extra_bytes:
        raise HybridNetError(
            f"{path}: the file is damaged: it has {stack.extra_bytes:,} bytes more than its header "
            "says; copy or download it again"
        )
    return stack


def _read_idx_header(path: Path, file: Stream) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Read two zero bytes, the code of the dtype, the number of axes, and each axis's length."""
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in IDX_DTYPES or magic[3] == 0:
        raise HybridNetError(
            f"{path}: the file does not start with an IDX header; copy or download it again"
        )
    dtype = np.dtype(IDX_DTYPES[magic[2]])
    axis_count = magic[3]

    lengths = file.read(4 * axis_count)
    if len(lengths) < 4 * axis_count:
        raise HybridNetError(
            f"{path}: the file is truncated within its IDX header; copy or download it again"
        )
    return struct.unpack(f">{axis_count}I", lengths), dtype


def open_cifar(path: Path, request: Request) -> StackSource:
    """Open a batch of CIFAR-10 or CIFAR-100.

    Each record has its label bytes, and then 32×32 planes of red, green and blue.
    """
    file_bytes = path.stat().st_size
    for variant in CIFAR_VARIANTS:
        record_bytes = variant.label_bytes + CIFAR_PIXELS
        count, remainder = divmod(file_bytes, record_bytes)
        if remainder or not count:
            continue
        with open(path, "rb") as file:
            stack = FileStack(path, file, (count, record_bytes), np.uint8)
        labels = _cifar_labels(stack)
        if labels.max() < variant.class_count:
            labels = _with_class_names(labels, path.with_name(variant.names_file))
            return StackSource(str(path), stack, labels, request.settings, _cifar_images)
    raise HybridNetError(
        f"{path}: the file is truncated, or is not a CIFAR batch: its {file_bytes:,} bytes do not "
        "divide into records of a valid label and 3,072 pixel values"
    )


def _cifar_labels(stack: FileStack) -> Array:
    def read_labels(indices: Array) -> Array:
        return stack[indices][:, -CIFAR_PIXELS - 1]

    return collect(read_labels, stack.shape[0], 1024, "labels")


def _with_class_names(labels: Array, names_path: Path) -> Array:
    """Replace class numbers by the names in a text file, if that file exists."""
    if not names_path.exists():
        return labels
    lines = names_path.read_text("utf-8-sig").splitlines()
    names = [line.strip() for line in lines if line.strip()]
    if labels.max() >= len(names):
        raise HybridNetError(
            f"{names_path}: it names {len(names)} classes, but label {labels.max()} occurs; list "
            "every class in it, one on each line"
        )
    return np.array(names)[labels]


def _cifar_images(records: Array) -> Array:
    return records[:, -CIFAR_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
