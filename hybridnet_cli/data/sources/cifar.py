"""The binary batches of CIFAR-10 and CIFAR-100: label bytes, then 32×32 planes of R, G and B."""

from pathlib import Path

import numpy as np

from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.stacks import FileStack, StackSource
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import collect

PIXELS = 3 * 32 * 32
# By label bytes a record: the classes and the file of their names. CIFAR-100's fine label is last.
VARIANTS = {1: (10, "batches.meta.txt"), 2: (100, "fine_label_names.txt")}


def open_cifar(path: Path, request: Request) -> StackSource:
    size = path.stat().st_size
    for label_bytes, (classes, names) in VARIANTS.items():
        count, rest = divmod(size, label_bytes + PIXELS)
        if rest or not count:
            continue
        with open(path, "rb") as file:
            stack = FileStack(str(path), file, 0, (count, label_bytes + PIXELS), np.uint8)
        labels = _labels(stack)
        if labels.max() < classes:
            named = _named(labels, path.with_name(names))
            return StackSource(str(path), stack, named, request.settings, _planes)
    raise HybridNetError(
        f"{path}: the file is truncated or no CIFAR batch: its {size:,} bytes are not whole "
        "records of valid labels and 3,072 pixel values"
    )


def _labels(stack: FileStack) -> Array:
    return collect(lambda rows: stack[rows][:, -PIXELS - 1], stack.shape[0], 1024, "labels")


def _named(labels: Array, path: Path) -> Array:
    if not path.exists():
        return labels
    names = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    if labels.max() >= len(names):
        raise HybridNetError(
            f"{path}: it names {len(names)} classes, but label {labels.max()} occurs"
        )
    return np.array(names)[labels]


def _planes(records: Array) -> Array:
    return records[:, -PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
